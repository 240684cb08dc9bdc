"""Forecasting. A party's rows are its sensors, and its scores are all its forecasts, flattened."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn

from fedweave.core.evaluation import Measured, TestRows
from fedweave.core.feature import Feature, OnItsOwn
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.roles import Roles
from fedweave.data import cells
from fedweave.data.edges import read_ends
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pooling import Holders, match_in_clear, pooled_adjacency
from fedweave.data.schema import Schema
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.features.forecasting import evaluation
from fedweave.features.forecasting.data import AS_GAP, SPAN, Span, read_series, sensors_of, side_by_side
from fedweave.features.forecasting.evaluation import Forecasting as ForecastingTask
from fedweave.features.forecasting.groups import links_in
from fedweave.features.forecasting.ledger import computed_traffic
from fedweave.features.forecasting.model import Forecaster
from fedweave.features.forecasting.roles import APART, ForecastRoles, wild_readings
from fedweave.features.forecasting.settings import ON_SUMS, reads_states, reads_sums, time_column
from fedweave.features.forecasting.windows import INPUTS, extra_count, neighbour_count
from fedweave.store.model import StoredModel
from fedweave.store.result import Arm, Counts, Traffic
from fedweave.tasks import Task

NO_GRAPH = "FedAvg with no graph"


def _some(ids: pa.Array, chosen: np.ndarray) -> str:
    first = cells.show_id(ids, int(chosen.argmax()))
    more = int(chosen.sum()) - 1
    return f"the sensor {first}" + (f" and {more:,} more" if more else "")


class Forecasting(Feature):
    unit = "sensors"

    @property
    def roles(self) -> Roles:
        return ForecastRoles()

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        with problems.gathering():
            return read_series(self.job, files, problems, known) if "series" in files.tables else None
        return None

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        job = self.job
        for data in parties.values():
            silent = data.content.count(TRAIN) == 0
            if silent.any():
                yield f"{data.source}: the training steps have no reading from {_some(data.ids, silent)}"
            missing = int(np.isnan(data.content.readings).all(axis=1).sum())
            if missing:
                yield f"{data.source}: {missing:,} steps have no reading at all, and are taken for gaps"
        if not any(sizes.val for sizes in layout.sizes.values()):
            yield "there are no validation readings, so every round is run and the last one is kept"
        if not reads_states(job):
            return
        if job.topology == "peers":
            yield from self._without_neighbours(parties)
        receivers = "its neighbours" if job.topology == "peers" else "the coordinator and its neighbours"
        yield (
            f"a sensor's states reach {receivers}, who can solve them for its readings; "
            + ("a coordinator with " if job.topology == "peers" else "")
            + f'model.name = "{ON_SUMS}" sends only sums'
        )

    def advice_at_prediction(self, data: PartyData, model: StoredModel) -> Iterator[str]:
        effect = AS_GAP if model.schema.bounded else ", and this model takes it as it is; correct it"
        return data.content.name_wild(wild_readings(data, model), data.ids, effect)

    def _without_neighbours(self, parties: Mapping[str, PartyData]) -> Iterator[str]:
        if self.job.simulates_devices:
            (data,) = parties.values()
            lonely = links_in(data.edges.adjacency).sum(axis=1) == 0
            if lonely.any():
                yield f"no edge reaches {_some(data.ids, lonely)}; a client without neighbours trains alone"
            return
        matches = match_in_clear(parties, list(parties))
        linked = {end for name in parties for peer, held in matches[name].items() if held.any() for end in (name, peer)}
        yield from (
            f"no edge joins {name} to another party, so it trains alone" for name in parties if name not in linked
        )

    def counts(self, data: PartyData) -> Counts:
        train = int(data.content.count(TRAIN).sum())
        val = int(data.content.count(VAL).sum())
        test = int(data.content.count(TEST).sum())
        return super().counts(data).model_copy(update={"train": train, "val": val, "test": test})

    def task(self, schema: Schema) -> Task:
        return ForecastingTask(self.job.training.metric)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        """A round takes about a tenth of the training steps, and 128 at most."""
        windows = Span.model_validate(schema.facts[SPAN]).val_from - self.job.model.history
        return {
            "training.strategy": "gossip" if self.job.topology == "peers" else "fedavg",
            "training.batch_size": 32,
            "training.local_steps": int(np.clip(round(windows / 320), 1, 4)),
            "training.learning_rate": 0.03 if self.job.model.name == ON_SUMS else 0.01,
        }

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        model = self.job.model
        together = not schema.facts.get(APART)
        layers = model.layers if reads_states(self.job) and together else 0
        of_neighbours = neighbour_count(model.history) if reads_sums(self.job) and together else 0
        return Forecaster(INPUTS, extra_count(model.horizon) + of_neighbours, model.hidden, model.horizon, layers)

    def traffic(self, run: RunOutcome) -> Mapping[str, Traffic]:
        return computed_traffic(run) if self.job.simulates_devices else run.traffic

    def lesser_jobs(self) -> Mapping[str, Mapping[str, Any]]:
        return {NO_GRAPH: {"model.graph": False, "topology": "coordinator"}} if self.job.model.graph else {}

    def on_its_own(self, run: RunOutcome, arm: Arm) -> dict[str, OnItsOwn] | None:
        if arm != "alone" or not self.job.simulates_devices:
            return None
        ((name, data),) = run.parties.items()
        rows = np.arange(len(run.scores["federated"][name]))
        return {name: OnItsOwn(replace(data, facts={**data.facts, APART: True}), rows)}

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        first = next(iter(parties.values()))
        ids = pa.concat_arrays([data.ids for data in parties.values()])
        none = np.zeros(0, np.int32)
        cross = replace(first.edges.cross, own=none, far=none, outgoing=None, weight=None, far_ids=ids[:0])
        edges = replace(first.edges, adjacency=pooled_adjacency(parties, matches), cross=cross)
        series = side_by_side([data.content for data in parties.values()])
        return replace(sensors_of("pooled", ids, edges), facts=first.facts, content=series)

    def unpool(self, parties: Mapping[str, PartyData], pooled: PartyData, scores: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(data.ids) for data in parties.values()])[:-1]
        parts = np.split(scores.reshape(pooled.content.shape), ends, axis=1)
        return {name: part.reshape(-1, 1) for name, part in zip(parties, parts, strict=True)}

    def guess(self, task: Task, data: PartyData) -> np.ndarray:
        return data.content.repeated(np.nan_to_num(data.content.latest())).reshape(-1, 1)

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        return evaluation.test_blocks(run)

    def measure(self, run: RunOutcome) -> Measured:
        return replace(super().measure(run), details={"forecasts": evaluation.details(run)})

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        return {"split": data.content.splits().ravel(), "prediction": scores[:, 0].astype(self.job.training.dtype)}

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        """Each party gets the columns of its sensors, and the edges that touch them."""
        if partitioner.by not in ("random", "louvain") or partitioner.owner_column:
            raise InputError(f"--by {partitioner.by}: sensors are divided by random or louvain, with no owner column")
        sensors = open_table(pa.table({"sensor": data.ids}), data.source, data.keys)
        adjacency = data.edges.adjacency if "edges" in tables else None
        owner, names = partitioner.deal(sensors, np.zeros(len(data.ids), int), adjacency)
        ends = np.zeros((2, 0), int)
        if "edges" in tables:
            listed = read_ends(tables["edges"], data.keys)[:2]
            ends = np.append(owner, -1)[np.stack([cells.positions(end, data.ids) for end in listed])]
        known = (ends >= 0).all(axis=0)

        def share(party: int) -> dict[str, pa.Table]:
            columns = [time_column(data.keys), *data.ids.filter(owner == party).to_pylist()]
            found = {"series": tables["series"].arrow.select(columns)}
            if "edges" in tables:
                found["edges"] = tables["edges"].arrow.filter(known & (ends == party).any(axis=0))
            return found

        rows = dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True))
        return Partition(rows, share, {"ignore": None}, int(known.sum()), int(np.sum(known & (ends[0] != ends[1]))))

    def describe_column(self, data: PartyData, name: str) -> str | None:
        return "time" if name == time_column(data.keys) else "a sensor's readings"

    def summed_variants(self, run: RunOutcome) -> Iterable[str]:
        return run.ending.fit.variants
