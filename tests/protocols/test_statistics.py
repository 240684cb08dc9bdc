"""What the column statistics and the validation tallies open."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from training.federations import federate

from fedweave.data.pool import in_runs
from fedweave.protocols.pools import STATISTICS
from fedweave.tasks.counting import merged_bins, rank_metrics, rank_tally

pytestmark = pytest.mark.needs("rows")

WAYS = {"on shares": {}, "hosted": {"hosts": ["a"]}}


def table(rows=300):
    rng = np.random.default_rng(0)
    columns = {
        "normal": rng.normal(size=rows),
        "money": rng.lognormal(8, 1.5, rows),
        "year": rng.integers(1990, 2020, rows).astype(float),
        "moment": 1.7e9 + rng.normal(0, 100, rows),
        "constant": 0.1,
        "gaps": np.where(np.arange(rows) % 3, rng.normal(5, 1, rows), np.nan),
        "rare": np.where(np.arange(rows) < 2, 41_234.5, 0),
        "thin": np.where(np.arange(rows) < 6, 7.0, 0),
        "lone": np.where(np.arange(rows) < 1, 57.3, np.nan),
        "all but one": np.where(np.arange(rows) < 1, 57.3, 100),
    }
    return pd.DataFrame(columns).assign(label=(np.arange(rows) % 7 < 2).astype(int), split="train")


def agreed(rows, parties="abc", min_count=5, **engine):
    """The schema, the ledgers, and every total that the first party got."""
    heard = []

    def observe(receiver, sender, message):
        if (receiver, message.tag) == ("a", STATISTICS) and "total" in message.payload:
            heard.append(message.payload["total"])

    keys = {
        "task": "classification",
        "parties": {name: {"table": rows[index :: len(parties)]} for index, name in enumerate(parties)},
        "model": {"name": "linear"},
        "training": {"rounds": 1, "validation": 0.0},
        "privacy": {"min_count": min_count},
    }
    outcome = federate(keys, observer=observe, **engine)
    first, *others = (one.model.schema for one in outcome.results.values())
    assert all(first == other for other in others)
    return first, outcome.gates, heard


@pytest.mark.parametrize("way", WAYS)
def test_usual_columns_keep_their_exact_scaling_and_rare_ones_count_as_constant(way):
    rows = table()
    numbers = agreed(rows, **WAYS[way])[0].features.numbers
    for name in ("normal", "money", "year", "moment", "gaps", "thin"):
        assert numbers[name].mean == pytest.approx(rows[name].mean(), rel=1e-9)
        assert numbers[name].deviation == pytest.approx(rows[name].std(ddof=0), rel=1e-6)
    for name, mean in {"constant": 0.1, "rare": 0, "lone": 0, "all but one": 100}.items():
        assert (numbers[name].mean, numbers[name].deviation) == (pytest.approx(mean), 0)
    assert {name for name, one in numbers.items() if one.has_gaps} == {"gaps", "lone"}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("rare", (41_234.5, 3.5)),
        ("lone", (57.3, 9e5)),
        ("all but one", (57.3, 3.0)),
        ("normal", (1e9, 1e15)),
        ("year", (2, 199)),
    ],
)
def test_no_total_depends_on_a_lone_rows_value(way, column, values):
    def seen(value, min_count):
        rows = table()
        rows.loc[0, column] = value
        schema, _, heard = agreed(rows, min_count=min_count, **WAYS[way])
        return schema, np.concatenate(heard).tolist()

    assert seen(values[0], 5) == seen(values[1], 5)
    assert seen(values[0], 1)[1] != seen(values[1], 1)[1]


@pytest.mark.parametrize("way", WAYS)
def test_the_first_sums_do_not_follow_the_usual_rows_and_so_cannot_be_taken_from_the_last(way):
    def seen(moved):
        rows = pd.DataFrame({"visits": np.arange(300) % 5.0, "label": np.arange(300) % 2, "split": "train"})
        rows.loc[[0, 7], "visits"] = 11.37, 2 + moved
        return agreed(rows, **WAYS[way])[2]

    first, second = seen(0), seen(0.5)
    moved = [not np.allclose(one, other, rtol=1e-9, atol=1e-9) for one, other in zip(first, second, strict=True)]
    means = [total for total, has_moved in zip(first, moved, strict=True) if has_moved and len(total) <= 4]
    assert len(means) == 1


def test_two_parties_get_coarse_statistics_and_no_sum():
    rows = table()
    schema, gates, heard = agreed(rows, "ab")
    assert not heard
    assert {kind for (kind, _), one in gates["a"].ledger.items() if STATISTICS in one.topics} == {"sealed", "totals"}
    numbers = schema.features.numbers
    for name in ("normal", "money", "year", "moment", "gaps", "thin"):
        deviation = rows[name].std(ddof=0)
        assert 0 < abs(numbers[name].mean - rows[name].mean()) < deviation / 24
        assert numbers[name].deviation == pytest.approx(deviation, rel=0.05)
    assert not any(numbers[name].deviation for name in ("constant", "rare", "lone", "all but one"))
    assert schema.labels.counts[0] == pytest.approx(np.bincount(rows.label), rel=0.06)


def test_two_parties_of_which_one_hosts_the_coordinator_disclose_their_statistics_as_updates():
    ledger = agreed(table(), "ab", hosts=["a"])[1]["b"].ledger
    assert STATISTICS in ledger["update", "a"].topics


@pytest.mark.parametrize("parties", ["ab", "abc"])
def test_a_rare_sparse_column_takes_the_usual_size(parties):
    rng = np.random.default_rng(0)
    values = 3.0 * (rng.random((300, 220)) < 0.06)
    values[:, 0] = np.where(np.arange(300) < 2, 11.5, 0)
    rows = pd.DataFrame(values).add_prefix("w").assign(label=np.arange(300) % 2, split="train")
    sizes = agreed(rows, parties)[0].features.sparse
    assert sizes == dict.fromkeys(rows.columns[:-2], 3.0)


def test_runs_hold_enough_rows_each():
    assert [run.tolist() for run in in_runs(np.array([1, 0, 7, 2, 0, 2, 1]), 5)] == [[6, 5, 3], [2, 0]]
    assert in_runs(np.array([2, 0, 2]), 5) == []


def test_merged_score_bins_hold_enough_rows_and_keep_the_auc():
    rng = np.random.default_rng(0)
    y = (rng.random((900, 1)) < 0.2).astype(float)
    scores = 1 / (1 + np.exp(-rng.normal(y, 1)))
    parts = [merged_bins(rank_tally(scores[at::3], y[at::3], exact=False).total(), 5) for at in range(3)]
    assert all(set(part.sum(axis=1).ravel()).isdisjoint({1, 2, 3, 4}) for part in parts)
    assert rank_metrics(sum(parts)[0])["auc"] == pytest.approx(roc_auc_score(y, scores), abs=0.003)


@pytest.mark.parametrize(("validated", "opens"), [(4, False), (60, True)])
def test_the_coordinator_sees_no_score_bin_and_no_loss_of_a_few_rows(validated, opens):
    rows = table()[["normal", "money", "label", "split"]]
    rows.loc[: validated - 1, "split"] = "val"
    vectors = []

    def observe(receiver, sender, message):
        if message.tag == "validation totals":
            vectors.append(message.payload["vector"])

    parties = {name: {"table": rows[index::3]} for index, name in enumerate("abc")}
    training = {"rounds": 1, "validation": 0.0}
    federate(
        {"task": "classification", "parties": parties, "model": {"name": "linear"}, "training": training},
        observer=observe,
    )
    assert bool(vectors) == opens
    if opens:
        bins = (np.sum(vectors[:3], axis=0)[-2048:] / 2**28).reshape(2, -1).sum(axis=0)
        assert bins.sum() == validated
        assert bins[bins > 0].min() >= 5
