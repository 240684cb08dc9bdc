"""What the members of one label holder's model work with, and the plain messages that all these models share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto.masks import add_masks
from fedweave.crypto.rings import WIDE, Ring
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema
from fedweave.errors import ProtocolError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import randomised_response
from fedweave.progress import Progress
from fedweave.settings.base import Settings
from fedweave.training.config import TrainingConfig
from fedweave.trees.bins import ColumnValues

STEPS = "how far the work has come"
ROWS = "which rows train or validate"
GRADIENTS = "gradients"
ROWS_PER_SUM = 10
"""A party that learns sums over the labels must have this many training rows for each independent one."""
FEWEST_ROWS = 100
"""The sums are exact, so with fewer rows even one of them lets a search find the classes."""


@dataclass(frozen=True)
class Labels:
    """The holder's, for the common rows. Only what follows from `randomised` may leave."""

    y: np.ndarray
    """As a task takes them, with any sample weights."""
    randomised: np.ndarray
    train: np.ndarray
    val: np.ndarray
    weights: np.ndarray | None = None
    """Any sample weights, in a unit in which those of the training rows average 1."""


def randomised_labels(config: TrainingConfig, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`y` itself, or a copy with these rows randomised. Draw it once. Several labels divide the budget among them.

    Randomised classes are numbered by name, since the schema's order can depend on which class is the rarer.
    """
    classes = config.schema.labels.classes
    epsilon = config.privacy.epsilon
    if not (classes and epsilon):
        return y
    randomised = np.full_like(y, np.nan)
    for column, truth, names in zip(randomised.T, y.T, classes, strict=True):
        known = rows[~np.isnan(truth[rows])]
        by_name = np.argsort(np.argsort(names))
        column[known] = randomised_response(by_name[truth[known].astype(int)], len(names), epsilon / len(classes))
    return randomised


def require_rows(job: Settings, party: str, rows: int, sums: int) -> None:
    """Label DP protects the labels however few they are."""
    needed = max(ROWS_PER_SUM * sums, FEWEST_ROWS)
    if sums and rows < needed and job.privacy.unit != "label":
        raise RefusalError(
            f"{party} would learn {sums:,} independent sums over the labels of only {rows:,} training rows, from which "
            f"it could solve for them; bring {needed:,} common rows with a label, put some of its columns under "
            'data.ignore, or set privacy.unit = "label" and a privacy.epsilon'
        )


@dataclass(frozen=True)
class Holding(ColumnValues):
    """One party's columns as they were written, for the common rows."""

    party: str
    features: FeatureSchema

    @classmethod
    def of(cls, data: PartyData, features: FeatureSchema, rows: np.ndarray) -> "Holding":
        numbers, categories = features.as_written(data.columns)
        counts = [len(names) for names in features.categories.values()]
        return cls(data.columns.count, numbers, categories, counts, data.name, features).at(rows)


@dataclass(frozen=True)
class Session:
    """One member's side. Rows are positions among the common ids."""

    link: Link
    config: TrainingConfig
    members: Sequence[str]
    """The holder first."""
    count: int
    holdings: Sequence[Holding]
    """Its own, if it has columns. In the pooled baseline, every party's."""

    @property
    def job(self) -> Settings:
        return self.config.job

    @property
    def cores(self) -> int | None:
        return self.job.training.threads

    @property
    def holder(self) -> str:
        return self.members[0]

    @property
    def leads(self) -> bool:
        return self.link.name == self.holder

    @property
    def is_weighted(self) -> bool:
        """Whether the holder's rows have sample weights."""
        return bool(self.job.party(self.holder).sample_weight)

    @property
    def others(self) -> list[str]:
        return [name for name in self.members if name != self.link.name]

    @property
    def owners(self) -> list[str]:
        """At the holder: the parties whose columns the model has, in an order that no job file changes."""
        return sorted([*(one.party for one in self.holdings), *self.others])

    def report(self, title: str, done: int = 0, total: int = 1, **more: Any) -> None:
        """The holder keeps the coordinator informed, which shows the progress."""
        if self.leads:
            self.link.send(COORDINATOR, Kind.SEALED, STEPS, {"progress": [title, done, total], **more})

    def announce(self, kind: Kind, tag: str, values: np.ndarray | None) -> np.ndarray:
        """The holder's values, at every member."""
        if not self.leads:
            return self.link.recv(self.holder, tag)["values"]
        assert values is not None
        for other in self.others:
            self.link.send(other, kind, tag, {"values": values})
        return values

    def add_up(
        self, kind: Kind, tag: str, values: np.ndarray, ring: Ring = WIDE, *, announced: bool = False
    ) -> np.ndarray:
        """The holder gets the sum of all members' values. The others mask among themselves, and keep their own.

        Args:
            announced: whether the holder will tell the others the sum.
        """
        link = self.link
        senders = self.members[1:]
        if not self.leads:
            encoded = ring.encode(values, len(senders))
            for peer in self.others[1:]:
                secret, number = link.next_mask(peer)
                add_masks(encoded, ring, link.name, {peer: secret}, number)
            onward = [(kind, other) for other in self.others if announced]
            link.send(self.holder, kind, tag, {"vector": encoded}, onward=onward)
        if not (self.leads and senders):
            return values
        vectors = [link.recv(sender, tag)["vector"] for sender in senders]
        total = vectors[0].copy()
        for vector in vectors[1:]:
            if vector.shape != total.shape:
                raise ProtocolError(f"the parties sent {tag} of different sizes")
            ring.add(total, vector)
        return values + ring.decode(total, len(senders), len(senders)).reshape(values.shape)


def follow_steps(link: Link, job: Settings, holder: str, progress: Progress) -> None:
    """The coordinator's side of `Session.report`. Where it has the key, it sees nothing but uniformly masked values."""
    while not (step := link.recv(holder, STEPS)).get("end"):
        progress(*step["progress"])
        if "key_for" in step:
            key = ciphers.publish_key(link, step["key_for"], job.privacy.key_bits)
        for asker in step.get("decrypt_for", ()):
            ciphers.answer(link, asker, GRADIENTS, key, Kind.UPDATE, job.training.threads)
