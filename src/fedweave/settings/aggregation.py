"""The rules for three ways to combine updates: under Paillier, valued party by party, and mixed along a graph."""

from collections.abc import Iterator
from typing import Any

from fedweave.settings import rounds
from fedweave.settings.base import Settings
from fedweave.settings.messages import apart, when
from fedweave.settings.section import Effect

ONE_MODEL = "it needs one model at all parties"

Obstacles = Iterator[tuple[str | None, str]]
"""Settings, each None if it is not in use, with why each is in the way."""


def paillier(job: Settings) -> str | None:
    """The setting as a user writes it, if it is in use. So too the next two."""
    return when(job.privacy.encryption == "paillier", 'privacy.encryption = "paillier"')


def contributions(job: Settings) -> str | None:
    return when(job.report.contributions, "report.contributions = true")


def sfl(job: Settings) -> str | None:
    return when(job.training.strategy == "sfl", 'training.strategy = "sfl"')


def _against_paillier(job: Settings) -> Obstacles:
    """Settings that leave parties out are refused with the rounds."""
    compression = rounds.in_use(job).get("training.compression")
    yield rounds.single_updates(job), "the coordinator would have to read each party's own update"
    yield compression, "the coordinator would have to know the sizes of the updates' values"
    yield rounds.among_peers(job), "peers hold the key, so they could read each other's updates"
    yield (
        when(not job.privacy.secure_aggregation, "privacy.secure_aggregation = false"),
        "that would send totals in clear",
    )
    yield job.joint, "its further models and sums are not known to stay hidden from the coordinator"


def _against_contributions(job: Settings) -> Obstacles:
    strategy = job.training.strategy_name
    yield (
        when(strategy in ("gossip", "fedbuff"), f'training.strategy = "{strategy}"'),
        "it has no common round to value",
    )
    yield job.joint, "a party's update then draws on the others' data too"
    yield rounds.among_peers(job), "every peer would have to send every model to all"


def _against_sfl(job: Settings) -> Obstacles:
    used = rounds.in_use(job)
    for key in ("aggregation", "compression", "server_learning_rate"):
        yield used.get(f"training.{key}"), "the coordinator mixes whole models, each as it came"
    yield rounds.among_peers(job), 'every peer would get every model; "gossip" spares that'
    yield job.joint, ONE_MODEL
    yield contributions(job), ONE_MODEL
    yield when(job.privacy.unit, "privacy.unit"), "its noise is sized for a sum, and here each model is seen singly"


def conflicts(job: Settings) -> Iterator[str]:
    ways = (
        (sfl(job), _against_sfl, "training.hops", 'training.strategy = "sfl"'),
        (paillier(job), _against_paillier, "privacy.key_bits", 'privacy.encryption = "paillier"'),
        (contributions(job), _against_contributions, "report.coalitions", "report.contributions = true"),
    )
    for setting, against, path, reader in ways:
        if setting:
            for other, why in against(job):
                yield from apart(setting, other, why)
        elif job.changes(path):
            yield f"{path}: only {reader} reads this key; remove it"


def effects(job: Settings) -> Iterator[Effect]:
    mixed = sfl(job)
    if mixed:
        yield Effect(mixed, needs_everyone=True)
    encrypted = paillier(job)
    if encrypted:
        yield Effect(encrypted, needs_everyone=True, hides_model=True)
    valued = contributions(job)
    if valued:
        yield Effect(valued, ("update",), needs_everyone=True)


def baseline(job: Settings) -> dict[str, Any]:
    """One party has nothing to hide from itself, and nobody to mix with or to share the gain with."""
    keys = {"privacy.encryption": "masks", "report.contributions": False}
    return keys | ({"training.strategy": "fedavg", "training.proximal": None} if sfl(job) else {})
