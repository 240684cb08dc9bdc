"""`fedweave generate`."""

from pathlib import Path
from typing import Annotated

import typer

import fedweave
from fedweave.cli.options import Overwrite
from fedweave.cli.terminal import say


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run of graph-generation, or one party's model folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many graphs to draw.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed draws the same graphs.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Draw new graphs from the model in RUN."""
    made = fedweave.generate(run, out, count=count, seed=seed, overwrite=overwrite)
    say(f"Model version {made.model_version}.")
    say(f"{out}: {made.graphs:,} graphs with {made.nodes:,} nodes and {made.edges:,} edges.")
    if made.molecules is not None:
        say(f"{made.molecules:,} of them are valid molecules, and have their SMILES in graphs.csv.")
