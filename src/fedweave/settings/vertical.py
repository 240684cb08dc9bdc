"""Jobs in which the parties hold different columns and edges of the same entities."""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedweave.settings import keys
from fedweave.settings.aggregation import contributions
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Effect, KindName
from fedweave.settings.spec import Files, Spec

VERTICAL = 'setting = "vertical"'


class Aligned(Spec[Settings]):
    """The parties find their common ids first."""

    aligns_rows = True

    def keys(self) -> Keys:
        return keys.LABELLED_ROWS | keys.EPSILON | dotted(data="normalise own_task", privacy="alignment")

    def label_privacy_conflicts(self, remedy: str) -> Iterator[str]:
        privacy = self.job.privacy
        if privacy.unit not in (None, "label") or (privacy.epsilon is None) != (privacy.unit is None):
            yield f'under setting = "{self.setting}", privacy.epsilon goes with privacy.unit = "label"; {remedy}'

    def conflicts(self) -> Iterator[str]:
        job = self.job
        parties = job.all_parties()
        if len({len(party.id) for party in parties}) > 1:
            yield "id: every party must name the same number of id columns, in the same order"
        if len({frozenset(party.normalise) for party in parties}) > 1:
            yield "normalise: ids match only if all parties treat them alike; set it once, under [data]"
        if job.topology == "peers" and job.privacy.alignment == "matcher":
            yield 'privacy.alignment = "matcher" needs a coordinator, and topology = "peers" has none; remove one'


class Vertical(Aligned):
    setting = "vertical"
    announces_split = True

    def keys(self) -> Keys:
        return super().keys() | keys.CONTRIBUTIONS

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if self.job.changes("report.coalitions") and not contributions(self.job):
            yield "report.coalitions: only report.contributions = true reads this key; remove it"

    def effects(self) -> Iterator[Effect]:
        valued = contributions(self.job)
        if valued:
            yield Effect(valued, ("update",))

    def baseline(self) -> dict[str, Any]:
        """A baseline sends nothing, so it needs no noise."""
        return {"privacy.unit": None, "privacy.epsilon": None, "report.contributions": False}


class UnderPaillier(Vertical):
    """Tables, with no third role that computes."""

    tasks = ("classification", "regression")
    regression = ("regression",)
    shows: ClassVar[KindName]
    """What the label holder learns of the other parties' single rows."""

    def files(self) -> Files:
        return Files(("table", "labels"))

    def keys(self) -> Keys:
        return super().keys() | dotted(model="l2", privacy="key_bits")

    def defaults(self) -> dict[str, Any]:
        """Weighted classes would spoil the probabilities."""
        return {"training.class_weight": "none"}

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        yield from self.label_privacy_conflicts("set both or neither")

    def effects(self) -> Iterator[Effect]:
        setting = f'model.name = "{self.job.model.title}"'
        yield Effect(setting, ("overlap", self.shows), needs_everyone=True, joint=True, resumable=False)
        yield Effect(setting, ("update",))
        yield from super().effects()
