"""The roles of VFGNN and of the split network: align, then train or run one model for each label holder."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.joining import common
from fedweave.data.layout import Layout, Sizes, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, LabelSchema, Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import InputError
from fedweave.job import COORDINATOR, Job
from fedweave.progress import Progress, quiet
from fedweave.protocols.horizontal.method import CoordinatorFit, Method, PartyFit, Prediction
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.protocols.horizontal.stages import curve
from fedweave.protocols.horizontal.training import Oversight, watched
from fedweave.protocols.vertical import plan as terms
from fedweave.protocols.vertical.alignment import align, match
from fedweave.protocols.vertical.blocks import Block, feature_count, own_schema, uses_edges
from fedweave.protocols.vertical.holder import Holder, open_server
from fedweave.protocols.vertical.plan import Offer, Plan
from fedweave.protocols.vertical.provider import Provider
from fedweave.protocols.vertical.releasing import Releases, guarantee
from fedweave.protocols.vertical.server import Server
from fedweave.store.model import StoredModel

_TOKEN, _ALIGNMENT = "the name of this run", "how to align"
_NO_SCHEMA = Schema(features=FeatureSchema(numbers={}, categories={}, sparse={}, listed={}), labels=LabelSchema())


def offer_of(job: Job, data: PartyData, schema: Schema) -> Offer:
    features = max(feature_count(schema.features), len(data.content.blocks))
    edges, words = uses_edges(job, data), schema.features.mostly_sparse
    return Offer(rows=len(data.ids), features=features, edges=edges, labels=bool(data.labels), words=words)


def layout_of(plan: Plan) -> Layout:
    """No column, class or count of labels is in it."""
    sizes = {name: Sizes(nodes=one.rows, train=int(one.labels), val=0) for name, one in plan.offers.items()}
    facts = {"offers": {name: offer.model_dump() for name, offer in plan.offers.items()}}
    return Layout(
        sizes=sizes, numbers=[], categories={}, listed=[], label_count=0, classes=None, positive=None, facts=facts
    )


def plan_of(layout: Layout) -> Plan:
    return Plan({name: Offer.model_validate(layout.facts["offers"][name]) for name in layout.sizes})


def _under(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def _prefixed(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in weights.items()}


def _groups(plan: Plan) -> Iterator[tuple[str, list[str], bool]]:
    """Each holder, its members, and whether those have to be aligned. Holders with the same members share that."""
    seen = set()
    for holder in plan.holders:
        members = plan.members(holder)
        yield holder, members, frozenset(members) not in seen
        seen.add(frozenset(members))


def _serve(link: Link, job: Job, plan: Plan, progress: Progress) -> None:
    for holder, members, is_new in _groups(plan):
        progress("aligning ids", 0, 1)
        if is_new and len(members) > 1 and link.recv(holder, _ALIGNMENT)["matcher"]:
            match(link, members)
        Server(link, job, plan, holder, progress).serve()


class _Party:
    """One party's way through the holders' models. Without `model` it trains them."""

    def __init__(self, link: Link, recipe: Recipe, plan: Plan, data: PartyData, model: StoredModel | None) -> None:
        self.link, self.recipe, self.job, self.plan, self.data, self.model = link, recipe, recipe.job, plan, data, model
        self.weights: dict[str, Tensor] = {}
        self.fit: dict[str, Any] = {"rounds": 0, "prediction": Prediction(np.zeros((len(data.ids), 0)))}
        self.notes: dict[str, Any] = dict(model.own_notes) if model else {"offer": plan.offers[link.name].model_dump()}
        self.guarantees: list[dict[str, Any]] = []
        rounds = 1 if model else self.job.training.rounds + 1
        most = 1 if self.job.privacy.release_once else rounds * len(plan.holders)
        mechanism = terms.mechanism_for(self.job, "embeddings", len(data.ids), most, self.notes.get("noise"))
        self.releases = Releases(self.job, data.content.keys, mechanism, model.own if model else {})
        self.notes["noise"] = mechanism and mechanism.noise

    def _blocks(self, rows: np.ndarray) -> list[tuple[Block, np.ndarray]]:
        job, data, device, keys = self.job, self.data, self.recipe.device, self.data.content.keys.take(rows)
        if not data.content.blocks:
            return [
                (Block.of(job, data, self.recipe.schema.features, device, edges=self.notes["offer"]["edges"]), rows)
            ]
        return [
            (
                Block.of(job, one, own_schema(job, one).features, device, edges=False),
                cells.positions(keys, one.content.keys),
            )
            for one in data.content.blocks
        ]

    def _aligned(self, members: list[str]) -> np.ndarray:
        link, keys, matcher = self.link, self.data.content.keys, self.job.privacy.alignment == "matcher"
        if link.name == members[0] and len(members) > 1:
            link.send(COORDINATOR, Kind.SEALED, _ALIGNMENT, {"matcher": matcher})
        rows = align(link, keys, members, matcher=matcher, cores=self.job.training.threads)
        if blocks := self.data.content.blocks:
            rows = rows[cells.positions(keys.take(rows), common([one.content.keys for one in blocks])) >= 0]
        if not len(rows):
            raise terms.no_overlap(members, f", and those of {link.name} look like {cells.show_id(self.data.ids, 0)}")
        return rows

    def _train(self, holder: Holder, rows: np.ndarray) -> None:
        data, recipe, privacy = self.data, self.recipe, self.job.privacy
        train, val = (np.flatnonzero(data.rows(split)[rows]) for split in (TRAIN, VAL))
        if not len(train):
            raise InputError(f"{data.source}: none of the {len(rows):,} common ids has a training label; add some")
        y = np.where((data.rows(TRAIN) | data.rows(VAL))[:, None], recipe.schema.labels.encode(data.labels), np.nan)
        mechanism = terms.mechanism_for(self.job, "gradients", len(rows), self.job.training.rounds)
        mechanism = mechanism if terms.returns_gradients(self.job) else None
        state, middle = holder.train(y[rows], train, val, mechanism)
        self.weights |= _prefixed(middle, "middle/") | _prefixed(holder.head.state_dict(), "head/")
        self.fit |= {"rounds": state.kept_round, "curve": curve(state)}
        self.guarantees += [guarantee(self.job, mechanism, "gradients", has_edges=False)] if mechanism else []
        if privacy.unit == "label":
            gaps = [
                "the validation labels, which choose when to keep and to stop",
                "which rows have a label, and which classes occur",
            ]
            entry = {"unit": "label", "observer": "everyone", "epsilon": privacy.epsilon, "delta": 0.0}
            self.guarantees.append(entry | {"not_covered": gaps})

    def _lead(self, own: Provider | None, rows: np.ndarray, count: int) -> None:
        private = self.notes.setdefault("private_head", self.job.privacy.unit == "label")
        holder = Holder(self.link, self.recipe, self.plan, own, count, private_head=private)
        if self.model:
            holder.head.load_state_dict(_under(self.model.own, "head/"))
        else:
            self._train(holder, rows)
        scores = np.full((len(self.data.ids), self.recipe.task.width), np.nan)
        scores[rows] = self.recipe.task.scores(holder.outputs(np.arange(len(rows))))
        self.fit["prediction"] = Prediction(scores)
        holder.order("end")

    def play(self) -> None:
        link, plan, stored, overlaps = self.link, self.plan, self.model.own if self.model else None, {}
        for holder, members, is_new in _groups(plan):
            if link.name not in members:
                continue
            if is_new:
                overlaps[frozenset(members)] = self._aligned(members)
            rows, provider, prefix = overlaps[frozenset(members)], None, f"bottom for {holder}/"
            count = len(self.data.content.blocks) or len(plan.providers)
            self.recipe.findings.setdefault("overlap", {})[holder] = len(rows)
            if link.name == holder:
                open_server(link, self.recipe, count, len(rows), _under(stored, "middle/") if stored else None)
            with watched(link.name, 1):
                if link.name in plan.providers:
                    weights = _under(stored, prefix) if stored else None
                    provider = Provider(link, self.job, plan, self._blocks(rows), self.releases, weights)
            if link.name == holder:
                self._lead(provider, rows, count)
            elif provider:
                provider.follow(holder)
            self.weights |= _prefixed(provider.state(), prefix) if provider else {}
        if (mechanism := self.releases.mechanism) and link.name in plan.providers:
            self.guarantees.append(guarantee(self.job, mechanism, "embeddings", has_edges=self.notes["offer"]["edges"]))
        self.recipe.findings["dp"] = self.guarantees


class SplitNetwork(Method):
    """No weight is shared. In their place stands a random name, by which a run's models know each other."""

    def summarise(self, job: Job, data: PartyData) -> Summary:
        offer = offer_of(job, data, own_schema(job, data))
        sizes = Sizes(nodes=offer.rows, train=0, val=0)
        return Summary(sizes=sizes, columns={}, categories={}, listed=None, classes=None, facts=offer.model_dump())

    def merge(self, job: Job, summaries: Mapping[str, Summary]) -> Layout:
        plan = Plan({name: Offer.model_validate(summary.facts) for name, summary in summaries.items()})
        plan.joint_widths(job)
        return layout_of(plan)

    def own_terms(self, link: Link, job: Job, data: PartyData | None) -> tuple[Layout, Schema]:
        schema = own_schema(job, data) if data else _NO_SCHEMA
        plan = terms.offer_party(link, offer_of(job, data, schema)) if data else terms.offer_coordinator(link)
        plan.joint_widths(job)
        # Defaults follow from what all know: shares that decayed at different rates would no longer add up.
        facts = {"words": plan.on_words, "sparse": any(offer.words for offer in plan.offers.values())}
        return layout_of(plan), schema.model_copy(update={"facts": facts})

    def party(
        self, link: Link, recipe: Recipe, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        token = torch.tensor(link.recv(COORDINATOR, _TOKEN)["token"])
        (party := _Party(link, recipe, plan_of(layout), data, None)).play()
        return PartyFit(
            weights={"run": token}, own=party.weights | party.releases.state(), own_notes=party.notes, **party.fit
        )

    def coordinator(
        self, link: Link, recipe: Recipe, layout: Layout, oversight: Oversight, previous: StoredModel | None
    ) -> CoordinatorFit:
        token = np.frombuffer(os.urandom(16), np.uint8)
        for name in link.parties:
            link.send(name, Kind.SEALED, _TOKEN, {"token": token})
        _serve(link, recipe.job, plan_of(layout), oversight.progress)
        return CoordinatorFit(weights={"run": torch.tensor(token)}, rounds=0, curves={})

    def predict(self, link: Link, recipe: Recipe, data: PartyData, model: StoredModel) -> Prediction:
        plan = terms.offer_party(link, Offer.model_validate(model.own_notes["offer"] | {"rows": len(data.ids)}))
        (party := _Party(link, recipe, plan, data, model)).play()
        return party.fit["prediction"]

    def serve(self, link: Link, job: Job) -> None:
        link.serve(terms.OFFERS, lambda: _serve(link, job, terms.offer_coordinator(link), quiet))
