"""The gates' ledgers, as results and checkpoints store them."""

from collections.abc import Iterable, Mapping
from typing import Any

from fedweave.comm.disclosure import Entry, Gate, Kind
from fedweave.store.result import Traffic


def reopened_gate(role: str, allowed: Iterable[Kind], earlier: Mapping[str, Any] | None) -> Gate:
    """A gate whose ledger starts from what a stopped run had disclosed, as a dumped `Traffic`."""
    gate = Gate(role, allowed)
    if earlier:
        ledger = Traffic.model_validate(earlier)
        gate.bytes_sent = ledger.bytes_sent
        gate.ledger = {
            (Kind(one.kind), one.to): Entry(one.bytes, one.messages, set(one.topics)) for one in ledger.disclosed
        }
    return gate


def dumped(gates: Mapping[str, Gate]) -> dict[str, Any]:
    """Each role's ledger as a dumped `Traffic`. With many parties it is long, and every checkpoint needs it."""
    return {
        role: {
            "bytes_sent": gate.bytes_sent,
            "disclosed": [
                {
                    "kind": kind.value,
                    "to": to,
                    "bytes": one.bytes,
                    "messages": one.messages,
                    "topics": sorted(one.topics),
                }
                for (kind, to), one in gate.ledger.copy().items()  # A relay may be adding to it.
            ],
        }
        for role, gate in gates.items()
    }


def traffic(gates: Mapping[str, Gate]) -> dict[str, Traffic]:
    """Each role's ledger, as results store it."""
    rank = {kind.value: rank for rank, kind in enumerate(Kind)}
    ledgers = dumped(gates)
    for ledger in ledgers.values():
        ledger["disclosed"].sort(key=lambda entry: (rank[entry["kind"]], entry["to"]))
    return {role: Traffic.model_validate(ledger) for role, ledger in ledgers.items()}


def computed(entries: Iterable[tuple[Kind, str, str, int, int]]) -> Traffic:
    """The ledger of simulated devices, or of their coordinator, from (kind, receiver, topic, bytes, messages).

    Entries of one topic are the same messages under several kinds or for several receivers, and count once as sent.
    """
    gate = Gate("", ())
    sent = {}
    for kind, to, topic, size, messages in entries:
        if messages:
            entry = gate.ledger.setdefault((kind, to), Entry())
            entry.bytes = entry.bytes + size
            entry.messages = entry.messages + messages
            sent[topic] = size
            entry.topics.add(topic)
    gate.bytes_sent = sum(sent.values())
    return traffic({"": gate})[""].model_copy(update={"computed": True})
