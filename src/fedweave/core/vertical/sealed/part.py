"""One role's part in one label holder's sealed model. The dealer plays it too, with nothing of its own."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from fedweave import mpc as shares
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.sealed.own import Own
from fedweave.core.vertical.session import Labels
from fedweave.data.layout import Sizes
from fedweave.data.masses import Mass, Weighing
from fedweave.data.schema import FeatureSchema, LabelSchema, Scaling, Schema
from fedweave.errors import InputError, RefusalError
from fedweave.mpc import Shared, decode
from fedweave.mpc.functions import FRACTION
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import own_rng
from fedweave.progress import Progress, quiet
from fedweave.settings.base import Settings
from fedweave.settings.sealed import computing_among
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve
from fedweave.tasks import standard_task
from fedweave.tasks.shapley import Coalition
from fedweave.training.boosting import targets_of
from fedweave.training.config import TrainingConfig
from fedweave.training.loop import curve
from fedweave.training.resuming import Resumption
from fedweave.training.sealed.objective import LOSS, LOSS_BITS, SealedObjective, brier_sum
from fedweave.training.sealed.results import only_asked, open_results, rounding_bits
from fedweave.training.sealed.sample import Sample, Selector
from fedweave.training.sealed.saving import SavedShares
from fedweave.training.sealed.shared_columns import shared_labels

TERMS = "the numbers of rows and classes, and the model's shape"
_SHAPE = "shape"
_CONTEXT = "has rows that only pass messages"
_MOST_VALUED = 2**13
"""Validation rows on which the parties are valued."""
_NO_FEATURES = FeatureSchema(numbers={}, categories={}, sparse={}, listed={})


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _nameless(labels: LabelSchema, least: int) -> LabelSchema:
    """With the classes' weighted counts and the mean of whole weights to two digits, and numbers standardised."""
    weighing = labels.weighing and Weighing(mean=_two_digits(labels.weighing.mean))
    if labels.classes is None or labels.weighed_counts is None:
        return LabelSchema(scalings=[Scaling(mean=0, deviation=1)] * len(labels.scalings or ()), weighing=weighing)
    classes = [list(map(str, range(len(names)))) for names in labels.classes]
    counts = [[round(_two_digits(max(count, least))) for count in column] for column in labels.weighed_counts]
    return LabelSchema(classes=classes, counts=counts, weighing=weighing)


def _no_network(width: int) -> NoReturn:
    raise InputError("no role of a sealed job has a network")


class SealedPart(ABC):
    """It serves as a `ModelPart`. All its roles call `train` or `load`, and at last `outputs`.

    Args:
        members: the holder first.
        config: a member's own, with the holder's labels.
    """

    def __init__(
        self,
        link: Link,
        job: Settings,
        members: Sequence[str],
        *,
        on_graph: bool,
        own: Own | None = None,
        config: TrainingConfig | None = None,
        progress: Progress = quiet,
    ) -> None:
        self.link = link
        self.job = job
        self.holder = members[0]
        self.on_graph = on_graph
        self.own = own
        self.progress = progress
        self.shape: dict[str, Any] = {}
        """What all roles know of the trained model."""
        self.kept: dict[str, np.ndarray] = {}
        """What this role alone has of it."""
        self.members = [party for party in link.parties if party in members]
        self.config = config
        self.resumption = config.resumption if config else Resumption()
        self._terms: dict[str, Any] | None = None
        self._opened: list[np.ndarray | None] = []

    @abstractmethod
    def fit(self, config: TrainingConfig, sizes: Sizes) -> LoopState:
        """Fill `shape` and `kept`. The configuration is the same at every role."""

    @abstractmethod
    def margins(self, own: Own | None) -> Shared:
        """`[outputs, rows]`, less the base."""

    def explanation(self) -> Mapping[str, list[dict[str, Any]]]:
        return {}

    def _own_terms(self) -> dict[str, Any]:
        assert self.own
        computing = self.shape.get("computing") or computing_among(self.members, self.job.privacy.computing)
        if len(computing) < 2 <= len(self.members):
            raise RefusalError(
                f"privacy.computing: name two or more of {', '.join(self.members)}, which make one model"
            )
        terms = {"rows": self.own.count, "parties": self.members, "computing": computing, _SHAPE: self.shape}
        return terms | {_CONTEXT: True} if self.own.context else terms

    def meet(self, **more: Any) -> dict[str, Any]:
        """The holder tells every role what is to be done, and all take new keys. Only the first call does so."""
        if self._terms is None:
            link = self.link
            if link.name == self.holder:
                self._terms = self._own_terms() | more
                for role in (*self.members, COORDINATOR) if self.members[1:] else ():
                    if role != link.name:
                        link.send(role, Kind.TOTALS, TERMS, {"terms": self._terms})
            else:
                self._terms = link.recv(self.holder, TERMS)["terms"]
            assert self._terms is not None
            self.count: int = self._terms["rows"]
            self.shape = self._terms[_SHAPE]
            self.mpc = shares.join(link, self._terms["computing"], self._terms["parties"], repeats=True)
        return self._terms

    def _public_config(self, labels: LabelSchema) -> TrainingConfig:
        job = self.job.changed({"training.metric": None})
        task = standard_task(labels, job.training, regression=not labels.classes)
        return TrainingConfig(job, Schema(features=_NO_FEATURES, labels=labels), task, _no_network)

    def saved_shares(self) -> SavedShares:
        return SavedShares(self.mpc, self.resumption, self.holder, self.job.training.checkpoint_every)

    def draw(self, sample: Sample) -> tuple[Selector, np.ndarray | None, np.ndarray | None]:
        """What picks the holder's secret sample out of all rows; and at the holder, its labels and weights."""
        rows = None
        weights = None
        labels = self.labels
        if labels:
            train, val = (np.isin(np.arange(self.count), part) for part in (labels.train, labels.val))
            strata = np.nan_to_num(labels.y[:, 0], nan=-1) * SealedObjective.of(self.public).has_classes
            given = np.ones(self.count) if labels.weights is None else labels.weights
            rows, weights = sample.draw(self.holder, self.job.seed, train & (sample.train_rows > 0), val, strata, given)
        return sample.selector(self.mpc, {self.holder: self.count}, rows), labels.y[rows] if labels else None, weights

    def train(self, labels: Labels | None) -> Curve | None:
        own = {}
        self.labels = labels
        if labels and self.config:
            nameless = _nameless(self.config.schema.labels, self.job.privacy.min_count)
            own = {"labels": nameless.model_dump(mode="json"), "train": len(labels.train), "val": len(labels.val)}
            self.labels = replace(labels, y=targets_of(self.config, labels.y)[: self.config.task.label_count].T)
        terms = self.meet(**own)
        self.public = self._public_config(LabelSchema.model_validate(terms["labels"]))
        # The holder has all the weights, and so needs no bound on those of others.
        mass = Mass(train=0, val=0) if self.public.schema.labels.weighing else None
        self._sizes = Sizes(nodes=self.count, train=terms["train"], val=terms["val"], mass=mass)
        state = self.fit(self.public, self._sizes)
        objective = SealedObjective.of(self.public)
        bits = self.rounding_bits(state) if self.members[1:] else FRACTION - 1
        self.shape |= {"computing": terms["computing"], "base": objective.base.tolist(), "rounding bits": bits}
        return curve(state, by_loss=True) if labels else None

    def rounding_bits(self, state: LoopState) -> int:
        return rounding_bits(SealedObjective.of(self.public), state)

    def _with_base(self, own: Own | None) -> Shared:
        return self.margins(own) + shares.encode(self.shape["base"], FRACTION)[:, None]

    def losses(self, players: Sequence[str], coalitions: Sequence[Coalition]) -> list[float]:
        """On the validation rows, when the other players are absent. They are opened to the holder alone."""
        mpc = self.mpc
        held_out = {self.holder: self._sizes.model_copy(update={"train": 0})}
        sample = Sample.of(held_out, 0, _MOST_VALUED, self.job.privacy.min_count)
        if not sample.val_rows:
            raise RefusalError("report.contributions: there are too few validation rows; raise training.validation")
        select, y, weights = self.draw(sample)
        labels = shared_labels(mpc, self.public, sample, y, weights)
        order = own_rng("absence", mpc.name, self.job.seed).permutation(self.count) if self.own else np.zeros(0, int)
        found = []
        for done, coalition in enumerate(coalitions):
            self.progress("valuing the parties", done, len(coalitions))
            is_present = mpc.name in (players[player] for player in coalition)
            margins = select(self._with_base(self.own.absent(order) if self.own and not is_present else self.own))
            errors = SealedObjective.of(self.public).errors(mpc, margins, labels.targets, 48)
            (weighted,) = mpc.mask(mpc.rescale(mpc.product(errors, labels.weights), FRACTION))
            summed = mpc.rescale(brier_sum(mpc, errors, weighted), 2 * FRACTION - LOSS_BITS, exact=True)
            opened = mpc.open(summed, [self.holder], Kind.TOTALS, LOSS)
            found.append(math.nan if opened is None else float(decode(opened, LOSS_BITS)[0]) / sample.val_rows)
        return found

    def results(self) -> np.ndarray | None:
        """The holder's `[outputs, rows]`. They are opened once, however often this is called."""
        if not self._opened:
            terms = self.meet()
            self.progress("scoring on shares", 0, 1)
            rows = {self.holder: self.count}
            margins = self._with_base(self.own)
            if terms.get(_CONTEXT):
                margins = only_asked(self.mpc, margins, rows, self.own.asked if self.own else None)
            self._opened = [open_results(self.mpc, margins, rows, self.shape["rounding bits"])]
        return self._opened[0]

    def calibrated(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def outputs(self) -> np.ndarray | None:
        margins = self.results()
        self.mpc.close()
        return None if margins is None or self.config is None else self.config.outputs_of(self.calibrated(margins))

    def keep_share(self, name: str, values: Shared) -> None:
        self.kept[name] = values.parts[0].view(np.int64)

    def kept_share(self, name: str, *shape: int) -> Shared:
        return self.mpc.held(self.kept[name] if self.mpc.holds else None, shape)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.kept | {_SHAPE: np.frombuffer(json.dumps(self.shape).encode(), np.uint8)}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.shape = json.loads(arrays[_SHAPE].tobytes())
        self.kept = dict(arrays)
