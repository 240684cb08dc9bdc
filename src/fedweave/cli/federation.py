"""`fedweave federation`: the same job across the parties' own machines."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli import kits
from fedweave.cli.options import AllowLocal, AtRound, JobFile, Resume, Settings, group, overrides
from fedweave.cli.terminal import say, table, working

app = group("Run jobs across the parties' own machines. It needs the extra `flare`.")
app.add_typer(kits.app, name="kit")

SubmitterKit = Annotated[Path, typer.Option("--kit", metavar="KIT", help="The submitter's or the coordinator's kit.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder, or its site file.")]
Ticket = Annotated[str, typer.Argument(metavar="TICKET", help="As `federation review` lists it.")]


@app.command()
def init(
    parties: Annotated[list[str], typer.Argument(metavar="PARTY...", help="The parties' names.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the kits.")],
    host: Annotated[str, typer.Option(help="Where the others reach the coordinator.")] = "localhost",
    port: Annotated[int, typer.Option(help="The one port that the coordinator opens.")] = 8002,
    name: Annotated[str, typer.Option(help="Of the federation.")] = "federation",
    own_key: Annotated[
        list[str] | None, typer.Option(metavar="MEMBER", help="Make no kit for this member: it will request one.")
    ] = None,
) -> None:
    """Organiser: make one kit for each party, the coordinator and the submitter, for mutual TLS."""
    from fedweave.engines.flare.authority import create_kits, root_fingerprint

    made = create_kits(out, name, parties, host=host, port=port, own_keys=own_key or ())
    table(["kit", "valid until"], ([str(out / member), f"{kit.expires:%Y-%m-%d}"] for member, kit in made.items()))
    say(f"Hand each kit to its member alone. Keep {out / 'authority'} safe: it signs and renews them.")
    say(f"Its root is {root_fingerprint(out / 'authority')}.")
    for member in own_key or ():
        say(f"{member} makes its own key with: fedweave federation kit request KIT {member}")


@app.command()
def site(
    folder: Annotated[Path, typer.Argument(metavar="SITE", help="A folder of the site's own.")],
    kit: Annotated[Path | None, typer.Option(help="The party's kit. Needed the first time.")] = None,
) -> None:
    """Owner: make the site's identity key and its site file, and show its fingerprint."""
    from fedweave.runs.federation.site import SiteHome, create_site

    home = create_site(folder, kit) if kit else SiteHome(folder)
    say(f'{home.kit.member} = "{home.identity.fingerprint}"')
    say(f"Give that line to the other owners in person or by phone. Put theirs, and your data, in {home.file}")


@app.command()
def serve(
    kit: Annotated[Path, typer.Argument(metavar="KIT", help="The coordinator's kit.")],
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For checkpoints and totals. [default: KIT/home]")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="PARTY", help="The party on whose machine this runs, if any.")
    ] = None,
    allow_model: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:FUNCTION", help="Allow a user's model.")
    ] = None,
    record: Annotated[bool, typer.Option("--record", help="Keep every frame that passes through.")] = False,
) -> None:
    """Run the coordinator until it is interrupted."""
    from fedweave.runs.federation import services

    with (
        suppress(KeyboardInterrupt),
        services.serve(kit, home or kit / "home", at=at, models=allow_model or (), record=record) as service,
    ):
        say(f"Serving {service.kit.federation.name} on port {service.kit.federation.port}. Log: {service.log}")
        service.wait()


@app.command()
def join(folder: SiteFolder) -> None:
    """Owner: run a party's site until it is interrupted. It only connects outwards."""
    from fedweave.runs.federation import services
    from fedweave.runs.federation.site import SiteHome

    home = SiteHome(folder)
    home.kit.require("party")
    federation = home.kit.federation
    say(f"{home.kit.member} ({home.identity.fingerprint}) is connecting to {federation.host}:{federation.port} ...")
    with suppress(KeyboardInterrupt), services.join(home, echo=True) as service:
        say(f"Joined {federation.name}. The certificate is valid until {home.kit.expires:%Y-%m-%d}.")
        service.wait()


@app.command()
def review(folder: SiteFolder) -> None:
    """Owner: show the jobs that wait for approval, and what each would disclose."""
    from fedweave.runs.federation.site import SiteHome, waiting

    jobs = waiting(SiteHome(folder))
    say("\n\n".join(f"Ticket {ticket}\n{summary}" for ticket, summary in jobs.items()) or "No job is waiting.")


@app.command()
def approve(folder: SiteFolder, ticket: Ticket) -> None:
    """Owner: let a waiting job start."""
    from fedweave.runs.federation.site import SiteHome, decide

    decide(SiteHome(folder), ticket, approved=True)


@app.command()
def refuse(
    folder: SiteFolder, ticket: Ticket, reason: Annotated[str, typer.Option(help="The submitter reads this.")] = ""
) -> None:
    """Owner: turn a waiting job down."""
    from fedweave.runs.federation.site import SiteHome, decide

    decide(SiteHome(folder), ticket, approved=False, reason=reason)


@app.command()
def submit(
    job: JobFile,
    kit: SubmitterKit,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the totals and their report.")],
    name: Annotated[str | None, typer.Option(help="Of the run, at every site. [default: that of --out]")] = None,
    compare: Annotated[bool, typer.Option(help="Have each site also train alone.")] = True,
    resume: Resume = False,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="Train this run's model further.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Give up an unfinished run of this name.")] = False,
    settings: Settings = None,
) -> None:
    """Train a job across the sites, and wait for its end."""
    with working() as progress:
        from fedweave.cli.summaries import show_result
        from fedweave.runs.federation import submit as submitter

        done = submitter.submit(
            job,
            kit,
            name or out.resolve().name,
            out,
            compare=compare,
            resume=resume,
            start_from=start_from,
            overrides=overrides(settings),
            overwrite=overwrite,
            progress=progress,
        )
    if done.result:
        show_result(done.result, out)
    say("\n".join(done.notes))


@app.command()
def predict(
    run: Annotated[str, typer.Argument(metavar="NAME", help="The run whose model predicts.")],
    job: JobFile,
    kit: SubmitterKit,
    name: Annotated[
        str | None, typer.Option(help="Of the predictions, at every site. [default: NAME and the time]")
    ] = None,
    allow_local: AllowLocal = False,
    at_round: AtRound = None,
    settings: Settings = None,
) -> None:
    """Have the sites score the data that JOB names. Each keeps its own predictions."""
    with working() as progress:
        from fedweave.runs.federation import submit as submitter

        done = submitter.predict(
            run,
            job,
            kit,
            name,
            allow_local=allow_local,
            at_round=at_round,
            overrides=overrides(settings),
            progress=progress,
        )
    say("\n".join(done.notes))


@app.command()
def status(kit: SubmitterKit) -> None:
    """Show which parties are connected, and the latest jobs."""
    from fedweave.runs.federation import submit as submitter

    found = submitter.status(kit)
    table(["party", "connected"], ([party, "yes" if there else "no"] for party, there in found.connected.items()))
    rows = (
        [
            state.id,
            f"{state.submitted:%Y-%m-%d %H:%M} UTC",
            state.phase,
            "{name}: {stage}, {done} of {total}".format(**now) if now else "",
        ]
        for state, now in found.jobs
    )
    table(["job", "submitted", "state", "progress"], rows, figures=False)
    say(f"This kit's certificate is valid until {found.kit.expires:%Y-%m-%d}.")


@app.command()
def stop(
    kit: SubmitterKit,
    which: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A run's name or a job's id.")] = None,
) -> None:
    """End a running job. A training run keeps its checkpoint, for --resume."""
    from fedweave.runs.federation import submit as submitter

    stopped = submitter.stop(kit, which)
    say(f"Stopped {', '.join(stopped)}." if stopped else "No job is running.")
