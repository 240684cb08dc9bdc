"""The weight of evidence of every member's bins, from encrypted labels. A run bins once.

The holder sends ⟦y⟧. Each other member adds them up by bin, and returns the sums and the bins' sizes with columns and
bins shuffled. The holder learns each nameless bin's counts. The owner learns each column's information value and, of
the columns that are selected, each bin's weight of evidence, and so its share of bad rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.session import ROWS_PER_SUM, Holding, Session, require_rows
from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing, PrivateKey
from fedweave.errors import RefusalError
from fedweave.features.vertical_linear.scorecard import Coarse, readable, weigh_evidence
from fedweave.privacy.noise import random_words
from fedweave.settings.base import Settings

LABELS = "encrypted labels"
SIZES = "sizes of bins"
COUNTS = "bad rows by bin"
EVIDENCE = "weights of evidence"
_FINE_BINS = 64


@dataclass(frozen=True)
class Evidence:
    """Of one party's columns."""

    coarse: Coarse
    sizes: np.ndarray
    weights: np.ndarray
    """By group. Zero throughout a column that is not selected."""
    information: np.ndarray

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Evidence":
        return cls(Coarse.from_arrays(arrays), arrays["sizes"], arrays["evidence"], arrays["information"])

    def arrays(self) -> dict[str, np.ndarray]:
        return self.coarse.arrays() | {"sizes": self.sizes, "evidence": self.weights, "information": self.information}

    def groups(self, holding: Holding) -> np.ndarray:
        return self.coarse.of(holding.codes(self.coarse.bins))

    def matrix(self, holding: Holding) -> np.ndarray:
        """What no training row had is no evidence either way."""
        return np.append(self.weights, 0)[self.groups(holding)]


def _fewest(job: Settings, rows: int) -> int:
    return job.model.bin_rows or max(20, math.ceil(rows / 100))


def sums_learnt(columns: np.ndarray) -> int:
    """All of a column's bins add up to the same total."""
    return len(columns) - len(np.unique(columns))


def coarse_bins(job: Settings, training: Holding, holder: str) -> Coarse:
    """A party other than the holder takes fewer bins where the rows are too few for so many sums over the labels."""
    assert job.model.bins
    bins = training.bins(max(_FINE_BINS, job.model.bins), job.privacy.min_count)
    bins = replace(bins, cuts=list(map(readable, bins.cuts, training.numbers)))
    for most in range(job.model.bins, 1, -1):
        coarse = Coarse.fit(bins, training.codes(bins), most, _fewest(job, training.count))
        if training.party == holder or ROWS_PER_SUM * sums_learnt(coarse.columns) <= training.count:
            break
    return coarse


def _selected(job: Settings, bad: np.ndarray, sizes: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights, information = weigh_evidence(bad, sizes, columns)
    return weights * (information >= job.model.min_iv)[columns], information


def _answer(session: Session, other: str, key: PrivateKey, rows: int) -> None:
    link = session.link
    packing = Packing(key.public, rows)
    message = link.recv(other, SIZES)
    sizes = message["sizes"]
    columns = message["columns"]
    if sizes.min() < min(_fewest(session.job, rows), rows):
        raise RefusalError(f"{other} has a bin under model.bin_rows, whose count would show labels")
    require_rows(session.job, other, rows, sums_learnt(columns))
    sums = ciphers.receive_ciphertexts(link, other, COUNTS, key.public, packing.count(len(sizes)))
    bad = np.array(packing.unpack(paillier.decrypt_all(key, sums, session.cores))[: len(sizes)])
    weights, information = _selected(session.job, bad, sizes, columns)
    link.send(other, Kind.UPDATE, EVIDENCE, {"weights": weights, "information": information})


def _ask(session: Session, groups: np.ndarray, sizes: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    link = session.link
    holder = session.holder
    cores = session.cores
    key = ciphers.receive_key(link, holder)
    labels = ciphers.receive_ciphertexts(link, holder, LABELS, key, len(groups))
    alias = np.argsort(random_words(groups.shape[1]))
    order = np.argsort(random_words(len(sizes)))
    sums = paillier.histograms(key, labels, np.argsort(order)[groups], len(sizes), cores)
    packed = paillier.refresh_all(key, paillier.compress(Packing(key, len(groups)), sums, cores), cores)
    link.send(holder, Kind.UPDATE, SIZES, {"sizes": sizes[order], "columns": alias[columns[order]]})
    ciphers.send_ciphertexts(link, holder, COUNTS, key, packed, kind=Kind.UPDATE)
    message = link.recv(holder, EVIDENCE)
    return message["weights"][np.argsort(order)], message["information"][alias]


def weigh(session: Session, train: np.ndarray, y: np.ndarray | None) -> list[Evidence]:
    """For each of the member's holdings. The holder gives `y`, 1 for each bad training row."""
    link = session.link
    job = session.job
    found = []
    if y is not None and session.others:
        session.report("binning under encryption")
        key = ciphers.publish_key(link, session.others, job.privacy.key_bits)
        labels = paillier.encrypt_all(key, y.astype(int).tolist(), session.cores)
        for other in session.others:
            ciphers.send_ciphertexts(link, other, LABELS, key.public, labels)
        for other in session.others:
            _answer(session, other, key, len(train))
    for training in (holding.at(train) for holding in session.holdings):
        coarse = coarse_bins(job, training, session.holder)
        groups = coarse.of(training.codes(coarse.bins))
        sizes = np.bincount(groups.ravel())
        if y is None:
            weights, information = _ask(session, groups, sizes, coarse.columns)
        else:
            bad = np.bincount(groups.ravel(), np.repeat(y, groups.shape[1]))
            weights, information = _selected(job, bad, sizes, coarse.columns)
        found.append(Evidence(coarse, sizes, weights, information))
    return found
