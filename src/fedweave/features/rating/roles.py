"""The roles of a rating job: the holders of ratings, the coordinator as the learning server, and a matcher.

They agree on the scale of the ratings, on the catalogue and on each item's count. Then, in each round, the coordinator
sends the whole model, and every device answers with its gradient.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.core.roles import Roles
from fedweave.crypto.rings import WIDE, Ring64
from fedweave.data.layout import Layout, Summary, merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, LabelSchema, Scaling, Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import InputError, ProtocolError, RangeError, RefusalError
from fedweave.features.rating import matching, scoring
from fedweave.features.rating.clear_uploads import Rows
from fedweave.features.rating.data import SCALE, Ratings
from fedweave.features.rating.guarantees import guarantees, laplace_figures
from fedweave.features.rating.items import ItemCooccurrence, table_of, union
from fedweave.features.rating.model import Devices, Shared, rate
from fedweave.features.rating.scoring import History, Scale
from fedweave.features.rating.server import Server
from fedweave.features.rating.settings import holders, rating_column
from fedweave.features.rating.uploads import COUNTS, Dense, PrivateDense, Terms, Uploads
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.store.checkpoint import LoopState
from fedweave.store.model import StoredModel, version_of
from fedweave.store.snapshots import State
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, curve, run_rounds
from fedweave.training.resuming import SavedLoop, attributes, set_attributes
from fedweave.training.trainer import watched
from fedweave.training.weights import as_arrays, as_tensors

NAMES = "row counts"
MOMENTS = "statistics of the ratings"
ITEMS = "items of all parties"
MODEL = "item table and weights"
ERRORS = "validation totals"
UPLOADS = "uploads so far"
_ITEM_COUNT = "number of items"
_VERSION = "version of the model"
_LARGEST = 50.0
"""No weight of a model of standardised ratings comes near it."""
BINS = 256
"""Of the histogram that gives the lowest and highest rating, over 16 deviations to either side."""
_NO_SCORES = Prediction(np.zeros((0, 4)))


def _items_sum(job: Settings) -> SecureSum:
    return SecureSum(ITEMS, holders(job), Ring64(fraction_bits=0), senders=holders(job))


def _errors_sum(job: Settings, layout: Layout) -> SecureSum | None:
    """An epsilon does not cover exact errors, so under one they are summed only on request."""
    validators = [name for name, sizes in layout.sizes.items() if sizes.val]
    if not validators or (job.privacy.epsilon and not job.privacy.release_validation):
        return None
    return SecureSum(ERRORS, validators, WIDE, shared=False, senders=validators)


def terms_of(config: TrainingConfig, layout: Layout, items: np.ndarray, data: PartyData | None = None) -> Terms:
    job = config.job
    ratings = sum(sizes.train for sizes in layout.sizes.values())
    users = data.content.users.digests if data else None
    return Terms(job, scoring.network_of(job), len(items), holders(job), layout.trainers, ratings, users, items)


def _scale(link: Link, job: Settings, layout: Layout, data: PartyData | None) -> Scale:
    """By secure sums, since a party's own lowest and highest rating may be those of one user. The matcher gets none."""
    if job.privacy.bounds or (data and link.name not in holders(job)):
        low, high = next(iter(job.privacy.bounds.values()), (0.0, 0.0))
        return Scale((low + high) / 2, (high - low) / 4, low, high)
    moments = SecureSum(MOMENTS, layout.trainers, WIDE, senders=holders(job))

    def total(own: np.ndarray) -> np.ndarray:
        if data:
            return moments.total(link, own)
        found = moments.collect(link)
        for name in holders(job):
            link.send(name, moments.kind_for(name), MOMENTS, {"total": found})
        return found

    values = data.content.values[data.rows(TRAIN)] if data else np.zeros(0)
    count = sum(sizes.train for sizes in layout.sizes.values())
    mean = float(total(values.sum(keepdims=True))[0]) / count
    deviation = math.sqrt(total(np.square(values - mean).sum(keepdims=True))[0] / count)
    bins = ((values - mean) / (deviation or 1.0) * BINS / 32 + BINS / 2).clip(0, BINS - 1).astype(int)
    counts, sums = total(np.append(np.bincount(bins, minlength=BINS), np.bincount(bins, values, BINS))).reshape(2, -1)
    ends = sums[counts > 0.5] / counts[counts > 0.5]
    return Scale(mean, deviation, float(ends[0]), float(ends[-1]))


def _saved_rounds(link: Link, config: TrainingConfig, uploads: Uploads) -> SavedLoop:
    """A lost round with noise stays spent, so then every round is saved."""
    training = config.training
    every = 1 if uploads.spends else training.checkpoint_every
    return config.resumption.loop(link.name, "rating", [*uploads.terms.holders, COORDINATOR], every, training.rounds)


class Holder:
    """A party's devices during training."""

    def __init__(self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData) -> None:
        self.link = link
        self.config = config
        self.data = data
        job = config.job
        file: Ratings = data.content
        _items_sum(job).contribute(link, table_of(file.items.digests, layout.facts[_ITEM_COUNT]))
        self.catalogue = link.recv(COORDINATOR, ITEMS)["items"]
        history = History.of(data, data.split)
        terms = terms_of(config, layout, self.catalogue, data)
        self.devices: Devices = history.devices(config, self.catalogue, history.trains)
        self.uploads = uploads_for(terms)
        self._errors = _errors_sum(job, layout)
        self._account = config.resumption.account
        terms.sum_of(COUNTS).contribute(link, self._own_counts())
        counts = link.recv(COORDINATOR, COUNTS)["counts"]
        self.uploads.prepare(self.devices.raters, counts[:-1])
        self._fixed = {"items": scoring.as_tensor(self.catalogue), "counts": torch.tensor(counts, dtype=config.dtype)}
        self.expansion = None
        if job.model.neighbours:
            self.expansion = matching.Expansion(link, job, self.catalogue, self.devices, self._account)
        self.validates = bool(self._errors and link.name in self._errors.contributors)
        held = data.rows(VAL)
        self._held = (
            file.users.codes[held],
            scoring.table_rows(file.items.by_row[held], self.catalogue),
            file.values[held],
        )
        self.cooccurrence = ItemCooccurrence(terms, counts, self._errors)
        self._saved = _saved_rounds(link, config, self.uploads)
        self.rounds = self._account.steps(UPLOADS) if self.uploads.spends else self._saved.first_round
        """The uploads so far. Under noise, those that a stop has lost count too."""
        together = self.cooccurrence.learn(link, self.devices.rated(len(counts)), *self._held[:2])
        self._fixed["habits"] = torch.tensor(together, dtype=config.dtype)

    def _own_counts(self) -> np.ndarray:
        """Noisy ones are released once, however often the run is resumed."""
        counts = self.uploads.count(self.devices.raters)
        if self.config.privacy.epsilon:
            return self._account.once("counts", lambda: {"counts": counts})["counts"]
        return counts

    def _state(self) -> State:
        return attributes(self.expansion, ("exchanges", "neighbours")) if self.expansion else {}

    def _go_on(self) -> None:
        state = self._saved.restored()
        if state and self.expansion and state["exchanges"]:
            self.expansion.exchanges = state["exchanges"]
            self.expansion.meet(state["neighbours"])
        if self.config.resumption.resumed and self.uploads.spends:
            self.link.send(COORDINATOR, Kind.SCHEMA, UPLOADS, {"count": self.rounds})

    def _upload(self) -> None:
        if self.uploads.spends:
            if self.rounds >= self.config.training.rounds:
                raise ProtocolError("another upload would overspend the privacy budget, so it is not sent")
            self._account.count(UPLOADS)
        self.uploads.send(self.link)
        self.rounds += 1

    def _tally(self, shared: Shared, vectors: Tensor, squared_error: float) -> np.ndarray:
        users, rows, ratings = self._held
        predicted = rate(self.devices.heads(vectors)[users], shared.items.rows[rows])
        errors = Scale.of(self.config).restored(predicted) - ratings
        return np.array([len(errors), errors @ errors, np.abs(errors).sum(), self.devices.degrees.sum(), squared_error])

    def _answer(self, order: Mapping[str, Any], shared: Shared) -> None:
        if self.expansion and order["expand"]:
            self.expansion.exchange(self.devices.vectors(shared))
        vectors = shared.weights.new_zeros(self.devices.count, shared.network.width)
        squared_error = 0.0
        for number, batch in enumerate(self.devices.raters):
            gradients = shared.network.gradients(shared.weights, shared.items, batch.graphs)
            vectors[batch.users] = gradients.users
            squared_error += gradients.squared_error
            if order["train"]:
                self.uploads.add(number, batch, gradients)
        if self._errors and self.validates:
            for batch in self.devices.batches[: len(self.devices.batches) - len(self.devices.raters)]:
                vectors[batch.users] = shared.network.users(shared.weights, shared.items, batch.graphs)
            self._errors.contribute(self.link, self._tally(shared, vectors, squared_error))
        if order["train"]:
            self._upload()

    def train(self) -> tuple[dict[str, Tensor], int]:
        """The best weights, and their round."""
        self._go_on()
        while True:
            order = self.link.recv(COORDINATOR, MODEL)
            weights = {key: torch.tensor(order[key]) for key in scoring.TRAINED}
            with watched(self.link.name, self.rounds):
                # The weights are public, so this stop tells nothing of the party's data.
                if not all(one.abs().max() < _LARGEST for one in weights.values()):
                    raise RangeError(f"a weight is beyond ±{_LARGEST:g}")
                if order["final"]:
                    return weights | self._fixed, order["round"]
                self._saved.save_if_due(order["round"], self._state)
                self._answer(order, scoring.shared_of(self.config.job, weights | self._fixed))


def _findings(holder: Holder) -> dict[str, Any]:
    uploads = holder.uploads
    devices = holder.devices
    job = holder.config.job
    users = int(np.count_nonzero(devices.degrees))
    exchanges = holder.expansion.exchanges if holder.expansion else 0
    found: dict[str, Any] = {"users": users, "items": uploads.terms.items, "ratings": int(devices.degrees.sum())}
    found |= {"rounds": holder.rounds, "exchanges": exchanges, "validated": holder.validates}
    found["ranking_numbers"] = len(holder.cooccurrence.common) * holder.cooccurrence.width
    if isinstance(uploads, Rows):
        found["rows"] = sum(int(uploads.sent(slots).sum()) for slots in uploads.slots)
        found["real_rows"] = sum(int(slots.real.sum()) for slots in uploads.slots)
        found |= laplace_figures(uploads, holder.rounds) if job.privacy.laplace else {}
    stated = guarantees(
        job, uploads, rounds=holder.rounds, exchanges=exchanges, users=users, validated=holder.validates
    )
    return {"uploads": found, "dp": list(stated) if users else []}


class _Rounds(Algorithm):
    """The coordinator's side. One order asks the devices for their errors and for their gradients."""

    def __init__(self, link: Link, config: TrainingConfig, layout: Layout, server: Server, uploads: Uploads) -> None:
        self.link = link
        self.config = config
        self.server = server
        self.uploads = uploads
        self.errors = _errors_sum(config.job, layout)
        self.best = self._model()
        self._train_loss: float | None = None
        self._last_round = config.training.rounds

    def _model(self) -> dict[str, np.ndarray]:
        arrays = {"rows": self.server.rows, "variances": self.server.variances, "weights": self.server.weights}
        return {key: array.clip(-1e30, 1e30).astype(self.config.training.dtype) for key, array in arrays.items()}

    def _order(self, model: Mapping[str, np.ndarray], **fields: Any) -> None:
        for name in self.uploads.terms.holders:
            self.link.send(name, kind_of_sum(self.uploads.terms.trainers, name), MODEL, {**model, **fields})

    def _measure(self, errors: SecureSum) -> Validation:
        count, squares, distances, ratings, misfit = map(float, errors.collect(self.link))
        self._train_loss = misfit / ratings if ratings else None
        metric = distances / count if self.config.task.metric == "mae" else math.sqrt(squares / count)
        return Validation(metric, squares / count / Scale.of(self.config).deviation ** 2)

    def validate(self, number: int) -> Validation | None:
        training = self.config.training
        every = training.expand_every or max(1, training.rounds // 3)
        trains = number < self._last_round
        expands = number % every == 0 and 0 < number <= training.rounds - every
        self._order(self._model(), final=False, round=number, train=trains, expand=expands)
        validation = self._measure(self.errors) if self.errors else None
        if trains:
            self._gradients = self.uploads.collect(self.link, self.server.noise)
        return validation

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        if best:
            self.best = self._model()
        if not stop:
            self.server.step(self._gradients)
        return self._train_loss

    def _drop_lost_rounds(self, done: int) -> None:
        """They were paid for, so the run ends that much earlier."""
        uploads = max(self.link.recv(name, UPLOADS)["count"] for name in self.uploads.terms.holders)
        self._last_round -= uploads - done
        if self._last_round < 1:
            raise RefusalError("--resume: the stop lost all the rounds that the noise is sized for; start afresh")

    def run(self, callbacks: Callbacks) -> LoopState:
        saved = _saved_rounds(self.link, self.config, self.uploads)
        restored = saved.restored()
        if restored:
            set_attributes(self.server, restored["server"])
            self.best = restored["best"]
        if self.config.resumption.resumed and self.uploads.spends:
            self._drop_lost_rounds(saved.first_round)

        def save(state: LoopState) -> None:
            server = attributes(self.server, Server.KEEPS)
            saved.save_if_due(state.round, lambda: {"loop": state, "server": server, "best": self.best})

        # An error chooses the round, whichever metric heads the report. The first item table is random.
        usual = EarlyStopping.of(self.config, has_validation=bool(self.errors))
        stopping = replace(usual, sign=-1, first_candidate=1, max_rounds=self._last_round)
        state = run_rounds(self, stopping, callbacks.progress, state=restored["loop"] if restored else None, save=save)
        self._order(self.best, final=True, round=state.best_round)
        return state


class RatingRoles(Roles):
    def summarise(self, job: Settings, data: PartyData) -> Summary:
        facts = {_ITEM_COUNT: len(data.content.items.names)}
        return summarise(data, job.privacy.min_count).model_copy(update={"facts": facts})

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        if job.model.neighbours and len(holders(job)) > 1 and not matching.has_matcher(job):
            raise InputError(
                "model.neighbours: needs a matcher apart from the coordinator and the holders of ratings; add "
                f"[parties.{job.privacy.matcher}] with no file, or name such a party as privacy.matcher"
            )
        plain = {name: summary.model_copy(update={"facts": {}}) for name, summary in summaries.items()}
        layout = merge(plain, [rating_column(job.party(holders(job)[0]))], None)
        # A baseline's summary brings the scale that the federation agreed on.
        facts = next(iter(summaries.values())).facts | {
            _ITEM_COUNT: sum(one.facts[_ITEM_COUNT] for one in summaries.values())
        }
        return layout.model_copy(update={"facts": facts})

    def own_terms(self, link: Link, job: Settings, data: PartyData | None) -> tuple[Layout, Schema]:
        if matching.has_matcher(job) and job.privacy.matcher in link.hosts:
            raise RefusalError("the coordinator sits at the matcher, and FedGNN needs the two to be independent")
        if data:
            summary = self.summarise(job, data).model_dump()
            link.send(COORDINATOR, Kind.SCHEMA, NAMES, summary, onward=[(Kind.SCHEMA, peer) for peer in link.peers])
            layout = Layout.model_validate(link.recv(COORDINATOR, NAMES))
        else:
            layout = self.merge(job, {name: Summary.model_validate(link.recv(name, NAMES)) for name in link.parties})
            for name in link.parties:
                link.send(name, Kind.SCHEMA, NAMES, layout.model_dump())
        scale = _scale(link, job, layout, data)
        layout = layout.model_copy(update={"facts": layout.facts | {SCALE: [scale.low, scale.high]}})
        labels = LabelSchema(scalings=[Scaling(mean=scale.mean, deviation=scale.deviation)])
        features = FeatureSchema(numbers={}, categories={}, sparse={}, listed={})
        return layout, Schema(features=features, labels=labels, facts=layout.facts, times={}, bounded=True)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        if link.name not in holders(config.job):
            matching.match(link, config.job)
            return PartyFit(weights={}, rounds=0, prediction=_NO_SCORES, own_notes=link.recv(COORDINATOR, _VERSION))
        holder = Holder(link, config, layout, data)
        weights, rounds = holder.train()
        if holder.expansion:
            holder.expansion.close()
        config.findings.update(_findings(holder))
        own = scoring.memory(data, holder.expansion.neighbours if holder.expansion else None)
        offered = {"items": scoring.on_offer(data, data.split).to_pylist()}
        prediction = scoring.score(config, data, weights, own, [])
        return PartyFit(
            weights=as_arrays(weights), rounds=rounds, prediction=prediction, own=as_arrays(own), own_notes=offered
        )

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        job = config.job
        training = config.training
        assert training.learning_rate is not None
        items = union(_items_sum(job).collect(link))
        for name in holders(job):
            link.send(name, _items_sum(job).kind_for(name), ITEMS, {"items": items})
        terms = terms_of(config, layout, items)
        uploads = uploads_for(terms)
        counts = uploads.counted(terms.sum_of(COUNTS).collect(link))
        seed = config.seed_for(0)
        withheld = uploads.withheld(counts)
        server = Server(
            terms.network, counts, withheld, training.rounds, training.learning_rate, seed, noisy=uploads.noisy
        )
        for name in holders(job):
            link.send(name, terms.sum_of(COUNTS).kind_for(name), COUNTS, {"counts": server.counts})
        together = ItemCooccurrence(terms, server.counts, _errors_sum(job, layout)).coordinate(link, config.seed_for(1))
        rounds = _Rounds(link, config, layout, server, uploads)
        state = rounds.run(callbacks)
        weights = {key: torch.tensor(array) for key, array in rounds.best.items()}
        weights |= {"items": scoring.as_tensor(items), "counts": torch.tensor(server.counts, dtype=config.dtype)}
        weights["habits"] = torch.tensor(together, dtype=config.dtype)
        stored = as_arrays(weights)
        if matching.has_matcher(job):
            link.send(job.privacy.matcher, Kind.SEALED, _VERSION, {"version": version_of(stored)})
        return CoordinatorFit(weights=stored, rounds=state.best_round, curves={"federated": curve(state)})

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        if not len(data.ids):
            return _NO_SCORES
        if not model.weights:
            raise InputError("the matcher holds no model; name the run folder, or that of a party with ratings")
        return scoring.score(
            config, data, as_tensors(model.weights), as_tensors(model.own), model.own_notes.get("items", [])
        )


def uploads_for(terms: Terms) -> Uploads:
    if not terms.job.privacy.secure_aggregation:
        return Rows(terms)
    return PrivateDense(terms) if terms.job.privacy.epsilon else Dense(terms)
