import alerts_kit
import numpy as np
import pytest
from alerts_kit import read, table_job
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.core.card.groups import SMALLER, Hiding, by_name, calendar_steps, in_order, number_steps

TABLE = alerts_kit.accounts(900)
TABLE = TABLE.assign(
    label=np.where(np.arange(900) % 7, TABLE.label, 1 - TABLE.label), branch=np.tile(["<b>east", "west", "west"], 300)
)
TABLE.loc[TABLE[TABLE.split == "test"].index[:2], "branch"] = "Lone Street"


def test_the_card_measures_the_test_rows_by_a_column_that_is_no_input(tmp_path):
    keys = table_job(TABLE, rounds=3, data={"ignore": ["branch"]}, report={"by": "branch"})
    card = fedweave.run(keys, tmp_path).card
    rows = TABLE.merge(read(tmp_path, "a", "predictions.csv").merge(read(tmp_path, "b", "predictions.csv"), "outer"))
    tested = rows[rows.split == "test"]
    west, others = card.groups
    assert (west.title, others.title) == ("west", SMALLER)
    for group, own in ((west, tested[tested.branch == "west"]), (others, tested[tested.branch != "west"])):
        assert (group.rows, group.observed) == (len(own), pytest.approx(own.label.mean()))
        assert group.predicted == pytest.approx(own.score_1.mean())
        assert group.metrics["auc"] == pytest.approx(roc_auc_score(own.label, own.score_1))
    assert {one.title: one.rows for one in card.splits} == dict(rows.split.value_counts())
    assert sum(one.rows * one.observed for one in card.calibration) == pytest.approx(tested.label.sum())
    page = (tmp_path / "report.html").read_text()
    assert "Test rows by branch" in page and f"{west.metrics['auc']:.3f}" in page
    assert "Lone Street" not in page + (tmp_path / "result.json").read_text()


def test_a_missing_column_is_named_before_any_training():
    with pytest.raises(fedweave.InputError, match=r"report\.by: .* 'brunch'.*branch"):
        fedweave.check(table_job(TABLE, report={"by": "brunch"}))


@pytest.mark.parametrize("seed", range(30))
def test_no_group_nor_what_they_leave_shows_a_few_rows_to_any_party(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(5, 300)
    party = rng.choice(3, count, p=[0.8, 0.15, 0.05])
    values = rng.exponential(10 ** rng.uniform(0, 3), count).round()
    rows = np.arange(count)
    hides = Hiding(party, 5)
    cuts = [in_order(*steps(values), rows, hides) for steps in (calendar_steps, number_steps)]
    for groups in (*cuts, by_name(values.astype(str), rows, hides)):
        members = [own for _, own in groups]
        assert not hides(rows) or sorted(np.concatenate(members)) == list(rows)
        for own in members:
            assert len(own) >= 5
            assert all(not 0 < np.sum(party[own] != one) < 5 for one in range(3))


def test_no_title_has_the_value_of_a_few_rows():
    values = np.repeat([17, 100, 200, 250, 251, 300, 999], [1, 9, 9, 3, 3, 9, 2])
    groups = in_order(*number_steps(values), np.arange(len(values)), Hiding(np.zeros(len(values), int), 5))
    assert [title for title, _ in groups] == ["100, with smaller groups", "200", SMALLER, "300, with smaller groups"]
