"""The arguments that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output at --out.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint of a stopped run.")]
AllowLocal = Annotated[
    bool,
    typer.Option("--allow-local", help="If a party that the model needs is missing, give local scores, so marked."),
]
AtRound = Annotated[
    int | None, typer.Option("--round", metavar="N", help="Use the model of this one of training.keep_rounds.")
]
Excel = Annotated[bool, typer.Option("--excel", help="Also write each predictions.csv as a workbook, for people.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one key, as in training.rounds=50.")
]


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Wraps each command's first sentence, which would otherwise be cut off at the end of the line."""
        rows = [(name, command.get_short_help_str(sys.maxsize)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


def group(description: str) -> typer.Typer:
    return typer.Typer(
        cls=_Group,
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def overrides(settings: list[str] | None) -> dict[str, Any]:
    from fedweave.job.files import parse_override

    return dict(map(parse_override, settings or ()))
