"""The part of the verdict that says what a run revealed."""

from collections.abc import Iterator

from fedweave.comm.disclosure import Kind
from fedweave.report.figures import listed
from fedweave.report.ledger import kind_totals
from fedweave.report.scope import among_peers, members, solitary
from fedweave.report.statement import Finding
from fedweave.report.topics.privacy import promises
from fedweave.report.topics.recovered import audit_of
from fedweave.store.result import Result


def _columns(result: Result) -> Iterator[Finding]:
    """Of each party whose embeddings left it with no noise."""
    for name, party in result.parties.items() if "vertical" in result.details else ():
        readers = [one.to for one in party.disclosed if "embeddings" in one.topics and one.kind == Kind.EMBEDDINGS]
        noisy = any(one.get("unit") == "row of embeddings" for one in party.dp)
        if readers and not noisy and not solitary(result):
            text = (
                f"The embeddings of {name} reached {listed(readers)}. Much of its columns can be rebuilt from them, "
                "for every common row, above all by a role that knows a few rows."
            )
            yield Finding("Columns", text, "caution")


def disclosure(result: Result) -> Iterator[Finding]:
    totals = {total.kind: total for total in kind_totals(result)}
    sender = {"site": "this site", "coordinator": "the coordinator"}.get(result.scope)
    if result.scope == "coordinator" and among_peers(result):
        yield Finding("No aggregator", "The parties trained as peers: the coordinator only relayed sealed bytes.")
    elif not totals and sender:
        yield Finding("Disclosed", f"No message from {sender} was recorded.")
    elif not totals:
        yield Finding("Disclosed", "Nothing was disclosed: no message left any party.")
    if not totals:
        return
    most = list(totals.values())[-1]
    sent = f" that {sender} sent" if sender else ""
    text = f'The most revealing kind of message{sent} was "{most.kind}", whose receiver learns {most.meaning}.'
    yield Finding("Disclosed", text, "caution" if Kind.RAW in totals else "neutral")
    if Kind.RAW in totals:
        text = (
            "Warning: this run gave raw data away. Treat the features and training labels of every node "
            "with an edge to another party as shared with that party."
        )
        if result.task == "forecasting":
            receivers = "its neighbours" if among_peers(result) else "the coordinator and its neighbours"
            text = f"Warning: this run gave raw data away. Treat each sensor's readings as shared with {receivers}."
        yield Finding("Raw data", text, "bad")
    yield from _columns(result)
    if Kind.UPDATE in totals and not solitary(result):
        text = (
            'Some messages count as "update": they were not hidden among other parties\' contributions, and '
            f"can reveal details of {'one party' if result.scope == 'coordinator' else 'the sender'}'s rows."
        )
        if len(members(result)) == 2:
            text += " With two parties, each can subtract its own part from a sum and see the other's."
        yield Finding("Own updates", text, "caution")


def privacy(result: Result) -> Iterator[Finding]:
    yield from (Finding("Privacy", text, tone) for tone, text in promises(result))
    audit = audit_of(result)
    if audit and (aims := list(dict.fromkeys(one.attack for one in audit.attacks if one.succeeded))):
        yield Finding("Attacked", f"In the audit, {listed(aims)} succeeded.", "bad")
