"""`fedweave federation`: single applicants, scored through sites that are already running."""

import json
from typing import Annotated

import typer

from fedweave.cli.kits import SubmitterKit
from fedweave.cli.options import JobFile, Settings, group, overrides
from fedweave.cli.sites import SiteFolder
from fedweave.cli.terminal import say, warn, working
from fedweave.errors import InputError

app = group("")

Run = Annotated[str, typer.Argument(metavar="NAME", help="The run whose vertical model scores.")]


@app.command()
def stand(run: Run, job: JobFile, kit: SubmitterKit, settings: Settings = None) -> None:
    """Have the sites stand by to score single ids for the label holder, until the job is stopped."""
    with working() as progress:
        from fedweave.runs.federation import submit as submitter

        name = submitter.stand(run, job, kit, overrides=overrides(settings), progress=progress)
    say(f"The label holder can now ask with `fedweave federation score SITE {run} COLUMN=VALUE...`.")
    say(f"`fedweave federation stop {name}` ends that.")


@app.command()
def score(
    folder: SiteFolder,
    run: Run,
    cells: Annotated[
        list[str],
        typer.Argument(metavar="COLUMN=VALUE...", help="The id and, for a new applicant, this site's columns."),
    ],
) -> None:
    """Label holder: score one id through the standing job, and print its prediction as JSON."""
    from fedweave.runs.federation.desk import Desk

    row = {}
    for name, equals, value in (cell.partition("=") for cell in cells):
        if not equals or name in row:
            raise InputError(f"{name}: give each column once, as COLUMN=VALUE, with no VALUE for a gap")
        row[name] = value
    answer = Desk(folder, run).ask(row)
    for warning in answer["warnings"]:
        warn(warning)
    say(json.dumps(answer["prediction"]))


@app.command()
def withdraw(folder: SiteFolder, run: Run) -> None:
    """Owner: end the queries of a model now. A later job for them needs a new approval."""
    from fedweave.runs.federation.desk import Desk
    from fedweave.runs.federation.site import SiteHome

    home = SiteHome(folder)
    Desk(home.folder, run).withdraw()
    home.journal.add("withdrawn", run=run)
    say(f"This site answers no more queries of {run}.")
