"""The commands that have a module of their own here, each with a function `command`."""

import importlib.util

import typer

_COMMANDS = ("align", "explain", "generate", "sweep")


def add_commands(app: typer.Typer) -> None:
    for name in _COMMANDS:
        if importlib.util.find_spec(path := f"fedweave.cli.{name}"):
            app.command(name)(importlib.import_module(path).command)
