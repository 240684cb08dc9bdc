"""The weight of evidence of every member's bins, from encrypted labels. A run bins once.

The holder sends ⟦y⟧. Each other member adds them up by bin, and returns the sums and the bins' sizes with columns and
bins shuffled. The holder learns each nameless bin's counts. The owner learns each column's information value and, of
the columns that are selected, each bin's weight of evidence, and so its share of bad rows.

Under sample weights each row's weight is encrypted with its label, and bad and good rows count by that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.monotone import column_signs
from fedweave.core.vertical.session import ROWS_PER_SUM, Holding, Session, require_rows
from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey
from fedweave.data.special import code_column
from fedweave.errors import RefusalError
from fedweave.features.vertical_linear.monotone import joined_until_monotone
from fedweave.features.vertical_linear.weighted import SAMPLE_WEIGHT_BITS
from fedweave.privacy.noise import random_words
from fedweave.settings.base import Settings
from fedweave.trees.bins import Bins

LABELS = "encrypted labels"
SIZES = "sizes of bins"
COUNTS = "bad rows by bin"
EVIDENCE = "weights of evidence"
_FINE_BINS = 64


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and at most `high`."""
    if low < 0 <= high:
        return 0.0
    first = -math.ceil(math.log10(max(abs(low), abs(high))))
    rounded = (round(low / 2 + high / 2 + (high - low) / 1000, digits) for digits in range(first, first + 17))
    return next((one for one in rounded if low < one <= high), high)


def readable(cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each cut moved, past at most a 400th of the values, to a round number."""
    values = np.sort(values[~np.isnan(values)])
    places = np.searchsorted(values, cuts)
    leeway = len(values) // 400
    lows = values[np.clip(places - 1 - leeway, 0, len(values) - 1)].tolist()
    highs = values[np.clip(places + leeway, 0, len(values) - 1)].tolist()
    return np.unique(np.array([_roundest(low, high) for low, high in zip(lows, highs, strict=True)], float))


def _merged(counts: np.ndarray, most: int, fewest: int) -> np.ndarray:
    """For ordered cells, their groups. Neighbours are joined, the small first, until none is too small or too many."""
    sizes = counts.tolist()
    groups = np.arange(len(counts))
    while len(sizes) > most or (len(sizes) > 1 and min(sizes) < fewest):
        place = min(range(len(sizes) - 1), key=lambda at: (min(sizes[at : at + 2]) >= fewest, sum(sizes[at : at + 2])))
        sizes[place : place + 2] = [sizes[place] + sizes[place + 1]]
        groups[groups > place] -= 1
    return groups


def _grouped(counts: np.ndarray, special: np.ndarray, most: int, fewest: int, *, ordered: bool) -> np.ndarray:
    """Cell 0 holds the gaps. It gets the rare categories too, and joins the largest group if it is still too small.

    Without any row, it has no group: -1. `special` codes come last, each in its own group unless it is rare.
    """
    if ordered:
        groups = np.append(0, 1 + _merged(counts[1:], most, fewest))
    else:
        common = np.argsort(-counts[1:], kind="stable")[: min(most, int((counts[1:] >= fewest).sum()))] + 1
        groups = np.where(np.isin(np.arange(len(counts)), common), np.arange(len(counts)), 0)
    groups = np.append(groups, np.where(special >= fewest, len(counts) + np.arange(len(special)), 0))
    counts = np.append(counts, special)
    unseen = (groups == 0) & (counts[groups == 0].sum() == 0)
    for _ in range(2):
        sizes = np.bincount(groups, counts)
        groups = np.where(sizes[groups] < fewest, sizes.argmax(), groups)
    return np.where(unseen, -1, np.unique(groups, return_inverse=True)[1])


@dataclass(frozen=True)
class Coarse:
    """Groups of the cells of fine `Bins`, found without labels. All columns' groups are numbered in one row."""

    bins: Bins
    groups: np.ndarray
    """`[bins.size]`. It is -1 for gaps and categories that no training row had."""
    joins: Mapping[int, int]
    """By column of numbers, the later column of its special codes. The two are one column of the scorecard."""

    @classmethod
    def fit(
        cls, bins: Bins, codes: np.ndarray, most: int, fewest: int, joins: Mapping[int, int] | None = None
    ) -> "Coarse":
        """A column gets `most` groups, one for gaps and one for each code at most, each of `fewest` rows at least."""
        joins = joins or {}
        counts = np.split(np.bincount((codes + bins.starts).ravel(), minlength=bins.size), bins.starts[1:])
        parts = [np.full(len(one), -1) for one in counts]
        first = 0
        for column in (column for column in range(len(counts)) if column not in joins.values()):
            own = counts[column]
            special = counts[joins[column]][1:] if column in joins else np.zeros(0, int)
            own[0] -= special.sum()
            groups = _grouped(own, special, most, fewest, ordered=column < len(bins.cuts))
            parts[column], of_codes = np.split(np.where(groups >= 0, groups + first, groups), [len(own)])
            if column in joins:
                parts[joins[column]][1:] = of_codes
            first += groups.max() + 1
        return cls(bins, np.concatenate(parts), joins)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Coarse":
        joins = dict(arrays["joins"].tolist()) if "joins" in arrays else {}
        return cls(Bins.from_arrays(arrays), arrays["groups"], joins)

    def arrays(self) -> dict[str, np.ndarray]:
        joins = {"joins": np.array(list(self.joins.items()))} if self.joins else {}
        return self.bins.arrays() | {"groups": self.groups} | joins

    @property
    def kept(self) -> np.ndarray:
        """For each column of the scorecard, that of `bins`."""
        return np.delete(np.arange(len(self.bins.widths)), list(self.joins.values()))

    @property
    def columns(self) -> np.ndarray:
        """For each group, its column of the scorecard."""
        groups, cells = np.unique(self.groups, return_index=True)
        places = np.searchsorted(self.kept, np.arange(len(self.bins.widths)))
        places[list(self.joins.values())] = list(self.joins)
        return np.repeat(places, self.bins.widths)[cells[groups >= 0]]

    def of(self, codes: np.ndarray) -> np.ndarray:
        """`[num_rows, num_columns]`: each value's group."""
        groups = self.groups[codes + self.bins.starts]
        for column, special in self.joins.items():
            groups[:, column] = np.where(codes[:, special] > 0, groups[:, special], groups[:, column])
        return groups[:, self.kept]

    def in_order(self, column: int) -> np.ndarray:
        """The groups of the ranges of this column of `bins`, from the lowest up."""
        cells = self.groups[self.bins.starts[column] :][1 : self.bins.widths[column]]
        return np.array(list(dict.fromkeys(cells.tolist())))

    def _cells(self, group: int, column: int) -> np.ndarray:
        return np.flatnonzero(self.groups[self.bins.starts[column] :][: self.bins.widths[column]] == group)

    def describe(self, group: int, categories: Sequence[Sequence[str]]) -> str:
        def names(column: int) -> list[str]:
            place = column - len(self.bins.cuts)
            cells = self._cells(group, column)
            return [categories[place][number] for number in self.bins.categories[place][cells[cells > 0] - 1]]

        column = int(self.kept[self.columns[group]])
        cells = self._cells(group, column)
        has_gaps = 0 in cells
        if column >= len(self.bins.cuts):
            return " | ".join([*names(column), "(missing or other)"] if has_gaps else names(column))
        cells = cells[cells > 0] - 1
        ends = [-np.inf, *self.bins.cuts[column].tolist(), np.inf]
        ranges = [f"[{ends[cells[0]]:.15g}, {ends[cells[-1] + 1]:.15g})"] if len(cells) else []
        ranges += names(self.joins[column]) if column in self.joins else []
        return " | ".join([*ranges, "(missing)"] if has_gaps else ranges)


def weigh_evidence(bad: np.ndarray, sizes: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's weight of evidence, which is positive where bad rows gather, and each column's information value."""
    shares = [
        np.maximum(counts, 0.5) / np.maximum(np.bincount(columns, counts), 0.5)[columns]
        for counts in (bad, sizes - bad)
    ]
    weights = np.log(shares[0] / shares[1])
    return weights, np.bincount(columns, (shares[0] - shares[1]) * weights)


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

    def reversed_by(self, job: Settings, holding: Holding, weights: np.ndarray) -> np.ndarray:
        """Marks the monotone columns to which a fit has given negative `weights`, as it can beside others like them."""
        signs = np.append(column_signs(job.model.monotone, holding.features), 0)
        return (signs[self.coarse.kept] != 0) & (weights < 0)

    def only(self, columns: np.ndarray) -> "Evidence":
        """With no column selected but among those that are marked."""
        return replace(self, weights=self.weights * columns[self.coarse.columns])


def fewest_in_bin(job: Settings, rows: int) -> int:
    return job.model.bin_rows or max(20, math.ceil(rows / 100))


def sums_learnt(columns: np.ndarray) -> int:
    """All of a column's bins add up to the same total."""
    return len(columns) - len(np.unique(columns))


def coarse_bins(job: Settings, training: Holding, holder: str) -> Coarse:
    """A party other than the holder takes fewer bins where the rows are too few for so many sums over the labels."""
    assert job.model.bins
    bins = training.bins(max(_FINE_BINS, job.model.bins), job.privacy.min_count)
    bins = replace(bins, cuts=list(map(readable, bins.cuts, training.numbers)))
    features = training.features
    places = {name: place for place, name in enumerate((*features.numbers, *features.sparse, *features.categories))}
    joins = {place: places[code_column(name)] for name, place in places.items() if code_column(name) in places}
    for most in range(job.model.bins, 1, -1):
        coarse = Coarse.fit(bins, training.codes(bins), most, fewest_in_bin(job, training.count), joins)
        if training.party == holder or ROWS_PER_SUM * sums_learnt(coarse.columns) <= training.count:
            break
    return coarse


def selected(job: Settings, bad: np.ndarray, sizes: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights, information = weigh_evidence(bad, sizes, columns)
    return weights * (information >= job.model.min_iv)[columns], information


def evidence_of(job: Settings, holding: Holding, coarse: Coarse, sizes: np.ndarray, tally: np.ndarray) -> Evidence:
    """From `tally`, `[2, groups]`: the bad rows and all rows, by their weights. Monotone columns lose some groups."""
    first = np.arange(len(sizes))
    signs = column_signs(job.model.monotone, holding.features)
    for column in np.flatnonzero(signs).tolist():
        groups = coarse.in_order(column)
        bad, every = tally[:, groups]
        first[groups] = groups[joined_until_monotone(bad, every - bad, signs[column])]
    joined = np.unique(first, return_inverse=True)[1]
    coarse = replace(coarse, groups=np.append(joined, -1)[coarse.groups])
    sizes, bad, every = (np.bincount(joined, one) for one in (sizes, *tally))
    weights, information = selected(job, bad, every, coarse.columns)
    return Evidence(coarse, sizes.astype(np.int64), weights * (sizes > 0), information)


def _largest_sum(session: Session, rows: int) -> int:
    """Of weights, as they are encrypted."""
    return 2 * rows << SAMPLE_WEIGHT_BITS if session.is_weighted else rows


def _packing(session: Session, key: PublicKey, rows: int) -> Packing:
    """A weighted row is its weight, with that again in the higher digits if it is bad."""
    largest = _largest_sum(session, rows)
    return Packing(key, largest**2 if session.is_weighted else largest)


def _answer(session: Session, other: str, key: PrivateKey, rows: int) -> None:
    link = session.link
    packing = _packing(session, key.public, rows)
    message = link.recv(other, SIZES)
    sizes = message["sizes"]
    columns = message["columns"]
    if sizes.min() < min(fewest_in_bin(session.job, rows), rows):
        raise RefusalError(f"{other} has a bin under model.bin_rows, whose count would show labels")
    require_rows(session.job, other, rows, sums_learnt(columns))
    sums = ciphers.receive_ciphertexts(link, other, COUNTS, key.public, packing.count(len(sizes)))
    opened = packing.unpack(paillier.decrypt_all(key, sums, session.cores))[: len(sizes)]
    if session.is_weighted:
        tally = np.array([divmod(int(one), _largest_sum(session, rows)) for one in opened]).T / 2**SAMPLE_WEIGHT_BITS
    else:
        tally = np.array([opened, sizes], np.int64)
    weights, information = selected(session.job, tally[0], tally[1], columns)
    told = {"weights": weights, "information": information}
    if session.job.model.monotone:
        told["tally"] = tally * (information >= session.job.model.min_iv)[columns]
    link.send(other, Kind.UPDATE, EVIDENCE, told)


def _ask(session: Session, training: Holding, coarse: Coarse, groups: np.ndarray) -> Evidence:
    link = session.link
    holder = session.holder
    cores = session.cores
    sizes = np.bincount(groups.ravel())
    key = ciphers.receive_key(link, holder)
    labels = ciphers.receive_ciphertexts(link, holder, LABELS, key, len(groups))
    alias = np.argsort(random_words(groups.shape[1]))
    order = np.argsort(random_words(len(sizes)))
    sums = paillier.histograms(key, labels, np.argsort(order)[groups], len(sizes), cores)
    packed = paillier.refresh_all(key, paillier.compress(_packing(session, key, len(groups)), sums, cores), cores)
    link.send(holder, Kind.UPDATE, SIZES, {"sizes": sizes[order], "columns": alias[coarse.columns[order]]})
    ciphers.send_ciphertexts(link, holder, COUNTS, key, packed, kind=Kind.UPDATE)
    message = link.recv(holder, EVIDENCE)
    found = Evidence(coarse, sizes, message["weights"][np.argsort(order)], message["information"][alias])
    if "tally" not in message:
        return found
    is_selected = found.information >= session.job.model.min_iv
    joined = evidence_of(session.job, training, coarse, sizes, message["tally"][:, np.argsort(order)])
    return replace(joined.only(is_selected), information=np.where(is_selected, joined.information, found.information))


def _plaintexts(session: Session, y: np.ndarray, weights: np.ndarray | None) -> list[int]:
    if weights is None:
        return y.astype(int).tolist()
    factors = (y.astype(int) * _largest_sum(session, len(y)) + 1).astype(object)
    return (factors * paillier.fixed_point(weights, SAMPLE_WEIGHT_BITS).astype(object)).tolist()


def weigh(session: Session, train: np.ndarray, y: np.ndarray | None, weights: np.ndarray | None) -> list[Evidence]:
    """For each of the member's holdings. The holder gives `y`, 1 for each bad training row, and any sample weights."""
    link = session.link
    job = session.job
    found = []
    if y is not None and session.others:
        session.report("binning under encryption")
        key = ciphers.publish_key(link, session.others, job.privacy.key_bits)
        labels = paillier.encrypt_all(key, _plaintexts(session, y, weights), session.cores)
        for other in session.others:
            ciphers.send_ciphertexts(link, other, LABELS, key.public, labels)
        for other in session.others:
            _answer(session, other, key, len(train))
    weights = np.ones(len(train)) if weights is None else weights
    for training in (holding.at(train) for holding in session.holdings):
        coarse = coarse_bins(job, training, session.holder)
        groups = coarse.of(training.codes(coarse.bins))
        if y is None:
            found.append(_ask(session, training, coarse, groups))
        else:
            tally = np.array(
                [np.bincount(groups.ravel(), one.repeat(groups.shape[1])) for one in (y * weights, weights)]
            )
            found.append(evidence_of(job, training, coarse, np.bincount(groups.ravel()), tally))
    return found
