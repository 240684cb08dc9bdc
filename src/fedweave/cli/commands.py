"""The commands, thin over the public API. Heavy imports wait until a command runs."""

from pathlib import Path
from typing import Annotated

import typer

import fedweave
from fedweave.cli import federation, serving, sweep, tracking
from fedweave.cli.options import AllowLocal, AtRound, Excel, JobFile, Overwrite, Resume, Settings, group
from fedweave.cli.options import overrides as _overrides
from fedweave.cli.terminal import say, table, warn, working

app = group("Train one model among parties that may not pool their data, and see what each gained and revealed.")
app.add_typer(federation.app, name="federation")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _show_version(asked: bool) -> None:
    if asked:
        say(f"fedweave {fedweave.__version__}")
        raise typer.Exit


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
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Use real processes and TLS, on loopback.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. [default: a new fedweave-demo]")
    ] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Generate synthetic parties, run them with --compare, and say where the files are."""
    from fedweave.runs.demo import demos, free_folder

    if list_demos:
        table(["demo", "what it shows"], ([name, demo.about] for name, demo in demos().items()), figures=False)
        return
    out = out or free_folder()
    with working() as progress:
        from fedweave.cli.summaries import show_result

        result = fedweave.demo(
            name, out, distributed=distributed, overrides=_overrides(settings), overwrite=overwrite, progress=progress
        )
    show_result(result, out)
    if distributed:
        say(f"Each site's report, predictions and model: {out / 'sites' / 'NAME'}")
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
    by: Annotated[
        str, typer.Option(metavar="HOW", help="random, louvain, dirichlet:A, column:C, or columns for a vertical job.")
    ] = "random",
    seed: Annotated[int | None, typer.Option(help="Of the division. [default: the job's]")] = None,
    owner_column: Annotated[
        bool, typer.Option("--owner-column", help="Name the far end's party in each edge table.")
    ] = False,
    labels: Annotated[int | None, typer.Option(metavar="N", help="Keep only so many training labels in all.")] = None,
    label_parties: Annotated[
        str | None, typer.Option(metavar="WHO", help="Who keeps those: how many, or names with commas. [default: all]")
    ] = None,
    label_classes: Annotated[
        str | None, typer.Option(metavar="GROUPS", help='The classes that each of them keeps, as in "0,1;2,3".')
    ] = None,
    labels_apart: Annotated[
        bool, typer.Option("--labels-apart", help="Hand their unlabelled training rows to the other parties.")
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
            labels=labels,
            label_parties=label_parties
            and (int(label_parties) if label_parties.isdecimal() else _names(label_parties)),
            label_classes=list(map(_names, label_classes.split(";"))) if label_classes else None,
            labels_apart=labels_apart,
            overrides=overrides,
            overwrite=overwrite,
        )
    table(["party", division.unit], ([name, f"{count:,}"] for name, count in division.nodes.items()))
    if division.edges:
        say(f"{division.cut_edges:,} of {division.edges:,} edges run between parties.")
    say(f"Next: fedweave run {division.job} --out RUN --compare" + (" --set model.name=fedssl" if labels else ""))


@app.command()
def check(job: JobFile, settings: Settings = None) -> None:
    """Read everything and train nothing: list all problems, and what the job would disclose."""
    with working() as progress:
        loaded = fedweave.load_job(job, _overrides(settings))
        findings = fedweave.check(loaded, progress=progress)
    from fedweave.cli.findings import show_findings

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
    audit: Annotated[
        bool, typer.Option("--audit", help="Record what each role receives (sensitive), and attack it as that role.")
    ] = False,
    excel: Excel = False,
    resume: Resume = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Train this run's model further, and compare with it.")
    ] = None,
    tensorboard: tracking.TensorBoard = None,
    mlflow: tracking.MLflow = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Run every role of a job on this machine."""
    with working(resumable=True) as progress:
        overrides = _overrides(settings)
        fedweave.load_job(job, overrides)  # A mistyped key is reported before torch has loaded.
        from fedweave.cli.summaries import show_result

        result = fedweave.run(
            job,
            out,
            compare=compare,
            audit=audit,
            excel=excel,
            overrides=overrides,
            overwrite=overwrite,
            resume=resume,
            start_from=start_from,
            progress=progress,
            warn=warn,
            trackers=tracking.trackers(tensorboard, mlflow),
        )
    show_result(result, out)


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or one party's model folder.")],
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    allow_local: AllowLocal = False,
    at_round: AtRound = None,
    excel: Excel = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Score the files that JOB names with the model in RUN."""
    from fedweave.cli.reasons import show_predicted

    with working() as progress:
        predicted = fedweave.predict(
            run,
            job,
            out,
            allow_local=allow_local,
            at_round=at_round,
            excel=excel,
            overrides=_overrides(settings),
            overwrite=overwrite,
            progress=progress,
        )
    show_predicted(predicted, out)


@app.command()
def align(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Find the ids that all parties hold, by private set intersection."""
    with working() as progress:
        aligned = fedweave.align(job, out, overrides=_overrides(settings), overwrite=overwrite, progress=progress)
    counts = {name: f"{count:,}" for name, count in aligned.rows.items()}
    table(
        ["role", "ids", "has learned"],
        ([role, counts.get(role, ""), text] for role, text in aligned.learned.items()),
        figures=False,
    )
    say(f"{aligned.common:,} ids are common to all: {out / 'parties' / 'NAME' / 'common.csv'}")


@app.command()
def explain(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or one party's model folder.")],
    job: JobFile,
    node: Annotated[str | None, typer.Option("--id", metavar="ID", help="The node, row or graph.")] = None,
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
    from fedweave.cli.reasons import show_explanation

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
        overrides=_overrides(settings),
        overwrite=overwrite,
    )
    show_explanation(found)


@app.command()
def generate(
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


@app.command()
def export(
    model: serving.ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Write a model for tables or pictures as ONNX, with its preprocessing."""
    with working():
        exported = fedweave.export(model, out, overrides=_overrides(settings), overwrite=overwrite)
    table(["input", "takes"], map(list, exported.inputs.items()), figures=False)
    say(f"Outputs: {', '.join(exported.outputs)}.")
    say(f"Under onnxruntime, made-up rows score within {exported.difference:.1g} of fedweave's own scores.")
    say(f"Model version {exported.model_version}: {out}")


app.command("sweep")(sweep.command)
app.command("serve")(serving.command)
app.command("track")(tracking.command)
