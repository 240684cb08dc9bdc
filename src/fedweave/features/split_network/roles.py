"""A party's role in VFGNN and in the split network."""

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.members import Member, VerticalRoles, be_valued, prefixed, under, value_parties
from fedweave.data.party import PartyData
from fedweave.features.split_network import steps
from fedweave.features.split_network.holder import Holder, open_server
from fedweave.features.split_network.model import Block
from fedweave.features.split_network.provider import Provider
from fedweave.features.split_network.releasing import Releases, Spending, guarantee
from fedweave.features.split_network.server import Server
from fedweave.features.split_network.settings import has_noise
from fedweave.progress import Progress
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import Prediction
from fedweave.training.loop import curve
from fedweave.training.resuming import Resumption, SavedLoop
from fedweave.training.trainer import watched
from fedweave.training.weights import as_arrays, as_tensors


class _Party(Member):
    needs_server = True

    def __init__(
        self, link: Link, config: TrainingConfig, plan: Plan, data: PartyData, model: StoredModel | None
    ) -> None:
        super().__init__(link, config, plan, data, model)
        rounds = 1 if model else self.job.training.rounds + 1
        most = 1 if self.job.privacy.release_once else rounds * len(plan.holders)
        mechanism = steps.mechanism_for(self.job, "embeddings", len(data.ids), most, self.notes.get("noise"))
        self._stored = as_tensors(model.own) if model else {}
        self.releases = Releases(self.job, data.content.keys, mechanism, self._stored)
        self.notes["noise"] = mechanism and mechanism.noise

    def _blocks(self, rows: np.ndarray) -> list[tuple[Block, np.ndarray]]:
        edges = self.notes["offer"]["edges"] and not self.data.content.blocks
        return [
            (Block.of(self.job, data, features, self.config.device, edges=edges), own)
            for data, features, own in self.tables(rows)
        ]

    @property
    def _has_lost_noise(self) -> bool:
        return self.config.resumption.resumed and has_noise(self.job)

    def _spent(self, holder: Holder, gradients: Spending | None) -> int:
        """The most rounds in which any member has released under noise, also those that a stop has lost."""
        if not self._has_lost_noise:
            return 0
        own = [one.spent for one in (holder.own, gradients) if one]
        return max([0, *own, *(self.link.recv(other, steps.SPENT)["count"] for other in holder.others)])

    def _train(self, holder: Holder, rows: np.ndarray, saved: SavedLoop) -> None:
        labels = self.labels(rows)
        mechanism = steps.mechanism_for(self.job, "gradients", len(rows), self.job.training.rounds)
        mechanism = mechanism if steps.returns_gradients(self.job) else None
        account = self.config.resumption.account
        gradients = Spending(mechanism, account, "gradients", self.job.training.rounds) if mechanism else None
        state, middle = holder.train(labels, gradients, saved, self._spent(holder, gradients))
        self.weights |= as_arrays(prefixed(middle, "middle/") | prefixed(holder.head.state_dict(), "head/"))
        self.fit |= {"rounds": state.best_round, "curve": curve(state)}
        self.guarantees += [guarantee(self.job, mechanism, "gradients", has_edges=False)] if mechanism else []
        self.state_label_privacy(["when to keep and to stop, and any contributions, which follow from the true labels"])
        if self.job.report.contributions:
            outputs = holder.without_some(labels.val)
            value_parties(self.link, self.config, self.plan.providers, outputs, labels.y[labels.val])

    def _lead(self, own: Provider | None, rows: np.ndarray, count: int, saved: SavedLoop) -> None:
        private = self.notes.setdefault("private_head", self.job.privacy.unit == "label")
        weights = under(self._stored, "head/") if self.model else None
        holder = Holder(self.link, self.config, self.plan, own, count, weights, private_head=private)
        if not self.model:
            self._train(holder, rows, saved)
        outputs = holder.outputs(np.arange(len(rows))).cpu().double().numpy()
        self.fit["prediction"] = Prediction(self.scores(rows, outputs))
        holder.order("end")

    def _follow(self, provider: Provider, saved: SavedLoop) -> None:
        if not self.model:
            provider.begin_training(saved.restored())
        if self._has_lost_noise:
            self.link.send(provider.holder, Kind.SCHEMA, steps.SPENT, {"count": provider.spent})
        provider.follow(saved)
        if self.job.report.contributions:
            be_valued(self.link, self.config, provider.holder)

    def play(self) -> None:
        link = self.link
        plan = self.plan
        stored = self._stored
        for holder, rows in self.overlaps():
            resumption = self.config.resumption
            saved = steps.saved_rounds(link.name, self.job, plan, holder, resumption)
            self.releases.begin(resumption.account, plan.holders.index(holder))
            provider = None
            prefix = f"bottom for {holder}/"
            count = len(self.data.content.blocks) or len(plan.providers)
            if link.name == holder:
                open_server(link, self.config, count, len(rows), under(stored, "middle/") if stored else None)
            with watched(link.name, 1):
                if link.name in plan.providers:
                    weights = under(stored, prefix) if stored else None
                    provider = Provider(link, self.job, plan, holder, self._blocks(rows), self.releases, weights)
            if link.name == holder:
                self._lead(provider, rows, count, saved)
            elif provider:
                self._follow(provider, saved)
            self.weights |= prefixed(as_arrays(provider.state()), prefix) if provider else {}
        mechanism = self.releases.mechanism
        if mechanism and link.name in plan.providers:
            self.guarantees.append(guarantee(self.job, mechanism, "embeddings", has_edges=self.notes["offer"]["edges"]))
        self.weights |= as_arrays(self.releases.state())


class SplitRoles(VerticalRoles):
    member = _Party

    def uses_edges(self, job: Settings, data: PartyData) -> bool:
        return job.model.name == "vfgnn" and data.edges.count > 0

    def check_plan(self, job: Settings, plan: Plan) -> None:
        steps.joint_widths(plan, job)

    def serve_layers(
        self, link: Link, job: Settings, plan: Plan, holder: str, progress: Progress, resumption: Resumption
    ) -> None:
        Server(link, job, plan, holder, progress).serve(resumption)
