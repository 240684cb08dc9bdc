"""What all horizontal jobs share: the parties hold different rows, and train one model in rounds.

The rules for tasks and protocols from other packages. Reading a job imports none of them.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedweave.settings import aggregation, dp, keys, rounds
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys
from fedweave.settings.messages import when
from fedweave.settings.rounds import single_updates
from fedweave.settings.section import Effect
from fedweave.settings.spec import Spec


def _against_task(job: Settings) -> Iterator[str | None]:
    yield when(job.task not in job.spec.extensible, f"{job.task}, whose files it cannot read")
    yield when(job.cross_edges == "scores", 'privacy.cross_edges = "scores", which has to know what a score means')
    yield when(job.training.metric, "training.metric, since the task names its own")


def _against_protocol(job: Settings) -> Iterator[str | None]:
    reason = "which has its own way to send the updates"
    setting = single_updates(job)
    yield when(setting, f"{setting}, {reason}")
    yield when(job.training.compression != "none", f"training.compression, {reason}")
    yield when(job.privacy.encryption == "paillier", f"privacy.encryption, {reason}")
    yield when(job.topology == "peers", 'topology = "peers", which has no coordinator')
    yield when(not job.privacy.secure_aggregation, f"privacy.secure_aggregation = false, {reason}")


def conflicts(job: Settings) -> Iterator[str]:
    private = when(job.privacy.unit, "differential privacy, whose guarantee would then rest on that code")
    for key, against in (("task", _against_task), ("protocol", _against_protocol)):
        if not getattr(job.extensions, key):
            continue
        of_feature = job.spec.own_code_obstacle(key)
        for other in filter(None, [of_feature] if of_feature else [private, *against(job)]):
            yield f"extensions.{key} cannot go with {other}; remove one of them"
    for key in ("protocol_options", "discloses"):
        if getattr(job.extensions, key) and not job.extensions.protocol:
            yield f"extensions.{key}: only extensions.protocol reads this key; remove it"


def effects(job: Settings) -> Iterator[Effect]:
    own = job.extensions
    if own.task:
        yield Effect(f'extensions.task = "{own.task}"', code=own.task)
    if own.protocol:
        setting = f'extensions.protocol = "{own.protocol}"'
        yield Effect(setting, tuple(own.discloses), needs_everyone=True, resumable=False, code=own.protocol)


class Horizontal(Spec[Settings]):
    setting = "horizontal"
    shares_model = True
    takes_own_model = True

    default_unit: ClassVar[str | None] = None
    """What an epsilon protects if the job names no unit."""
    checked_for_privacy: ClassVar[Keys] = frozenset()
    """Those of the feature's own keys with which a guarantee of differential privacy is known to hold."""

    def units(self) -> tuple[str, ...]:
        """The units of differential privacy that cover this job."""
        return ()

    @property
    def unit(self) -> str | None:
        privacy = self.job.privacy
        return privacy.unit or (self.default_unit if privacy.epsilon else None)

    @property
    def opens_sums(self) -> bool:
        return not self.job.on_shares

    def keys(self) -> Keys:
        of_model = keys.DROPOUT if self.job.model.built_in else keys.FIRST_WEIGHTS
        return keys.LABELLED_ROWS | keys.ROUNDS | keys.NETWORK | of_model | self.network.keys

    def defaults(self) -> dict[str, Any]:
        return rounds.defaults(self.job) | {"privacy.unit": self.unit} | dp.defaults(self.job, self.unit)

    def bounds_obstacle(self) -> str | None:
        if self.job.extensions.task:
            return "the loss of extensions.task takes every label as exact"
        return "where each party has labels of its own, they count as exact" if self.own_labels else None

    def _alike_at_all_parties(self) -> Iterator[str]:
        parties = self.job.all_parties()
        if not self.own_labels:
            if len({len(party.label) for party in parties}) > 1:
                yield "label: every party must name the same number of label columns, in the same order"
            places = {(name, place) for party in parties for place, name in enumerate(party.label)}
            if len(places) > len({name for name, _ in places}):
                yield "label: the parties' label columns are matched by position, so list them in the same order"
        if len({party.positive for party in parties}) > 1:
            yield "positive: every party must name the same class; set it once, under [data]"

    def conflicts(self) -> Iterator[str]:
        yield from self._alike_at_all_parties()
        yield from rounds.conflicts(self.job)
        yield from aggregation.conflicts(self.job)
        yield from dp.conflicts(self.job, self.units(), self.checked_for_privacy)

    def effects(self) -> Iterator[Effect]:
        yield from rounds.effects(self.job)
        yield from aggregation.effects(self.job)
        yield from effects(self.job)

    def baseline(self) -> dict[str, Any]:
        """A baseline sends nothing, so it needs no noise."""
        return rounds.baseline(self.job) | aggregation.baseline(self.job) | {"privacy.epsilon": None}

    def own_code_obstacle(self, key: str) -> str | None:
        return None
