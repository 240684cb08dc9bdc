"""What an owner is shown of a job beyond its terms: the columns, the receivers, and the likely cost."""

from collections.abc import Iterator, Mapping

from fedweave.comm.disclosure import Kind
from fedweave.data.party import PartyFiles
from fedweave.errors import InputError, Problems
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR, folded
from fedweave.runs.federation import cost, policy
from fedweave.runs.federation.request import Request
from fedweave.runs.federation.site import SiteHome, peer_options
from fedweave.settings import sealed

_MOST_COLUMNS = 500
_FOR_PARTIES = (Kind.RESULTS, Kind.BRANCHES, Kind.SCORES)


def receivers(request: Request, job: Job, name: str, kind: Kind) -> list[str]:
    """The roles that may learn something of this kind from one party."""
    others = [party for party in job.parties if party != name]
    finds_ids_in_pairs = job.spec.shares_model or (job.on_shares and job.privacy.alignment != "matcher")
    if kind in _FOR_PARTIES or (kind is Kind.OVERLAP and finds_ids_in_pairs and request.action != "answer"):
        return others
    return others if job.topology == "peers" and kind is not Kind.SEALED else [*others, COORDINATOR]


def _columns(home: SiteHome, files: PartyFiles) -> Iterator[str]:
    """Names are quoted, so that none can add a line."""
    ignored = {folded(name) for name in files.keys.ignore}
    for key, table in files.tables.items():
        withheld = policy.withheld_among(home, table.columns)
        read = [name for name in table.columns if name not in withheld and folded(name) not in ignored]
        rest = f", and {len(read) - _MOST_COLUMNS:,} more" if len(read) > _MOST_COLUMNS else ""
        yield f"Of {key!r}, with {len(table):,} rows, it reads: {', '.join(map(repr, read[:_MOST_COLUMNS]))}{rest}"
        unread = [name for name in table.columns if name not in set(read)]
        if unread:
            yield f"  and leaves out: {', '.join(map(repr, unread[:_MOST_COLUMNS]))}"


def _about_files(home: SiteHome, request: Request, job: Job) -> Iterator[str]:
    """A fault in the files is the owner's to see. The submitter must learn nothing of them before approval."""
    problems = Problems()
    try:
        files = feature_of(policy.with_local_files(home, job)).open(home.kit.member, problems)
        problems.raise_errors()
    except InputError as error:
        yield f"Its files cannot be read, so it would fail: {error.problems[0]!r}"
        return
    yield from _columns(home, files)
    yield from cost.describe(home, request, job, files)


def in_full(
    summary: str, home: SiteHome, request: Request, job: Job, kinds: Mapping[Kind, str], strangers: list[str]
) -> str:
    """The summary of the job's terms, with the details put in ahead of its list of kinds."""
    name = home.kit.member
    lines = list(_about_files(home, request, job))
    computing = ", ".join(sealed.computing(job)) if job.on_shares else "none, since nothing runs on shares"
    lines.append(f"Computing parties: {computing}.")
    if strangers:
        lines.append(
            f"This site has no fingerprint of {' or '.join(strangers)} yet. Get each from its owner in person or by "
            f"phone, and approve with{peer_options(strangers)}"
        )
    lines.append("Who may receive each kind:")
    lines += [f"  {kind} -> {', '.join(receivers(request, job, name, kind)) or 'nobody'}" for kind in kinds]
    terms, heading, meanings = summary.rpartition(policy.KINDS_HEADING)
    return terms + "\n".join([*lines, heading]) + meanings
