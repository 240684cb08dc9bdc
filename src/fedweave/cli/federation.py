"""`fedweave federation`: the same job across the parties' own machines."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli import kits, queries, sites
from fedweave.cli.kits import SubmitterKit
from fedweave.cli.options import AllowLocal, AtRound, JobFile, Resume, Settings, group, overrides
from fedweave.cli.terminal import remark, say, table, working

app = group("Run jobs across the parties' own machines. It needs the extra `flare`.")
app.add_typer(kits.app, name="kit")
app.add_typer(sites.app)
app.add_typer(queries.app)

Parties = Annotated[list[str], typer.Argument(metavar="PARTY...", help="The parties' names.")]
Host = Annotated[str, typer.Option(help="Where the others reach the coordinator.")]
Port = Annotated[int, typer.Option(help="The one port that the coordinator opens.")]
Title = Annotated[str, typer.Option("--name", help="Of the federation.")]
At = Annotated[
    str | None, typer.Option(metavar="PARTY", help="The party on whose machine the coordinator runs, if any.")
]


@app.command()
def found(
    parties: Parties,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, for the invitations and the coordinator.")],
    host: Host = "localhost",
    port: Port = 8002,
    name: Title = "federation",
    at: At = None,
    systemd: sites.Systemd = False,
) -> None:
    """Organiser: make an invitation for each party, and run the coordinator until it is interrupted."""
    from fedweave.engines.flare.authority import root_fingerprint
    from fedweave.runs.federation import onboarding

    invitations = onboarding.found(out, name, parties, host=host, port=port, at=at)
    tell = remark if systemd else say
    tell(f"Hand each owner its own invitation alone, and then delete it here: {', '.join(map(str, invitations))}")
    tell(f"Owners must see the root {root_fingerprint(out / 'authority')}.")
    tell(f"Jobs are submitted with --kit {out / 'submitter'}.")
    tell(f"Move {out / 'authority'} to a safe place: it signs, renews and revokes the kits.")
    tell(f"After a stop, go on with: fedweave federation serve {out / 'coordinator'}{f' --at {at}' if at else ''}")
    serve(out / "coordinator", at=at, systemd=systemd)


@app.command()
def init(
    parties: Parties,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the kits.")],
    host: Host = "localhost",
    port: Port = 8002,
    name: Title = "federation",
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
def serve(
    kit: Annotated[Path, typer.Argument(metavar="KIT", help="The coordinator's kit.")],
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For checkpoints and totals. [default: KIT/home]")
    ] = None,
    at: At = None,
    allow_model: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:FUNCTION", help="Allow a user's model.")
    ] = None,
    record: Annotated[bool, typer.Option("--record", help="Keep every frame that passes through.")] = False,
    systemd: sites.Systemd = False,
) -> None:
    """Run the coordinator until it is interrupted."""
    from fedweave.runs.federation import services

    home = home or kit / "home"
    if systemd:
        services.coordinator_kit(kit, at)
        options = [f"--home={home.absolute()}", *(f"--allow-model={model}" for model in allow_model or ())]
        options += [f"--at={at}"] * bool(at) + ["--record"] * record
        sites.print_unit("coordinator", ["serve", str(kit.absolute()), *options])
        return
    with (
        suppress(KeyboardInterrupt),
        services.serve(kit, home, at=at, models=allow_model or (), record=record) as service,
    ):
        say(f"Serving {service.kit.federation.name} on port {service.kit.federation.port}. Log: {service.log}")
        service.wait()


@app.command()
def revoke(
    folder: kits.Authority,
    target: Annotated[
        str, typer.Argument(metavar="WHAT", help="A member's name, or a certificate's file from AUTHORITY/issued.")
    ],
) -> None:
    """Organiser: shut a member or a certificate out, also of running jobs."""
    from fedweave.engines.flare import revoking
    from fedweave.engines.flare.revocations import REVOKED
    from fedweave.errors import FedweaveError

    revoking.revoke(folder, target)
    try:
        revoking.announce_revocations(folder)
    except FedweaveError as error:
        raise FedweaveError(
            f"the revocation is signed, but NOT YET IN FORCE: {error}\n"
            f"run this again, or copy {folder / REVOKED} into the coordinator's kit, which passes it on"
        ) from None
    say(f"{target} is revoked. The coordinator refuses it now, and passes that on to the sites.")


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
def status(
    kit: SubmitterKit, as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON, for a monitor.")] = False
) -> None:
    """Show which parties are connected, and each job's round, metric and the parties that it waits for."""
    from fedweave.runs.federation.status import status as ask

    found = ask(kit)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
        return
    parties = found.parties.items()
    table(
        ["party", "connected"],
        ([name, "revoked" if one.revoked else "yes" if one.connected else "no"] for name, one in parties),
    )
    rows = (
        [job.id, job.name or "", f"{job.submitted:%Y-%m-%d %H:%M} UTC", job.state, job.in_words()] for job in found.jobs
    )
    table(["job", "name", "submitted", "state", "progress"], rows, figures=False)
    say(f"This kit's certificate is valid until {found.certificate_expires:%Y-%m-%d}.")


@app.command()
def stop(
    kit: SubmitterKit,
    which: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A run's name or a job's id.")] = None,
) -> None:
    """End a running job. A training run keeps its checkpoint, for --resume."""
    from fedweave.runs.federation import submit as submitter

    stopped = submitter.stop(kit, which)
    say(f"Stopped {', '.join(stopped)}." if stopped else "No job is running.")
