"""`fedweave align`."""

from pathlib import Path
from typing import Annotated

import typer

import fedweave
from fedweave.cli.options import JobFile, Overwrite, Settings, overrides
from fedweave.cli.terminal import say, table, working


def command(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Find the ids that all parties hold, by private set intersection."""
    with working() as progress:
        aligned = fedweave.align(job, out, overrides=overrides(settings), overwrite=overwrite, progress=progress)
    counts = {name: f"{count:,}" for name, count in aligned.rows.items()}
    table(
        ["role", "ids", "has learned"],
        ([role, counts.get(role, ""), text] for role, text in aligned.learned.items()),
        figures=False,
    )
    say(f"{aligned.common:,} ids are common to all: {out / 'parties' / 'NAME' / 'common.csv'}")
