"""What a job asks to disclose. The gate allows just this; the ledger records what really left."""

from collections.abc import Collection, Iterable

from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.data.layout import Layout
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.protocols.schema import joins_pairs
from fedweave.settings.base import Settings
from fedweave.settings.section import Effect
from fedweave.store.model import StoredModel
from fedweave.training.config import Stage

_HANDED_OVER = "the earlier model is one party's own, and new members are given it"


def _kinds(effects: Iterable[Effect]) -> dict[Kind, str]:
    return {Kind(kind): effect.setting for effect in reversed(list(effects)) for kind in effect.discloses}


def model_kinds(job: Settings) -> dict[Kind, str]:
    """What running the model discloses, in training and in prediction alike, each with its reason."""
    kinds = _kinds(effect for effect in job.effects if effect.joint)
    if not job.spec.shares_model:
        kinds[Kind.SCHEMA] = "every job"
    if not job.privacy.secure_aggregation:
        kinds[Kind.UPDATE] = "privacy.secure_aggregation is off, so the coordinator sees each party's own vectors"
    return kinds


def _hands_over_own_model(job: Settings, previous: StoredModel | None) -> bool:
    return bool(previous and len(previous.parties) == 1 and job.parties.keys() - set(previous.parties))


def _why_own(job: Settings, layout: Layout | None, previous: StoredModel | None) -> str | None:
    """For trees on shares, which open no sum but those of the column statistics."""
    too_few = 1 if joins_pairs(job, ()) else 2
    trainers = [len(one.trainers) for one in (layout, *layout.parts.values())] if layout else [len(job.parties)]
    if any(0 < count <= too_few for count in trainers):
        return "too few parties have training rows to hide each one's column statistics"
    return _HANDED_OVER if _hands_over_own_model(job, previous) else None


def _why_updates(
    job: Settings, layout: Layout | None, hosts: Collection[str], previous: StoredModel | None
) -> str | None:
    reasons = {
        "with one party, the coordinator's sums are that party's own": len(job.parties) == 1,
        "with two parties, each can take its own part from a sum": len(job.parties) == 2,
        "privacy.min_parties lets two parties go on, and each can take its own part from a sum": job.threshold == 2,
        "under gossip, neighbours see each other's models": job.training.strategy_name == "gossip",
        _HANDED_OVER: _hands_over_own_model(job, previous),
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
    job: Settings, layout: Layout | None = None, *, hosts: Collection[str] = (), previous: StoredModel | None = None
) -> dict[Kind, str]:
    """Each kind that training may disclose, with the reason. Without a layout, as far as the job alone tells.

    Args:
        hosts: the parties at which the coordinator sits.
        previous: the model that the run goes on from.
    """
    kinds = dict.fromkeys((Kind.SEALED, Kind.SCHEMA, Kind.TOTALS), "every job")
    kinds = _kinds(job.effects) | model_kinds(job) | kinds
    if job.spec.aligns_rows:
        if Kind.TOTALS not in model_kinds(job):
            del kinds[Kind.TOTALS]
    elif not job.simulates_devices and (job.spec.opens_sums or not job.spec.mode):
        reason = _why_updates(job, layout, hosts, previous) if job.spec.opens_sums else _why_own(job, layout, previous)
        if reason:
            kinds.setdefault(Kind.UPDATE, reason)
    return {kind: kinds[kind] for kind in Kind if kind in kinds}


_BEYOND_TOTALS = {
    Kind.UPDATE: "one party's own model updates or statistics",
    Kind.BRANCHES: "the paths of single rows through the trees",
    Kind.SCORES: "the scores of single rows",
    Kind.EMBEDDINGS: "vectors of single rows",
    Kind.ATTENTION: "sums that often show one row's vector",
    Kind.RAW: "enough to solve for single rows",
}


def in_one_sentence(job: Settings, kinds: Collection[str]) -> str:
    """What a job that discloses these kinds shows, for a privacy officer to quote."""
    if len(job.parties) == 1 and not job.simulates_devices:
        return "The job has one party, so there is no other to which a row could be shown."
    shown = [text for kind, text in _BEYOND_TOTALS.items() if kind in kinds]
    shown += job.spec.lone_rows()
    if shown:
        return f"This job shows other roles more than totals: they see {', and '.join(shown)}."
    learnt = ["names and counts", "totals over many rows, such as the model"]
    learnt += ["which ids and edges they have in common"] if Kind.OVERLAP in kinds else []
    learnt += ["the model's rounded scores for their own rows"] if Kind.RESULTS in kinds else []
    return (
        "No party's single rows are shown to another party or to the coordinator, as long as they follow the protocol "
        f"and do not collude: they learn only {'; '.join(learnt[:-1])}; and {learnt[-1]}."
    )
