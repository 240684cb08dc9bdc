"""`fedweave explain`."""

from pathlib import Path
from typing import Annotated

import typer

import fedweave
from fedweave.cli.options import JobFile, Overwrite, Settings, overrides
from fedweave.cli.terminal import say, table, warn
from fedweave.store.explanation import FeatureReason


def _value(reason: FeatureReason) -> str:
    return "" if reason.value is None else reason.date or f"{reason.value:,.12g}"


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or one party's model folder.")],
    job: JobFile,
    node: Annotated[str | None, typer.Option("--id", metavar="ID", help="The node.")] = None,
    row: Annotated[int | None, typer.Option(metavar="N", help="The edge, by its row in the predictions.")] = None,
    pair: Annotated[
        tuple[str, str] | None, typer.Option(metavar="SRC DST", help="The edge or link, by its ends.")
    ] = None,
    party: Annotated[str | None, typer.Option(metavar="NAME", help="Whose it is; no other files are read.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="Another class than the predicted one, or one of several labels.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many features, and how many edges.")] = 5,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write explained.json in this folder.")] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Show the leading features and edges behind one prediction."""
    found = fedweave.explain(
        run,
        job,
        out,
        id=node,
        row=row,
        pair=pair,
        party=party,
        label=label,
        top=top,
        overrides=overrides(settings),
        overwrite=overwrite,
    )
    for warning in found.warnings:
        warn(warning)
    say(f"{found.party}, {found.subject}: the score for {found.prediction} is {found.score:.4g}.")
    say("An effect is how much lower the score would be without that feature or edge.")
    if found.features:
        rows = ([one.feature, one.of, _value(one), f"{one.effect:+.3g}"] for one in found.features)
        table(["Feature", "Of", "Value", "Effect"], rows)
    if found.edges:
        names = (f"{one.src} - {one.dst}" + (f" ({one.where})" if one.where else "") for one in found.edges)
        table(["Edge", "Effect"], ([name, f"{one.effect:+.3g}"] for name, one in zip(names, found.edges, strict=True)))
    for kind in (kind for kind, reasons in (("feature", found.features), ("edge", found.edges)) if not reasons):
        say(f"No {kind} of this party changes the score.")
