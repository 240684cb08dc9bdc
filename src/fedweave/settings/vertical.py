"""Jobs in which the parties hold different columns and edges of the same entities."""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedweave.settings import keys, moments, sealed
from fedweave.settings.aggregation import contributions
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.sealable import Sealable
from fedweave.settings.section import Effect, KindName
from fedweave.settings.spec import Files, Spec

VERTICAL = 'setting = "vertical"'
_OF_NODES = ("node-classification", "node-regression")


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
        if job.privacy.unit == "label" and any(party.sample_weight for party in parties):
            yield (
                'data.sample_weight: privacy.unit = "label" randomises the labels and not the weights, which can tell '
                "them; remove one of the two"
            )
        if job.topology == "peers" and job.privacy.alignment == "matcher":
            yield 'privacy.alignment = "matcher" needs a coordinator, and topology = "peers" has none; remove one'


class Vertical(Aligned):
    setting = "vertical"
    announces_split = True

    @property
    def on_nodes(self) -> bool:
        return self.job.task in _OF_NODES

    def keys(self) -> Keys:
        in_time = keys.AS_OF | keys.WINDOW if self.on_nodes else keys.AS_OF
        return super().keys() | in_time | keys.CONTRIBUTIONS | keys.SAMPLE_WEIGHT

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        yield from moments.conflicts(self.job)
        if self.job.changes("report.coalitions") and not contributions(self.job):
            yield "report.coalitions: only report.contributions = true reads this key; remove it"

    def effects(self) -> Iterator[Effect]:
        valued = contributions(self.job)
        if valued:
            yield Effect(valued, ("update",))

    def baseline(self) -> dict[str, Any]:
        """A baseline sends nothing, so it needs no noise."""
        return {"privacy.unit": None, "privacy.epsilon": None, "report.contributions": False}


class InParts(Sealable, Vertical):
    """Each party has a part of the model. It is trained on shares or, where there is no dealer, under Paillier."""

    tasks = ("classification", "regression", *_OF_NODES)
    regression = ("regression", "node-regression")
    preferred = True
    shows: ClassVar[KindName]
    """What the label holder learns of the other parties' single rows under Paillier."""

    @property
    def has_checkpoints(self) -> bool:
        """Without any, a resumed run solves again."""
        return True

    def files(self) -> Files:
        return (
            Files(("nodes", "edges", "labels", "table"), ("features",)) if self.on_nodes else Files(("table", "labels"))
        )

    def keys(self) -> Keys:
        of_graphs = keys.EDGES | dotted(data="derive") if self.on_nodes else frozenset()
        own = dotted(model="l2", privacy="key_bits", training="checkpoint_every" if self.has_checkpoints else "")
        return super().keys() | own | sealed.sealing_keys(self.job) | of_graphs

    def passed_over(self) -> str | None:
        privacy = self.job.privacy
        is_private = (privacy.epsilon or privacy.unit) and self.job.topology != "peers"
        return "the job asks for differential privacy, which no model on shares has" if is_private else None

    def defaults(self) -> dict[str, Any]:
        """Weighted classes would spoil the probabilities."""
        return {"training.class_weight": "none", "privacy.sealed": self.is_sealed}

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from super().conflicts()
        yield from self.label_privacy_conflicts("set both or neither")
        obstacle = self.needs_paillier()
        if any(party.table is not None and party.nodes is not None for party in job.parties.values()):
            yield "parties: a party's rows are its nodes or its table; name one of the two"
        yield from self.sealing_conflicts()
        if self.on_nodes and not self.is_sealed:
            yield (
                f'model.name = "{job.model.title}" reads a graph only on shares, which need an independent '
                f"coordinator; remove {obstacle or 'privacy.sealed'}"
            )

    def effects(self) -> Iterator[Effect]:
        setting = f'model.name = "{self.job.model.title}"'
        kinds: tuple[KindName, ...] = ("overlap", "totals", "results") if self.is_sealed else ("overlap", self.shows)
        setting += " on shares" if self.is_sealed else " under Paillier"
        yield Effect(setting, kinds, needs_everyone=True, joint=True)
        if not self.is_sealed:
            yield Effect(setting, ("update",))
        yield from super().effects()

    def trust(self) -> list[str]:
        job = self.job
        if len(job.parties) == 1:
            return []
        if not self.is_sealed:
            return [
                f"Under {self.needs_paillier() or 'privacy.sealed = false'} the job runs on Paillier's encryption, "
                f"and not on shares. That adds the kinds {self.shows} and update, which tell of single rows and labels."
            ]
        stand_in = " Where one has no part in a label holder's model, the next party takes its place."
        return [sealed.collusion(sealed.computing(job)) + stand_in * (len(job.parties) > 2), sealed.SCORES_TELL]

    def baseline(self) -> dict[str, Any]:
        """Pooled, the columns of a graph have their party's name before their own."""
        monotone = self.job.model.monotone
        pooled = {f"{party}/{name}": sign for party in self.job.parties for name, sign in monotone.items()}
        return super().baseline() | {"privacy.computing": None, "model.monotone": monotone | pooled}
