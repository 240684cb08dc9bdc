"""Ratings: one user to a client, simulated from one file or held by organisations."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from fedweave.comm.disclosure import Kind
from fedweave.core.evaluation import Measured, TestRows
from fedweave.core.feature import Feature, OnItsOwn
from fedweave.core.ledgers import computed
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner, label_strata
from fedweave.core.roles import Roles
from fedweave.data.layout import Layout, Summary
from fedweave.data.leakage import Copies
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.features.rating import clear_uploads, matching, roles, scoring, uploads
from fedweave.features.rating import data as ratings
from fedweave.features.rating.baselines import own_means, simple_baselines
from fedweave.features.rating.items import PRODUCTS, RANKS, STEPS
from fedweave.features.rating.scoring import Rating
from fedweave.features.rating.settings import holders
from fedweave.names import COORDINATOR
from fedweave.privacy.accounting import require_accountant
from fedweave.settings.devices import DEVICES
from fedweave.store.model import StoredModel
from fedweave.store.result import Arm, Traffic
from fedweave.tasks import Task
from fedweave.training.weights import as_tensors


class Ratings(Feature):
    unit = "ratings"

    @property
    def roles(self) -> Roles:
        return roles.RatingRoles()

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        keys = files.keys
        if keys.ratings is None:
            return ratings.without_ratings(files.name, keys)
        if labelled and self.job.privacy.epsilon:
            with problems.gathering():
                require_accountant()
        if labelled and self.job.privacy.pseudo_items:
            with problems.gathering():
                clear_uploads.lasting_secret()
        if "ratings" not in files.tables:
            return None
        return ratings.read_ratings(
            self.job, files.name, keys, files.tables["ratings"], problems, known, labelled=labelled
        )

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        job = self.job
        privacy = self.job.privacy
        for name in (name for name in holders(job) if name not in layout.trainers):
            yield f"{name} has no training ratings; it gets predictions, but teaches the model nothing"
        users, places = np.unique(
            np.concatenate([one.content.users.digests for one in parties.values()]), return_counts=True
        )
        shared = int(np.count_nonzero(places > 1))
        if shared:
            yield f"{shared:,} user ids are at several parties; each party's user is a client of its own"
        if not privacy.secure_aggregation and not privacy.pseudo_items:
            yield "an upload in the clear shows which items were rated; set privacy.pseudo_items, or keep the masks on"
        if privacy.secure_aggregation and not privacy.epsilon and privacy.min_count < 2:
            yield "privacy.min_count: at 1, the sums show which items with one rating were rated by the same user"
        if privacy.epsilon and privacy.delta * len(users) >= 1:
            yield f"privacy.delta: {privacy.delta:g} would allow one of {len(users):,} users to be given away; lower it"
        if privacy.epsilon and not privacy.bounds:
            yield "the epsilon does not cover the ratings' range, mean and deviation; declare privacy.bounds"
        if not any(sizes.val for sizes in layout.sizes.values()) and not privacy.epsilon:
            yield "there are no validation rows, so every round is run and the last one is kept"

    def task(self, schema: Schema) -> Task:
        return Rating(schema.labels, self.job.training)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {"training.learning_rate": 1.0}

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        raise InputError("no role of a rating job has the whole network")

    def traffic(self, run: RunOutcome) -> Mapping[str, Traffic]:
        """Payloads only: the headers, and the keys behind the masks, are left out."""
        if not self.job.simulates_devices:
            return run.traffic
        job = run.ending.config.job
        found = run.ending.config.findings["uploads"]
        network = scoring.network_of(job)
        size = np.dtype(job.training.dtype).itemsize
        matcher = job.privacy.matcher
        users = found["users"]
        items = found["items"]
        rounds = found["rounds"]
        exchanges = found["exchanges"]
        validations = len(run.curves["federated"].validation_loss)
        data = run.parties[DEVICES]
        everyone = len(data.content.users.names)
        validators = len(np.unique(data.content.users.codes[data.rows(VAL)])) if found["validated"] else 0

        def summed(topic: str, length: int, messages: int, *viewers: str) -> list[tuple[Kind, str, str, int, int]]:
            learners = [(Kind.SEALED, COORDINATOR), *((Kind.TOTALS, to) for to in (COORDINATOR, *viewers))]
            return [(kind, to, topic, length * messages, messages) for kind, to in learners]

        sent = [(Kind.SCHEMA, to, roles.NAMES, 4 * 8 * everyone, everyone) for to in (COORDINATOR, DEVICES)]
        sent += summed(roles.MOMENTS, 2 * 48 * (1 + roles.BINS), 0 if job.privacy.bounds else everyone, DEVICES)
        sent += summed(uploads.COUNTS, 8 * items, everyone, DEVICES)
        sent += summed(roles.ERRORS, 5 * 48, validators * validations)
        length = 8 * found["ranking_numbers"]
        steps = STEPS if length else 0
        sent += summed(RANKS, 5 * 48, validators if length else 0)
        sent += summed(PRODUCTS, length, everyone * steps, DEVICES)
        probes = everyone * (steps + 1) if length else 0
        answers = [(Kind.TOTALS, DEVICES, PRODUCTS, length * probes, probes)]
        if job.privacy.secure_aggregation:
            sent += summed(uploads.DENSE, 8 * (items * network.width + network.size), everyone * rounds, DEVICES)
        else:
            length = rounds * (found["rows"] * (8 + size * network.width) + users * size * network.size)
            sent += [
                (*to, uploads.ROWS, length, users * rounds)
                for to in ((Kind.UPDATE, COORDINATOR), (Kind.TOTALS, DEVICES))
            ]
        if job.model.neighbours:
            vectors = size * network.width * users * exchanges, users * exchanges
            tokens = 8 * (found["ratings"] + users), users
            sent += [(Kind.OVERLAP, to, matching.TOKENS, *tokens) for to in (matcher, DEVICES)]
            sent += [(Kind.EMBEDDINGS, to, matching.VECTORS, *vectors) for to in (matcher, DEVICES)]
        orders = everyone * (validations + 1)
        model = size * (2 * (items + 1) * network.width + network.size)
        answers += [
            (Kind.TOTALS, DEVICES, uploads.COUNTS, 8 * (items + 1) * everyone, everyone),
            (Kind.TOTALS, DEVICES, roles.MODEL, model * orders, orders),
        ]
        return {DEVICES: computed(sent), COORDINATOR: computed(answers)}

    def on_its_own(self, run: RunOutcome, arm: Arm) -> dict[str, OnItsOwn] | None:
        """A device that is alone can only take its user's mean."""
        if arm == "alone" and self.job.simulates_devices:
            return {DEVICES: OnItsOwn(None, np.arange(len(run.parties[DEVICES].ids)))}
        return None

    def guess(self, task: Task, data: PartyData) -> np.ndarray:
        scores = super().guess(task, data)
        scores[:, 0] = own_means(data, task.guess()[0])
        return scores

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        return ratings.pooled(list(parties.values()))

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        each = {}
        for name, data in run.parties.items():
            rows = data.rows(TEST)
            each[name] = TestRows(
                data.content.values[rows, None], {arm: run.scores[arm][name][rows] for arm in run.scores}
            )
        together = {arm: np.vstack([rows.scores[arm] for rows in each.values()]) for arm in run.scores}
        return each, TestRows(np.vstack([rows.y for rows in each.values()]), together)

    def measure(self, run: RunOutcome) -> Measured:
        """At a site, the simple baselines have that site's ratings alone."""
        whose = "pooled" if len(run.parties) == len(self.job.parties) else "at this site"
        return replace(super().measure(run), variants=simple_baselines(self.pool(run.parties, {}), whose))

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        return (
            {"split": scoring.known_split(data, as_tensors(model.own)), **task.columns(scores, [])}
            if len(scores)
            else {}
        )

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        """Each user goes whole to one party. A user's column is that of their first row, and their label their mean."""
        table = tables["ratings"]
        users = data.content.users.codes
        first = np.unique(users, return_index=True)[1]
        if not 1 <= (partitioner.parties or 1) <= len(first):
            raise InputError(f"--parties {partitioner.parties}: must be from 1 to the number of users, {len(first):,}")
        strata = label_strata(replace(data, labels=[own_means(data, np.nan)[first]]))
        dealt, names = partitioner.deal(table.take(first), strata)
        counts = dict(zip(names, np.bincount(dealt[users], minlength=len(names)).tolist(), strict=True))
        return Partition(counts, lambda index: {"ratings": table.arrow.filter(dealt[users] == index)})

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        found = {}
        for name, data in parties.items():
            pairs = data.content.pairs
            tested = data.rows(TEST) & np.isin(pairs, pairs[data.rows(TRAIN) | data.rows(VAL)])
            found[name] = Copies(tested, np.zeros_like(tested), np.zeros_like(tested))
        return found

    def describe_column(self, data: PartyData, name: str) -> str | None:
        return {data.keys.user: "user", data.keys.item: "item", "rating": "rating"}.get(name)
