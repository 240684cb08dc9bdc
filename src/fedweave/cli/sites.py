"""`fedweave federation`: the commands of a site's owner."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import group
from fedweave.cli.terminal import remark, say, warn

app = group("")

SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's own folder, or its site file.")]
Ticket = Annotated[str, typer.Argument(metavar="TICKET", help="As `federation review` lists it.")]
Invitation = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The organiser's file for this party. Needed the first time.")
]
Data = Annotated[
    list[str] | None, typer.Option(metavar="NAME=PATH", help="An export, and the name by which jobs may read it.")
]
Peers = Annotated[
    list[str] | None,
    typer.Option(metavar="PARTY=FINGERPRINT", help="As that party's owner told you in person or by phone."),
]
Disclose = Annotated[
    list[str] | None, typer.Option(metavar="KIND", help="Allow a kind beyond sealed, schema, totals and results.")
]
Withhold = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column that no job may read.")]
Systemd = Annotated[bool, typer.Option("--systemd", help="Print a systemd unit that runs it, in place of running it.")]


def print_unit(title: str, arguments: list[str]) -> None:
    from fedweave.runs.federation import units

    say(units.unit(title, arguments))
    for name in units.secret_variables():
        warn(f"{name} holds a password, so the unit leaves it out; set it in {units.PRIVATE_VARIABLES}, for root alone")


@app.command()
def join(
    folder: SiteFolder,
    invitation: Invitation = None,
    data: Data = None,
    disclose: Disclose = None,
    withhold: Withhold = None,
    peer: Peers = None,
    systemd: Systemd = False,
) -> None:
    """Owner: set a party's site up if need be, and run it until it is interrupted. It only connects outwards."""
    from fedweave.runs.federation import services
    from fedweave.runs.federation.onboarding import Wishes, set_up

    home = set_up(folder, Wishes.parse(data or (), peer or (), disclose or (), withhold or ()), invitation=invitation)
    kit = home.kit
    kit.require("party")
    tell = remark if systemd else say
    if invitation:
        tell(f"The site file is {home.file}. Delete {invitation}, which holds the kit's private key.")
        tell(f"Check with the organiser that the federation's root is {kit.root_fingerprint}.")
        tell(f"Tell the other owners, in person or by phone: --peer {kit.member}={home.identity.fingerprint}")
    if systemd:
        print_unit(f"site of {kit.member}", ["join", str(home.folder)])
        return
    say(f"{kit.member} ({home.identity.fingerprint}) is connecting to {kit.federation.host}:{kit.federation.port} ...")
    with suppress(KeyboardInterrupt), services.join(home, echo=True) as service:
        say(f"Joined {kit.federation.name}. The certificate is valid until {kit.expires:%Y-%m-%d}.")
        service.wait()


@app.command()
def site(
    folder: SiteFolder,
    kit: Annotated[Path | None, typer.Option(help="The party's kit, in place of an invitation.")] = None,
    invitation: Invitation = None,
    data: Data = None,
    disclose: Disclose = None,
    withhold: Withhold = None,
    peer: Peers = None,
) -> None:
    """Owner: make or change a site without starting it, and show its fingerprint."""
    from fedweave.runs.federation.onboarding import Wishes, set_up

    wishes = Wishes.parse(data or (), peer or (), disclose or (), withhold or ())
    home = set_up(folder, wishes, invitation=invitation, kit=kit)
    say(f'{home.kit.member} = "{home.identity.fingerprint}"')
    say(f"Give that line to the other owners in person or by phone. Theirs, and your data, go in {home.file}")


@app.command()
def review(folder: SiteFolder) -> None:
    """Owner: show the jobs that wait for approval, and what each would read, disclose and cost."""
    from fedweave.runs.federation.site import SiteHome, waiting

    jobs = waiting(SiteHome(folder))
    say("\n\n".join(f"Ticket {ticket}\n{summary}" for ticket, summary in jobs.items()) or "No job is waiting.")


@app.command()
def approve(folder: SiteFolder, ticket: Ticket, peer: Peers = None) -> None:
    """Owner: let a waiting job start. The first one with a new peer needs that peer's fingerprint."""
    from fedweave.runs.federation.onboarding import Wishes
    from fedweave.runs.federation.site import SiteHome, decide

    decide(Wishes.parse(peers=peer or ()).enter(SiteHome(folder)), ticket, approved=True)


@app.command()
def refuse(
    folder: SiteFolder, ticket: Ticket, reason: Annotated[str, typer.Option(help="The submitter reads this.")] = ""
) -> None:
    """Owner: turn a waiting job down."""
    from fedweave.runs.federation.site import SiteHome, decide

    decide(SiteHome(folder), ticket, approved=False, reason=reason)


@app.command()
def verify(
    folder: SiteFolder,
    since: Annotated[str | None, typer.Option(metavar="HASH", help="What an earlier `verify` printed.")] = None,
) -> None:
    """Owner: check that no line of the site's journal of approvals and disclosures was changed or removed."""
    from fedweave.runs.federation.site import SiteHome

    journal = SiteHome(folder).journal
    head = journal.verify(since)
    if head.lines:
        say(f"{journal.path} is whole, with {head.lines:,} lines. Keep this elsewhere, for --since: {head.hash}")
    else:
        say(f"There is no {journal.path}: nothing has happened at this site yet, or its journal was deleted.")
