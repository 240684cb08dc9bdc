"""The part of the verdict that says what a run revealed."""

from collections.abc import Iterator

from fedweave.comm.disclosure import Kind
from fedweave.report.figures import listed
from fedweave.report.ledger import kind_totals
from fedweave.report.panels import FeatureReport, Finding
from fedweave.report.privacy import promises
from fedweave.report.recovered import audit_of
from fedweave.report.scope import among_peers, members, solitary
from fedweave.store.result import Result


def disclosure(result: Result, feature: FeatureReport) -> Iterator[Finding]:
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
        yield Finding("Raw data", f"Warning: this run gave raw data away. {feature.raw_data}", "bad")
    yield from feature.exposures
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
    aims = list(dict.fromkeys(one.attack for one in audit.attacks if one.succeeded)) if audit else []
    if aims:
        yield Finding("Attacked", f"In the audit, {listed(aims)} succeeded.", "bad")
