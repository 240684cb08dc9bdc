"""What the commands do alike for edge classification and link prediction."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.core import node_models
from fedweave.core.evaluation import Measured, TestRows, measure
from fedweave.core.feature import Feature
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.data import cells
from fedweave.data.cross_edges import refuse_ambiguous
from fedweave.data.layout import Layout, Summary
from fedweave.data.network import RELATIONS
from fedweave.data.node_views import nodes_width
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.data.tables import Table
from fedweave.errors import Problems
from fedweave.features.links.data import SUMMARY, PairReader
from fedweave.features.links.model import NodeEncoder, SpanningRelationalLayer
from fedweave.features.links.pairs import EDGE, FOLDS, INSIDE, Memory, measured, pairs_of
from fedweave.features.links.partition import deal_pairs, owners_in_clear, pool_pairs
from fedweave.features.links.settings import LINKS
from fedweave.features.links.trainer import MEMORY, recall
from fedweave.nn import GNN
from fedweave.settings.tables import Party
from fedweave.store.model import StoredModel
from fedweave.store.result import Counts
from fedweave.tasks import Task

_MOST_BASES = 4


def _of_test_rows(parties: Mapping[str, PartyData], values: np.ndarray) -> np.ndarray:
    return values[np.concatenate([data.rows(TEST) for data in parties.values()])]


class PairFeature(Feature):
    unit = "nodes"

    @property
    def keys(self) -> Party:
        """For those that all parties have alike."""
        return self.job.party(next(iter(self.job.parties)))

    @abstractmethod
    def rows(self, reader: PairReader, *, labelled: bool) -> PartyData: ...

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        opened = {key.partition(".")[0] for key in files.tables}
        if all(key in opened for key in ("nodes", "edges", "features") if getattr(files.keys, key) is not None):
            with problems.gathering():
                return self.rows(PairReader(self.job, files, problems, known), labelled=labelled)
        return None

    def try_own_model(self) -> None:
        node_models.try_own_model(
            self.job.model, weighted=any(self.job.party(name).weight for name in self.job.parties)
        )

    def _about_far_ends(self, parties: Mapping[str, PartyData]) -> Iterator[str]:
        """Raises `InputError` if a far end that is needed has several owners."""
        each = [pairs_of(data) for data in parties.values()]
        spanning = 0
        for name, pairs in zip(parties, each, strict=True):
            held = owners_in_clear(each, pairs)[:, pairs.nodes.far] >= 0
            far = pairs.far_nodes()
            spanning += int(held.sum())
            if self.job.cross_edges != "drop":
                refuse_ambiguous(far, dict(zip(parties, held, strict=True)))
            nobodys = np.flatnonzero(~held.any(axis=0))
            if len(nobodys):
                yield (
                    f"{far.locate(far.far_row[nobodys[0]])}: no party owns the id "
                    f"{cells.show_id(far.far_ids, nobodys[0])}; {name} knows {len(nobodys):,} such nodes by its own "
                    "edges alone"
                )
        could_span = not (self.job.task == LINKS and self.keys.time)
        if spanning and could_span and self.job.privacy.cross_edges == "drop":
            exact = '"exact" uses them, and discloses more'
            better = exact if self.job.task == LINKS else '"sealed" uses them on secret shares'
            yield (
                "a party scores its edges to other parties without the far end's features and other edges; "
                f"privacy.cross_edges = {better}"
            )

    def has_cross_edges(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> bool:
        each = [pairs_of(data) for data in parties.values()]
        return any((owners_in_clear(each, pairs)[:, pairs.nodes.far] >= 0).any() for pairs in each)

    def _about_copies(self, parties: Mapping[str, PartyData]) -> Iterator[str]:
        whole = pool_pairs(parties)
        marks = pairs_of(whole).marks
        sides = pairs_of(whole).sides
        edges = marks.role == EDGE
        locate = pairs_of(whole).ends.locate
        trained = marks.digest[whole.rows(TRAIN) & (marks.copies > 1)]
        held = edges & (marks.copies > 1) & (whole.rows(VAL) | whole.rows(TEST))
        clash = held & np.isin(marks.digest, trained)
        if clash.any():
            yield (
                f"{locate(int(clash.argmax()))}: is held out, but another party trains on the same edge; "
                f"{clash.sum():,} such rows are left out of the overall metrics; give both the same split"
            )
        twice = edges & ~marks.first & (marks.far_end == INSIDE)
        if twice.any():
            yield (
                f"{locate(int(twice.argmax()))}: another party lists this edge too, and {twice.sum():,} such edges "
                "count twice in training; give each party a table of its own nodes, of ids alone if need be"
            )
        pair = np.sort(sides, axis=0).T @ (len(pairs_of(whole).nodes), 1)
        lone = np.flatnonzero(edges & (marks.copies == 1) & (marks.far_end != INSIDE))
        pair = (sides.T @ (len(pairs_of(whole).nodes), 1) if self.keys.directed else pair)[lone]
        _, first, group = np.unique(pair, return_index=True, return_inverse=True)
        odd = marks.origin[lone] != marks.origin[lone[first]][group]
        if odd.any():
            yield (
                f"{locate(lone[odd.argmax()])}: the other party lists this pair with other numbers or another type, so "
                f"{odd.sum():,} such rows are taken for different edges, and one may train where the other tests; "
                "write them alike, or list the columns that differ under data.ignore"
            )

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from self._about_far_ends(parties)
        if len(parties) > 1:
            yield from self._about_copies(parties)

    def advice_at_prediction(self, data: PartyData, model: StoredModel) -> Iterator[str]:
        trained = Memory.stored(model.own_notes.get(MEMORY, {}), len(data.labels))
        found = np.isin(trained.digest[trained.split == TRAIN], pairs_of(data).marks.digest)
        if 2 * found.sum() < len(found):
            yield (
                f"{data.source}: has {found.sum():,} of the {len(found):,} edges that {data.name} trained on, and a "
                "score rests on the edges around it; list the earlier edges too, as they were written then"
            )

    def counts(self, data: PartyData) -> Counts:
        marks = pairs_of(data).marks
        edges = marks.role == EDGE
        train, val, test = (int(np.sum(data.rows(split) & edges)) for split in (TRAIN, VAL, TEST))
        inside = int(np.sum(edges & (marks.far_end == INSIDE)))
        own = int(np.sum(~pairs_of(data).nodes.far))
        return Counts(nodes=own, train=train, val=val, test=test, edges=inside, cross_edges=int(edges.sum()) - inside)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        model = self.job.model
        words = any(part.mostly_sparse for part in schema.parts.values())
        return {
            "training.validate_every": FOLDS,
            "model.dropout": 0.2,
            "model.input_dropout": 0.5 if words and model.dropout != 0 else 0.0,
            "model.root_weight": model.name in ("sage", "gat"),
            "model.heads": next(heads for heads in (4, 2, 1) if model.hidden % heads == 0)
            if model.name == "gat"
            else 1,
        }

    def encoder(self, schema: Schema, counts: int) -> NodeEncoder:
        model = self.job.model
        if model.name == "rgcn":
            relations = len(schema.facts[RELATIONS]) * (1 + self.keys.directed)
            layers = (
                SpanningRelationalLayer(model.hidden, model.hidden, relations, model.bases or _MOST_BASES)
                for _ in range(model.layers)
            )
            body: Any = GNN(layers, dropout=model.dropout or 0.0)
        else:
            body = node_models.build_model(self.job.changed({"model.input_dropout": 0.0}), model.hidden, model.hidden)
        encoder = NodeEncoder(nodes_width(schema), counts, model.hidden, body, model.input_dropout or 0.0)
        if any(part.kinds or part.listed for name, part in schema.parts.items() if name != SUMMARY):
            # Nodes with like features then start out alike, which is most of what a link needs.
            encoder.of_counts.weight.data *= 0.05
        return encoder

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        return pool_pairs(parties)

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        """Together, each edge counts once. A site cannot match its edges with the others', so it goes by the lots."""
        each, together = super().test_rows(run)
        return each, together.some(_of_test_rows(run.parties, self._counted(run)))

    def _counted(self, run: RunOutcome) -> np.ndarray:
        if len(run.parties) > 1:
            return pairs_of(pool_pairs(run.parties)).marks.first
        return measured(pairs_of(next(iter(run.parties.values()))).marks, together=len(run.job.parties) > 1)

    def measure(self, run: RunOutcome) -> Measured:
        each, every = super().test_rows(run)
        marks = [pairs_of(data).marks for data in run.parties.values()]
        counted = _of_test_rows(run.parties, self._counted(run)) | (len(run.parties) == 1)
        spans = _of_test_rows(run.parties, np.concatenate([one.far_end != INSIDE for one in marks]))
        found = measure(run, each, every.some(counted))
        task = run.ending.config.task
        groups = {}
        for name, chosen in (("inside", counted & ~spans), ("spanning", counted & spans)):
            if chosen.any():
                groups[name] = {"rows": int(chosen.sum()), "test": every.some(chosen).metrics(task)}
        return replace(found, details=found.details | {"pairs": {"groups": groups, "timed": bool(self.keys.time)}})

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        """Where the table has no split, known edges keep theirs."""
        marks = pairs_of(data).marks
        recalled = np.where(
            (data.split == NONE) & (marks.role == EDGE), recall(model.own_notes, data).split, data.split
        )
        columns = {"split": recalled, **super().columns(task, model, data, scores)}
        if len(self.job.parties) > 1:
            columns["primary"] = marks.speaks.astype(int)
        return columns

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        network = PairReader(self.job, PartyFiles(data.name, data.keys, tables), Problems(), None).network
        return deal_pairs(data, network, tables, partitioner, links=self.job.task == LINKS)
