"""What all horizontal jobs share: the parties hold different rows, and train one model in rounds."""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedweave.settings import aggregation, dp, extensions, keys, rounds
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys
from fedweave.settings.section import Effect
from fedweave.settings.spec import Spec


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

    def keys(self) -> Keys:
        dropout = keys.DROPOUT if self.job.model.built_in else frozenset()
        return keys.LABELLED_ROWS | keys.ANY_FILE | keys.ROUNDS | keys.NETWORK | dropout | self.network.keys

    def defaults(self) -> dict[str, Any]:
        return rounds.defaults(self.job) | {"privacy.unit": self.unit} | dp.defaults(self.job, self.unit)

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
        yield from extensions.effects(self.job)

    def baseline(self) -> dict[str, Any]:
        """A baseline sends nothing, so it needs no noise."""
        return rounds.baseline(self.job) | aggregation.baseline(self.job) | {"privacy.epsilon": None}

    def own_code_obstacle(self, key: str) -> str | None:
        return None
