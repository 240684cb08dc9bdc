"""The commands, thin over the public API. Heavy imports wait until a command runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fedweave
from fedweave.cli.terminal import say, table, warn, working

if TYPE_CHECKING:
    from fedweave.store.result import Result

app = typer.Typer(
    help="Train one model among parties that may not pool their data, and see what each gained and revealed.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output at --out.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint of a stopped run.")]
AllowLocal = Annotated[
    bool,
    typer.Option("--allow-local", help="If a party that the model needs is missing, give local scores, so marked."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one key, as in training.rounds=50."),
]


def _overrides(settings: list[str] | None) -> dict[str, Any]:
    from fedweave.job import parse_override

    return dict(map(parse_override, settings or ()))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"fedweave {fedweave.__version__}")
        raise typer.Exit


def _finish(result: "Result", out: Path) -> None:
    from fedweave.cli.summaries import show_result

    show_result(result, out)


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    name: Annotated[str, typer.Argument(help="Which example.")] = "payments",
    list_demos: Annotated[bool, typer.Option("--list", help="List the examples.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. [default: a new fedweave-demo]")
    ] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Generate synthetic parties, run them with --compare, and say where the files are."""
    with working() as progress:
        from fedweave.runs.demo import DEMOS, free_folder

        if not list_demos:
            out = out or free_folder()
            result = fedweave.demo(name, out, overrides=_overrides(settings), overwrite=overwrite, progress=progress)
    if list_demos or out is None:
        table(["demo", "what it shows"], ([name, demo.about] for name, demo in DEMOS.items()), figures=False)
        return
    _finish(result, out)
    say(f"Data and job: {out / 'data' / 'job.toml'}")


@app.command()
def init(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="One folder for each party.")],
    out: Annotated[Path, typer.Option(help="The job file to write.")] = Path("job.toml"),
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Look at each party's folder, and write a commented job file."""
    with working():
        notes = fedweave.init(folders, out, overrides=_overrides(settings), overwrite=overwrite)
    for note in notes:
        say(note)
    say(f"Wrote {out}. Read it, then: fedweave check {out}")


@app.command()
def split(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the parties and their job file.")],
    parties: Annotated[
        int | None, typer.Option(metavar="N", help="How many. With column:C, one for each value by default.")
    ] = None,
    by: Annotated[str, typer.Option(metavar="HOW", help="random, louvain, dirichlet:A or column:C.")] = "random",
    seed: Annotated[int | None, typer.Option(help="Of the division. [default: the job's]")] = None,
    owner_column: Annotated[
        bool, typer.Option("--owner-column", help="Name the far end's party in each edge table.")
    ] = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Cut a one-party job's data into party folders and a new job file."""
    with working():
        overrides = _overrides(settings) | ({} if seed is None else {"seed": seed})
        division = fedweave.split(
            job,
            out,
            parties=parties,
            by=by,
            owner_column=owner_column,
            overrides=overrides,
            overwrite=overwrite,
        )
    table(["party", "nodes"], ([name, f"{count:,}"] for name, count in division.nodes.items()))
    say(f"{division.cut_edges:,} of {division.edges:,} edges run between parties.")
    say(f"Next: fedweave run {division.job} --out RUN --compare")


@app.command()
def check(job: JobFile, settings: Settings = None) -> None:
    """Read everything and train nothing: list all problems, and what the job would disclose."""
    with working() as progress:
        loaded = fedweave.load_job(job, _overrides(settings))
        findings = fedweave.check(loaded, progress=progress)
    from fedweave.cli.summaries import show_findings

    for warning in findings.warnings:
        warn(warning)
    show_findings(findings)


@app.command()
def run(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write.")],
    compare: Annotated[
        bool, typer.Option("--compare", help="Also train each party alone, and all data pooled.")
    ] = False,
    resume: Resume = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Train this run's model further, and compare with it.")
    ] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Run every role of a job on this machine."""
    with working() as progress:
        overrides = _overrides(settings)
        fedweave.load_job(job, overrides)  # A mistyped key is reported before torch has loaded.
        result = fedweave.run(
            job,
            out,
            compare=compare,
            overrides=overrides,
            overwrite=overwrite,
            resume=resume,
            start_from=start_from,
            progress=progress,
            warn=warn,
        )
    _finish(result, out)


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or one party's model folder.")],
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    allow_local: AllowLocal = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Score the files that JOB names with the model in RUN."""
    with working() as progress:
        predicted = fedweave.predict(
            run,
            job,
            out,
            allow_local=allow_local,
            overrides=_overrides(settings),
            overwrite=overwrite,
            progress=progress,
        )
    for warning in predicted.warnings:
        warn(warning)
    say(f"Model version {predicted.model_version}.")
    for name, party in predicted.parties.items():
        kinds = sorted({entry.kind for entry in party.disclosed} - {"sealed"})
        say(f"{out / 'parties' / name / 'predictions.csv'} (disclosed: {', '.join(kinds) or 'nothing'})")
