"""`fedweave sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedweave
from fedweave.cli.options import JobFile, Overwrite, Settings, overrides
from fedweave.cli.terminal import say, table, warn, working
from fedweave.errors import InputError


def parse_grid(texts: list[str]) -> dict[str, list[Any]]:
    """Each is `KEY=A,B,C` or `KEY=[A,B,C]`. The word `default` leaves the key as the job has it."""
    from fedweave.job.files import parse_override

    grid = {}
    for text in texts:
        key, _, listed = (part.strip() for part in text.partition("="))
        if not key or not listed or key in grid:
            raise InputError(f"--grid {text}: expected each key once, with values, as in training.rounds=50,100")
        values = parse_override(f"{key}=[{listed}]")[1]
        if not isinstance(values, list):  # Bare words are not TOML.
            values = [parse_override(f"{key}={part}")[1] for part in listed.strip("[]").split(",")]
        elif len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        grid[key] = [None if value == "default" else value for value in values]
    return grid


def _seeds(text: str) -> int | list[int]:
    try:
        return [int(part) for part in text.split(",") if part.strip()] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--seeds {text}: expected a count, such as 3, or a list, such as 0,1,2") from None


def command(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="The values to try for one key. Repeat for more keys.")
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="N", help="How many seeds, or a list such as 0,1,2.")] = "3",
    compare: Annotated[
        bool, typer.Option("--compare", help="In each run, also train each party alone, and all data pooled.")
    ] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Attack each run, to plot quality against leakage.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the finished runs at --out, and do the rest.")] = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Run a job over a grid of settings and seeds, and choose on validation rows."""
    parsed = parse_grid(grid or [])
    chosen = _seeds(seeds)
    warned = set()

    def warn_once(text: str) -> None:
        if text not in warned:
            warned.add(text)
            warn(text)

    with working() as progress:
        result = fedweave.sweep(
            job,
            out,
            grid=parsed,
            seeds=chosen,
            compare=compare,
            audit=audit,
            overrides=overrides(settings),
            overwrite=overwrite,
            resume=resume,
            progress=progress,
            warn=warn_once,
        )
    from fedweave.report.sweep import overview, verdict

    for warning in result.warnings:
        warn(warning)
    figures = overview(result)
    table(figures.columns, figures.rows)
    say(verdict(result))
    say(f"Report: {out / 'report.html'}")
