"""The commands that have a module of their own here."""

import typer

from fedweave.cli import align, explain, generate, sweep


def add_commands(app: typer.Typer) -> None:
    app.command("align")(align.command)
    app.command("explain")(explain.command)
    app.command("generate")(generate.command)
    app.command("sweep")(sweep.command)
