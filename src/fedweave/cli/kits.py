"""`fedweave federation kit`: certificates for members who keep their own keys, and their renewal."""

from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import group
from fedweave.cli.terminal import say

app = group("Certificates: for a member whose private key never leaves it, for new members, and renewal.")

Authority = Annotated[Path, typer.Argument(metavar="AUTHORITY", help="The organiser's folder, named `authority`.")]
KitFolder = Annotated[Path, typer.Argument(metavar="KIT", help="The member's kit folder.")]
SubmitterKit = Annotated[Path, typer.Option("--kit", metavar="KIT", help="The submitter's or the coordinator's kit.")]
Member = Annotated[str, typer.Argument(metavar="MEMBER", help="A party's name, coordinator or submitter.")]
Grant = Annotated[Path, typer.Option("--out", metavar="GRANT", help="The file to send back to the member.")]


@app.command()
def invite(
    folder: Authority,
    party: Annotated[str, typer.Argument(metavar="PARTY", help="A new party, or one that needs a new key.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The invitation, for that party's owner alone.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="The party's present key is lost, and not revoked.")
    ] = False,
) -> None:
    """Organiser: write an invitation with a new key."""
    from fedweave.engines.flare import authority

    authority.invite(folder, party, out, replace=replace)
    say(f"Hand {out} to the owner of {party} alone, for `fedweave federation join SITE --invitation FILE`.")
    say(f"It must see the root {authority.root_fingerprint(folder)}.")


@app.command()
def request(kit: KitFolder, member: Member) -> None:
    """Member: make a private key, and a request for the organiser."""
    from fedweave.engines.flare import authority

    path = authority.request_kit(kit, member)
    say(f"Send {path} to the organiser, and confirm this fingerprint with them: {authority.read_request(path)[1]}")


@app.command()
def approve(
    folder: Authority,
    request: Annotated[Path, typer.Argument(metavar="REQUEST", help="The member's file.")],
    out: Grant,
    replace: Annotated[
        bool, typer.Option("--replace", help="The member has a new key, in place of a lost one.")
    ] = False,
) -> None:
    """Organiser: certify a member's request."""
    from fedweave.engines.flare import authority

    member, fingerprint = authority.read_request(request)
    authority.approve(folder, request, out, replace=replace)
    say(f"Send {out} to {member} once it has confirmed its fingerprint: {fingerprint}")
    say(f"When it accepts, it must see the root {authority.root_fingerprint(folder)}.")


@app.command()
def accept(
    kit: KitFolder, grant: Annotated[Path, typer.Argument(metavar="GRANT", help="The organiser's file.")]
) -> None:
    """Member: complete or renew a kit. Restart `serve` or `join` afterwards."""
    from fedweave.engines.flare import authority

    done = authority.accept(kit, grant)
    say(f"The kit of {done.member} is valid until {done.expires:%Y-%m-%d}, under the root {done.root_fingerprint}.")


@app.command()
def renew(folder: Authority, member: Member, out: Grant) -> None:
    """Organiser: certify a member's present key for another term."""
    from fedweave.engines.flare import authority

    authority.renew(folder, member, out)
    say(f"Send {out} to {member}, for `fedweave federation kit accept`.")


@app.command()
def admit(
    folder: Authority, party: Annotated[str, typer.Argument(metavar="PARTY", help="The new party's name.")]
) -> None:
    """Organiser: add a party, whose request can then be approved."""
    from fedweave.engines.flare import authority

    authority.admit(folder, party)
    say(f"{party} is a member. It makes its request with: fedweave federation kit request KIT {party}")
