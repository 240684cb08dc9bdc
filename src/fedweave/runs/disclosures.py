"""What a job asks to disclose. The gate allows just this; the ledger records what really left."""

from collections.abc import Mapping

from fedweave.comm.disclosure import Gate, Kind
from fedweave.data.layout import Layout
from fedweave.job import Job
from fedweave.protocols.horizontal.recipe import Stage
from fedweave.protocols.horizontal.scores import fewest_trainers
from fedweave.store.result import Disclosure, Traffic

_BY_MODE = {"drop": (), "scores": (Kind.OVERLAP, Kind.SCORES), "exact": (Kind.OVERLAP, Kind.RAW)}


def edge_kinds(mode: str) -> dict[Kind, str]:
    return dict.fromkeys(_BY_MODE[mode], f'privacy.cross_edges = "{mode}"')


def _why_updates(job: Job, layout: Layout) -> str | None:
    if not job.privacy.secure_aggregation:
        return "privacy.secure_aggregation is off, so the coordinator sees each party's own update"
    stage = Stage("", 0, 0, layout.sizes, 0)
    if len(layout.sizes) == 1:
        return "with one party, the coordinator's sums are that party's own"
    if len(stage.trainers) <= 2:
        return "fewer than three parties have training labels, and one can take its own part from the sum"
    if job.cross_edges == "scores" and fewest_trainers(stage, job.privacy.folds) <= 2:
        return "in one fold, fewer than three parties have training labels"
    if len(stage.validators) == 1:
        return "only one party has validation rows, so the validation totals are its own"
    return None


def planned_kinds(job: Job, layout: Layout) -> dict[Kind, str]:
    """Each kind, with the reason for it."""
    kinds = dict.fromkeys((Kind.SEALED, Kind.SCHEMA, Kind.TOTALS), "every job") | edge_kinds(job.cross_edges)
    if reason := _why_updates(job, layout):
        kinds[Kind.UPDATE] = reason
    return {kind: kinds[kind] for kind in Kind if kind in kinds}


def traffic(gates: Mapping[str, Gate]) -> dict[str, Traffic]:
    """Each role's ledger, as results store it."""
    order = list(Kind)
    return {
        role: Traffic(
            bytes_sent=gate.bytes_sent,
            disclosed=[
                Disclosure(
                    kind=kind.value,
                    to=to,
                    bytes=entry.bytes,
                    messages=entry.messages,
                    topics=sorted(entry.topics),
                )
                for (kind, to), entry in sorted(
                    gate.ledger.items(), key=lambda item: (order.index(item[0][0]), item[0][1])
                )
            ],
        )
        for role, gate in gates.items()
    }
