"""What a job asks to disclose. The gate allows just this; the ledger records what really left."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from fedweave.comm.disclosure import Entry, Gate, Kind, kind_of_sum
from fedweave.data.layout import Layout
from fedweave.features.nodes.folds import fewest_trainers
from fedweave.job.job import Job
from fedweave.names import COORDINATOR
from fedweave.settings.section import Effect
from fedweave.store.model import StoredModel
from fedweave.store.result import Traffic
from fedweave.training.config import Stage


def _kinds(effects: Iterable[Effect]) -> dict[Kind, str]:
    return {Kind(kind): effect.setting for effect in reversed(list(effects)) for kind in effect.discloses}


def model_kinds(job: Job) -> dict[Kind, str]:
    """What running the model discloses, in training and in prediction alike, each with its reason."""
    kinds = _kinds(effect for effect in job.effects if effect.joint)
    if job.setting != "horizontal":
        kinds[Kind.SCHEMA] = "every job"
    if not job.privacy.secure_aggregation:
        kinds[Kind.UPDATE] = "privacy.secure_aggregation is off, so the coordinator sees each party's own vectors"
    return kinds


def _why_updates(job: Job, layout: Layout | None, hosts: Collection[str], previous: StoredModel | None) -> str | None:
    reasons = {
        "with one party, the coordinator's sums are that party's own": len(job.parties) == 1,
        "with two parties, each can take its own part from a sum": len(job.parties) == 2,
        "privacy.min_parties lets two parties go on, and each can take its own part from a sum": job.threshold == 2,
        "under gossip, neighbours see each other's models": job.training.strategy_name == "gossip",
        "the earlier model is one party's own, and new members are given it": bool(
            previous and len(previous.parties) == 1 and job.parties.keys() - set(previous.parties)
        ),
    }
    if layout:
        stage = Stage("", 0, 0, layout.sizes, 0)
        in_a_fold = fewest_trainers(stage, job.privacy.folds) if job.cross_edges == "scores" else len(stage.trainers)
        viewers = {COORDINATOR, *(job.parties if job.topology == "peers" else hosts)}
        reasons |= {
            "fewer than three parties have training labels, and one can take its own part from a sum": in_a_fold <= 2,
            "fewer than three parties have rows of some table, and one can take its own part from its statistics": any(
                0 < len(part.trainers) <= 2 and (part.numbers or part.listed) for part in layout.parts.values()
            ),
            "too few parties have validation rows to hide each one's totals": any(
                kind_of_sum(stage.validators, viewer) is Kind.UPDATE for viewer in viewers
            ),
        }
    return next((reason for reason, holds in reasons.items() if holds), None)


def planned_kinds(
    job: Job, layout: Layout | None = None, *, hosts: Collection[str] = (), previous: StoredModel | None = None
) -> dict[Kind, str]:
    """Each kind that training may disclose, with the reason. Without a layout, as far as the job alone tells.

    Args:
        hosts: the parties at which the coordinator sits.
        previous: the model that the run goes on from.
    """
    kinds = dict.fromkeys((Kind.SEALED, Kind.SCHEMA, Kind.TOTALS), "every job")
    kinds = _kinds(job.effects) | model_kinds(job) | kinds
    if job.setting in ("vertical", "transfer"):
        del kinds[Kind.TOTALS]
    elif not job.simulates_devices and (reason := _why_updates(job, layout, hosts, previous)):
        kinds.setdefault(Kind.UPDATE, reason)
    return {kind: kinds[kind] for kind in Kind if kind in kinds}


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
                for (kind, to), one in gate.ledger.items()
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
