"""What a job asks to disclose. The gate allows just this; the ledger records what really left."""

from collections.abc import Collection, Iterable

from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.data.layout import Layout
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.protocols.schema import joins_pairs
from fedweave.settings.section import Effect
from fedweave.store.model import StoredModel
from fedweave.training.config import Stage


def _kinds(effects: Iterable[Effect]) -> dict[Kind, str]:
    return {Kind(kind): effect.setting for effect in reversed(list(effects)) for kind in effect.discloses}


def model_kinds(job: Job) -> dict[Kind, str]:
    """What running the model discloses, in training and in prediction alike, each with its reason."""
    kinds = _kinds(effect for effect in job.effects if effect.joint)
    if not job.spec.shares_model:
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
        in_a_fold = feature_of(job).fewest_trainers(layout)
        viewers = {COORDINATOR, *(job.parties if job.topology == "peers" else hosts)}
        too_few = 1 if joins_pairs(job, hosts) else 2
        reasons |= {
            "fewer than three parties have training labels, and one can take its own part from a sum": in_a_fold <= 2,
            "too few parties have rows of some table to hide each one's statistics": any(
                0 < len(part.trainers) <= too_few and (part.numbers or part.listed) for part in layout.parts.values()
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
    if job.spec.aligns_rows:
        del kinds[Kind.TOTALS]
    elif not job.simulates_devices and (job.spec.opens_sums or len(job.parties) == 1):
        reason = _why_updates(job, layout, hosts, previous)
        if reason:
            kinds.setdefault(Kind.UPDATE, reason)
    return {kind: kinds[kind] for kind in Kind if kind in kinds}
