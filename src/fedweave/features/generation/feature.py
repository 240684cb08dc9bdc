"""Graph generation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn

from fedweave.core.evaluation import Measured, TestRows, Verdict, stacked
from fedweave.core.graph_feature import WholeGraphs
from fedweave.core.graph_inputs import step_defaults
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Predictor
from fedweave.core.roles import Roles
from fedweave.data.collection import FORM, MOLECULES, PARTS
from fedweave.data.graphs import from_tables, sketches_of
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TEST, TRAIN
from fedweave.features.generation.model import Generator
from fedweave.features.generation.roles import SAMPLE_FILE, GenerationRoles, alphabet_of, sample_tables
from fedweave.features.generation.task import SAMPLE_METRICS, Likelihood, Population
from fedweave.settings.tables import Party
from fedweave.store.result import Arm
from fedweave.tasks import Task
from fedweave.tasks.base import mean_of_defined
from fedweave.training.fit import PartyFit


def _real(parties: Sequence[PartyData], split: int) -> Population:
    return Population(
        [one for data in parties for one, held in zip(sketches_of(data), data.rows(split), strict=True) if held]
    )


def _samples(fit: PartyFit) -> Population:
    return Population(
        from_tables({name: fit.prediction.tables[SAMPLE_FILE.format(name)] for name in ("graphs", *PARTS)})
    )


def _histograms(populations: dict[str, Population]) -> dict[str, dict[str, list[list[float]]]]:
    """By statistic and population, each value with its share. Clustering coefficients are rounded to tenths."""
    found: dict[str, dict[str, list[list[float]]]] = {}
    for name, population in populations.items():
        for statistic, values in population.statistics.items():
            levels, counts = np.unique(values.round(1), return_counts=True)
            found.setdefault(statistic, {})[name] = np.stack([levels, counts / max(len(values), 1)], axis=1).tolist()
    return found


class Generation(WholeGraphs):
    has_classes = False

    @property
    def max_nodes(self) -> int:
        return self.job.model.max_nodes

    @property
    def roles(self) -> Roles:
        return GenerationRoles()

    def task(self, schema: Schema) -> Task:
        return Likelihood()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return step_defaults(self.job, 32, 0.005) | {"model.dropout": 0.0, "training.metric": None}

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        model = self.job.model
        return Generator(alphabet_of(schema), model.hidden, model.layers, model.dropout or 0.0)

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        each = {}
        for name, data in run.parties.items():
            rows = data.rows(TEST)
            each[name] = TestRows(np.zeros((rows.sum(), 1)), {arm: one[name][rows] for arm, one in run.scores.items()})
        return each, stacked(each.values())

    def measure(self, run: RunOutcome) -> Measured:
        """Adds to the likelihood how each model's samples compare with the graphs on this machine."""
        measured = super().measure(run)
        parties = list(run.parties.values())
        training = _real(parties, TRAIN)
        held_out = _real(parties, TEST)
        molecules = run.ending.model.schema.facts[FORM] == MOLECULES
        fits: dict[Arm, dict[str, PartyFit]] = {"federated": {"": run.ending.fit}, **run.baselines}
        samples = {(arm, name): _samples(fit) for arm, one in fits.items() for name, fit in one.items()}
        shares = {key: population.shares(training, molecules=molecules) for key, population in samples.items()}

        def judged(verdict: Verdict, real: Population, party: str | None = None) -> Verdict:
            test = {}
            for arm, metrics in verdict.test.items():
                keys = [key for key in samples if key[0] == arm and (arm != "alone" or party in (None, key[1]))]
                each = [samples[key].distances(real) | shares[key] for key in keys]
                test[arm] = metrics | {name: mean_of_defined(one[name] for one in each) for name in SAMPLE_METRICS}
            return Verdict(test, verdict.comparison)

        random = held_out.at_random(np.random.default_rng(self.job.seed))
        details = {
            "molecules": molecules,
            "samples": len(samples["federated", ""].sketches),
            "random": random.distances(held_out),
            "training": training.distances(held_out),
            "held_out": held_out.shares(training, molecules=molecules),
            "histograms": _histograms({"samples": samples["federated", ""], "held out": held_out, "random": random}),
        }
        each = {name: judged(one, _real([run.parties[name]], TEST), name) for name, one in measured.parties.items()}
        return Measured(judged(measured.overall, held_out), each, {"generation": details})

    def sample(self, predictor: Predictor, keys: Party, count: int, seed: int) -> dict[str, pa.Table]:
        network = predictor.config.network(0, 0, predictor.model.all_weights)
        return sample_tables(predictor.config, network, keys, count, seed)
