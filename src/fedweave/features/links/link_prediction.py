"""The method of link prediction and of knowledge-graph completion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedweave.core.evaluation import Measured
from fedweave.core.outcome import RunOutcome
from fedweave.core.roles import Roles
from fedweave.data.layout import Layout, Summary
from fedweave.data.network import NODE_TYPES, RELATIONS
from fedweave.data.node_views import part_name
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.features.links.data import PairReader
from fedweave.features.links.feature import PairFeature
from fedweave.features.links.link_rows import CLASSES, read_links
from fedweave.features.links.model import LinkScorer
from fedweave.features.links.pairs import ASKED, EDGE, INSIDE, NON_EDGE, View, pairs_of
from fedweave.features.links.ranking import Candidates, Links, Scorer, popularity
from fedweave.features.links.settings import RANKING
from fedweave.features.links.trainer import PairBench, PairRoles, Scene, counts_width
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.fit import Prediction

POPULARITY = "Ranking by popularity"
FINGERPRINT = 64
_NEGATIVES = 64


def featureless(schema: Schema) -> list[str]:
    """The parts of the kinds of node that have no column."""
    nodes = {name: part for name, part in schema.parts.items() if name.partition(".")[0] == part_name("")}
    return [name for name, part in nodes.items() if not (part.kinds or part.listed)]


@dataclass(frozen=True)
class _Contest:
    """Links whose one end is to be told from other nodes of its kind."""

    rows: Tensor
    sought: int
    shares: Tensor
    pool: np.ndarray
    purpose: tuple[int, ...]


class LinkBench(PairBench):
    """Only training edges pass messages, and never in the view from which they are themselves learned."""

    links = True

    def visible(self) -> tuple[np.ndarray, np.ndarray]:
        data = self.data
        digest = self.pairs.marks.digest
        shown = (self.y[:, 0] == 1) & ((data.split == TRAIN) | (not data.split.any()))
        # At prediction, where the table has no split, the model's memory tells what was held out.
        held = np.isin(self.memory.split, (VAL, TEST)) & (self.pairs.marks.role == EDGE) & (data.split != TRAIN)
        shown &= ~(held if self.pairs.ends.time is not None else np.isin(digest, digest[held & (not data.split.any())]))
        # Self-loops pass messages only for a model that remembers having learned some.
        loops = self.sides[0] == self.sides[1]
        if not np.any(self.memory.classes[loops] == 1):
            shown &= ~loops
        return shown, shown

    def counts(self, view: View, nodes: np.ndarray, position: np.ndarray) -> list[np.ndarray]:
        """A node without features is told from others by the bits of its id's digest, the same at every party."""
        blocks = super().counts(view, nodes, position)
        kind = self.pairs.nodes.kind
        bare = featureless(self.config.schema)
        if bare:
            has_none = np.array([part_name(name) in bare for name in kind.names.to_pylist()])[kind.codes[nodes]]
            bits = np.unpackbits(self.pairs.nodes.digest[nodes].astype("<u8").view(np.uint8)).reshape(-1, FINGERPRINT)
            blocks.append((bits - 0.5) * has_none[:, None])
        return blocks

    def _contests(self, scene: Scene) -> Iterator[_Contest]:
        """As for the non-edges that are measured, rivals are the party's own nodes and a far end stays."""
        pairs = self.pairs
        rows = scene.view.rows
        far_end = pairs.marks.far_end[rows]
        kinds = pairs.nodes.kind
        shares = self.shares[rows] * np.where(far_end == INSIDE, 0.5, 1)
        for origin, holding in pairs.holdings.items():
            for sought, side in enumerate(self.sides[:, rows]):
                open_ = (pairs.marks.origin[rows] == origin) & (far_end != sought)
                for kind in np.unique(kinds.codes[side[open_]]):
                    chosen = np.flatnonzero(open_ & (kinds.codes[side] == kind))
                    pool = np.flatnonzero((holding & (kinds.codes == kind))[scene.nodes])
                    purpose = origin, sought, *kinds.names[kind].as_py().encode()
                    yield _Contest(self.tensor(chosen), sought, self.tensor(shares[chosen]), pool, purpose)

    def scene(self, view: View, *, whole: bool = False) -> Scene:
        scene = super().scene(view, whole=whole)
        learns = not whole and self.data.rows(TRAIN)[view.rows].all()
        return replace(
            scene, extra=(self.tensor(self.relation[view.rows]), list(self._contests(scene)) if learns else [])
        )

    def loss(self, model: Any, scene: Scene, step: int) -> Tensor:
        """Logistic, which makes the scores probabilities, plus a softmax over the rivals, for the top ranks."""
        vectors = model.vectors(scene.encode(model))
        relation, contests = scene.extra
        total = vectors.sum() * 0
        for one in contests:
            true = scene.sides[one.sought, one.rows]
            known = scene.sides[1 - one.sought, one.rows]
            rng = np.random.default_rng([self.config.seed, step, *one.purpose])
            rivals = self.tensor(rng.choice(one.pool, min(_NEGATIVES, len(one.pool)), replace=False))
            query, offset = model.queries(vectors.index_select(0, known), relation[one.rows], one.sought)
            right = (query * vectors.index_select(0, true)).sum(dim=1) + offset
            wrong = torch.addmm(offset[:, None], query, vectors.index_select(0, rivals).T)
            wrong = wrong.masked_fill((rivals == true[:, None]) | (rivals == known[:, None]), -1e4)
            losses = functional.softplus(-right) + functional.softplus(wrong).mean(dim=1)
            losses = losses + functional.softplus(wrong.logsumexp(dim=1) - right)
            total = total + losses @ one.shares
        return total

    def _scorer(self, model: Any, vectors: Tensor, scene: Scene) -> Scorer:
        def score(known: np.ndarray, relation: int, sought: int, rivals: np.ndarray) -> np.ndarray:
            ends = self.tensor(scene.position[known])
            relations = self.tensor(np.full(len(known), relation))
            query, offset = model.queries(vectors[ends], relations, sought)
            return torch.addmm(offset[:, None], query, vectors[self.tensor(scene.position[rivals])].T).cpu().numpy()

        return score

    def candidates(self, scene: Scene | None = None, known: np.ndarray | None = None) -> Candidates:
        present = np.ones(len(self.pairs.nodes), bool) if scene is None else scene.position >= 0
        edges = self.pairs.marks.role == EDGE
        return Candidates(self.pairs, self.config.schema, edges if known is None else edges & known, present)

    def _outputs(
        self, model: Any, scene: Scene, vectors: Tensor, ranked: np.ndarray, known: np.ndarray | None
    ) -> Tensor:
        rows = scene.view.rows
        ranks = np.zeros((len(scene.view.rows), 2))
        chosen = ranked[rows] & (self.y[rows, 0] == 1)
        if chosen.any():
            ranks[chosen] = self.candidates(scene, known).ranks(rows[chosen], self._scorer(model, vectors, scene))
        logits = model(vectors, scene.sides, scene.extra[0]) + self.tensor(self._stranger_odds[rows])
        return torch.cat([logits[:, None], self.tensor(ranks)], dim=1)

    def outputs(self, model: Any, scene: Scene) -> Tensor:
        """Validation ranks only if a rank picks the round, and then knows nothing of the test rows."""
        ranked = np.full(len(self.y), self.config.task.metric in RANKING)
        known = np.isin(self.data.split, (TRAIN, VAL)) if ranked.any() else None
        return self._outputs(model, scene, model.vectors(scene.encode(model)), ranked, known)

    @property
    def ranked(self) -> np.ndarray:
        return self.data.rows(TEST) & (self.y[:, 0] == 1) & ("mrr" in self.config.task.metric_names)

    @cached_property
    def _stranger_odds(self) -> np.ndarray:
        """To add to the logits of asked pairs with an end of which the party knows nothing but that it is far.

        The model has not learned how rare such links are, since each non-edge has a far end where its edge has.
        """
        nodes = self.pairs.nodes
        marks = self.pairs.marks
        shown = self.plan.shown
        unknown = nodes.far.copy()
        unknown[self.sides[:, shown]] = False
        for fetched in self.crossing.received.values() if self.crossing else ():
            unknown[fetched] = False
        leaving = (np.sum(nodes.far[self.sides[:, shown]].any(axis=0)) + 1) / (shown.sum() + 1)
        return np.where((marks.role == ASKED) & unknown[self.sides].any(axis=0), np.log(max(leaving, 0.05)), 0)

    def predict(self, model: Any) -> Prediction:
        count = len(self.y)
        ranked = self.ranked
        tables = {}
        scores = np.empty((count, self.config.task.width))
        views = self.plan.views(np.ones(count, bool))
        model.eval()
        with torch.no_grad():
            for view in (view for view in views if len(view.rows) or self.crossing or view is views[-1]):
                scene = self.scene(view, whole=True)
                vectors = model.vectors(scene.encode(model))
                scores[view.rows] = self.config.task.scores(self._outputs(model, scene, vectors, ranked, None))
            most = self.config.model.suggestions
            if most:
                scorer = self._scorer(model, vectors, scene)
                tables["suggestions.csv"] = self.candidates().suggestions(most, scorer, self.data.keys)
        return Prediction(scores, tables)


class LinkRoles(PairRoles):
    trainer = LinkBench

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        return super().summarise(job, data).model_copy(update={"classes": [CLASSES]})

    def variants(self, trainer: LinkBench) -> dict[str, np.ndarray]:
        shown = trainer.plan.shown & trainer.pairs.marks.first
        return {POPULARITY: popularity(trainer.candidates(), shown, np.flatnonzero(trainer.ranked))}


_MANY_NODES = 100_000


class LinkPrediction(PairFeature):
    has_classes = False

    @property
    def roles(self) -> Roles:
        return LinkRoles()

    def rows(self, reader: PairReader, *, labelled: bool) -> PartyData:
        data = read_links(reader, labelled=labelled)
        keys = reader.keys
        count = len(reader.network.ids)
        if self.job.model.suggestions and count > _MANY_NODES:
            reader.problems.warn(
                f"suggestions score all pairs of the {count:,} nodes of {data.name}; "
                "set model.suggestions = 0 to skip them"
            )
        for table in (table for table in reader.edge_tables if keys.label[0] in table.columns and labelled):
            reader.problems.warn(
                f"{table.name}: every row is taken for a link, whatever its {keys.label[0]!r}; remove any that is "
                'none, or use task = "edge-classification"'
            )
        return data

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        if not any(sizes.val for sizes in layout.sizes.values()):
            yield "there are no validation links, so every round is run and the last one is kept"

    def task(self, schema: Schema) -> Task:
        typed = len(schema.facts[RELATIONS]) > 1 or schema.facts[NODE_TYPES] != [""] or bool(self.keys.edge_type)
        return Links(self.job.training, typed=typed)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        directed = self.keys.directed
        fingerprint = FINGERPRINT if featureless(schema) else 0
        encoder = self.encoder(schema, counts_width(schema, directed=directed) + fingerprint)
        return LinkScorer(encoder, self.job.model.hidden, len(schema.facts[RELATIONS]), directed=directed)

    def measure(self, run: RunOutcome) -> Measured:
        """Adds the ranking by popularity among all parties' links, where they were pooled."""
        found = super().measure(run)
        if "pooled" not in run.scores:
            return found
        (fit,) = run.baselines["pooled"].values()
        other = replace(run, scores={})
        other.scores = {"pooled": self.unpool(run.parties, self.pool(run.parties, {}), fit.variants[POPULARITY])}
        overall = self.test_rows(other)[1].metrics(run.ending.config.task)["pooled"]
        return replace(found, details=found.details | {"pairs": found.details["pairs"] | {"popularity": overall}})

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        role = pairs_of(data).marks.role
        linked = pa.array((role != NON_EDGE).astype(int), mask=role == ASKED)
        return {**super().columns(task, model, data, scores), "linked": linked}
