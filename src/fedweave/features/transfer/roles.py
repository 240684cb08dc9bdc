"""What the roles of every transfer job do, and how they teach under Paillier, where the coordinator only relays."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.members import Member, VerticalRoles, plan_of
from fedweave.core.vertical.session import STEPS
from fedweave.data.labels import merge_classes
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, LabelSchema, Schema
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.errors import RefusalError
from fedweave.features.transfer import model as ridge
from fedweave.features.transfer.holder import Holder
from fedweave.features.transfer.learner import LAYER_FORMAT, FirstFormatLearner, Learner
from fedweave.features.transfer.messages import CLASSES, TEACHING
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import own_rng, randomised_response
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import Prediction


def holder_and_learner(plan: Plan) -> tuple[str, str]:
    """A lone party is both."""
    learners = [name for name in plan.offers if name not in plan.holders]
    if len(plan.offers) > 1 and not learners:
        raise RefusalError(
            'both parties have the label column, and setting = "transfer" teaches one that has none; '
            'remove the column at the party that is to learn, or use setting = "vertical"'
        )
    learner = (learners or plan.holders)[0]
    if not plan.offers[learner].features:
        raise RefusalError(f"{learner} has no feature column, so its rows cannot be scored; give it some")
    return plan.holders[0], learner


def encoded(job: Settings, features: FeatureSchema, data: PartyData, encoder: ridge.Encoder | None = None) -> Any:
    """A party's encoder, fitted to all its rows unless given, and their codes."""
    x = features.encode(data.columns, "float64")
    model = job.model
    assert model.embedding
    if encoder is None:
        rng = own_rng("transfer features", data.name, job.seed)
        encoder = ridge.Encoder.fitted(x, model.hidden, model.embedding, rng, linear=model.name == "linear")
    return encoder, encoder(x)


def training_classes(labels: LabelSchema, data: PartyData) -> np.ndarray:
    """-1 where a row has none. Validation leaves one row out at a time, so validation rows train too."""
    y = labels.encode(data.labels)[:, 0]
    return np.where((data.rows(TRAIN) | data.rows(VAL)) & (y >= 0), y, -1).astype(int)


def classified(codes: np.ndarray, y: np.ndarray, classes: int, weights: np.ndarray) -> tuple[ridge.Head, np.ndarray]:
    """A head that is fitted in the clear, and every row's probabilities from a fit without its own label."""
    head, left_out = ridge.Head.fitted(codes[y >= 0], y[y >= 0], classes, weights[y >= 0])
    beliefs = head(codes)
    beliefs[y >= 0] = left_out
    return head, beliefs


def _beliefs(
    codes: np.ndarray, y: np.ndarray, shared: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray | None:
    """Of the shared rows, from a classifier that saw none of their labels. None if there can be no such one."""
    apart = y.copy()
    apart[shared] = -1
    if not (apart >= 0).any() or not np.ptp(codes, axis=0).any():
        return None
    return classified(codes, apart, classes, weights)[1][shared]


def teaching_rows(data: PartyData, y: np.ndarray, shared: np.ndarray, *, has_beliefs: bool) -> np.ndarray:
    """A mask of the shared rows. A test row that taught would be scored better than the learner's other rows."""
    return ~data.rows(TEST)[shared] & (has_beliefs | (y[shared] >= 0)) & (data.row_weights()[shared] > 0)


class Knowledge(NamedTuple):
    """The holder's: the classes of all its rows and their shares; then for the shared rows its beliefs, and a mask."""

    y: np.ndarray
    prior: np.ndarray
    beliefs: np.ndarray
    teaching: np.ndarray


class Party(Member):
    def noise_source(self, y: np.ndarray, rows: np.ndarray) -> np.random.Generator:
        """The same rows and labels get the same noise, so a learner cannot average it away over several runs."""
        taught = json.dumps([self.data.content.keys.take(rows).to_pylist(), y[rows].tolist()])
        return own_rng("transfer targets", self.data.name, hashlib.sha256(taught.encode()).hexdigest())

    def knowledge(self, codes: np.ndarray, shared: np.ndarray) -> Knowledge:
        classes = self.config.task.width
        epsilon = self.job.privacy.epsilon
        y = training_classes(self.config.schema.labels, self.data)
        if epsilon:
            account = self.config.resumption.account
            answers = account.once("labels", lambda: {"y": randomised_response(y[y >= 0], classes, epsilon)})
            y[y >= 0] = answers["y"]
        self.state_label_privacy([])
        weights = self.data.row_weights()
        prior = ridge.prior_of(y[y >= 0], classes, weights[y >= 0])
        beliefs = _beliefs(codes, y, shared, classes, weights)
        teaching = teaching_rows(self.data, y, shared, has_beliefs=beliefs is not None)
        return Knowledge(y, prior, np.tile(prior, (len(shared), 1)) if beliefs is None else beliefs, teaching)

    def hold(self, codes: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        classes = self.config.task.width
        y, prior, beliefs, teaching = self.knowledge(codes, shared)
        self.link.send(self.link.peers[0], Kind.OVERLAP, TEACHING, {"rows": np.flatnonzero(teaching)})

        holder = Holder(self.link, self.job, classes)
        rows = shared[teaching]
        choice = holder.teach(y[rows], beliefs[teaching], prior, self.noise_source(y, rows))
        self.config.findings["taught"] = choice.lesson is not None
        self.config.findings["gain_from_solving"] = choice.gain

        scores = np.full((len(y), classes), np.nan)
        named = shared[~teaching]
        scores[named] = holder.answer()[: len(named)]
        self.fit["prediction"] = Prediction(scores)
        return holder.state()

    def learn(self, codes: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        learner = Learner(self.link, self.job, self.config.task.width)
        teaching = self.link.recv(learner.holder, TEACHING)["rows"]
        lesson = learner.learn(codes[shared[teaching]])
        self.fit["prediction"] = Prediction(learner.probabilities(codes, named=np.delete(shared, teaching)))
        self.config.findings["taught"] = lesson is not None
        self.config.findings["components"] = lesson.width if lesson else 0
        self.notes["layer_format"] = LAYER_FORMAT
        return learner.state()

    def _alone(self, codes: np.ndarray) -> dict[str, np.ndarray]:
        y = training_classes(self.config.schema.labels, self.data)
        head = classified(codes, y, self.config.task.width, self.data.row_weights())[0]
        self.fit["prediction"] = Prediction(head(codes))
        return ridge.arrays_of(head)

    def play(self) -> None:
        link = self.link
        holder, learner = holder_and_learner(self.plan)
        ((_, rows),) = self.overlaps()
        encoder, codes = encoded(self.job, self.config.schema.features, self.data)
        if link.name == learner:
            state = ridge.arrays_of(encoder) | (self._alone(codes) if learner == holder else self.learn(codes, rows))
        else:
            state = self.hold(codes, rows)
        if link.name == holder:
            link.send(COORDINATOR, Kind.SEALED, STEPS, {"end": True})
        self.weights = {name: array.copy() for name, array in state.items()}
        self.notes["learns"] = link.name == learner
        self.fit["rounds"] = 1


class TransferRoles(VerticalRoles):
    member = Party

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        layout = super().merge(job, summaries)
        holder_and_learner(plan_of(layout))
        return layout

    def own_terms(self, link: Link, job: Settings, data: PartyData | None) -> tuple[Layout, Schema]:
        layout, schema = super().own_terms(link, job, data)
        holder, learner = holder_and_learner(plan_of(layout))
        if data is None or holder == learner:
            return layout, schema
        if link.name == holder:
            (classes,) = schema.labels.classes or [[]]
            # Their order can show which of two is the rarer, which label DP has to hide.
            classes = merge_classes(classes) if job.privacy.unit and not data.keys.positive else classes
            link.send(learner, Kind.SCHEMA, CLASSES, {"classes": classes})
        else:
            classes = link.recv(holder, CLASSES)["classes"]
        return layout, schema.model_copy(update={"labels": LabelSchema(classes=[classes], counts=[[1] * len(classes)])})

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        """No ids are matched: the holder answers without knowing whose rows it scores."""
        job = config.job
        classes = config.task.width
        stored = dict(model.own)
        if not model.own_notes["learns"]:
            Holder(link, job, classes, stored).answer()
            return Prediction(np.full((len(data.ids), classes), np.nan))
        codes = encoded(job, config.schema.features, data, ridge.part_from(ridge.Encoder, stored))[1]
        if not link.peers:
            return Prediction(ridge.part_from(ridge.Head, stored)(codes))
        if model.own_notes.get("layer_format", 1) == 1:
            return Prediction(
                FirstFormatLearner(link, job, classes).probabilities_from(stored, data.content.keys, codes)
            )
        learner = Learner(link, job, classes)
        learner.load(stored)
        return Prediction(learner.probabilities(codes))
