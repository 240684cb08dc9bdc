import alerts_kit
import numpy as np
import pandas as pd
import pytest
from alerts_kit import read, table_job

import fedweave
from fedweave.core.intervals import fewest_rows, half_width

TABLE = alerts_kit.accounts(1200)
SPREAD = np.tile([1, 10], 600)
"""Of the labels of a, and of b."""
TABLE = TABLE.assign(label=np.log(TABLE.amount) + SPREAD * np.random.default_rng(1).normal(size=1200))


@pytest.mark.parametrize(("rows", "coverage"), [(9, 0.9), (19, 0.9), (24, 0.8), (39, 0.95)])
def test_of_exchangeable_rows_exactly_the_promised_share_is_covered(rows, coverage):
    residuals = np.random.default_rng(rows).random(rows + 1)
    inside = [one <= half_width(np.delete(residuals, place), coverage) for place, one in enumerate(residuals)]
    assert np.mean(inside) == pytest.approx(coverage)
    assert half_width(residuals[: fewest_rows(coverage)], coverage) is not None
    assert half_width(residuals[: fewest_rows(coverage) - 1], coverage) is None


def test_each_party_calibrates_on_its_own_validation_rows_and_sends_nothing_for_it(tmp_path):
    def run(folder, coverage):
        sent = []
        keys = table_job(TABLE, task="regression", rounds=3, report={"coverage": coverage})
        fedweave.run(keys, tmp_path / folder, observer=lambda to, sender, message: sent.append((to, message.tag)))
        return keys, sent

    keys, sent = run("run", 0.8)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    for party in "ab":
        rows = read(tmp_path / "run", party, "predictions.csv").merge(TABLE[["id", "label"]])
        errors = (rows.label - rows.prediction).abs()[rows.split == "val"]
        width = np.quantile(errors, 0.8 * (1 + 1 / len(errors)), method="inverted_cdf")
        np.testing.assert_allclose([rows.upper - rows.prediction, rows.prediction - rows.lower], width, rtol=1e-5)
        assert 0.7 < rows.label.between(rows.lower, rows.upper)[rows.split == "test"].mean() < 0.9
        np.testing.assert_allclose(read(tmp_path / "again", party, "predictions.csv").upper, rows.upper, rtol=1e-6)
        served = fedweave.load_predictor(tmp_path / "run" / "parties" / party / "model")
        np.testing.assert_allclose(served.predict(keys["parties"][party]["table"])["lower"], rows.lower, rtol=1e-6)
    with pytest.raises(fedweave.InputError, match="coverage: is fixed when a model is trained"):
        fedweave.predict(tmp_path / "run", keys | {"report": {"coverage": 0.95}}, tmp_path / "wider")

    _, without = run("too few", 0.999)
    assert read(tmp_path / "too few", file="predictions.csv").lower.isna().all()
    assert "takes 999 validation rows" in (tmp_path / "too few" / "result.json").read_text()
    assert without == sent


def test_classes_take_no_coverage():
    with pytest.raises(fedweave.InputError, match=r"report\.coverage"):
        fedweave.check(table_job(alerts_kit.accounts(60), report={"coverage": 0.8}))


@pytest.mark.slow
def test_the_intervals_on_esol_cover_about_nine_in_ten(real_data, tmp_path):
    table = pd.read_csv(real_data / "esol" / "molecules.csv", dtype={"id": str}).drop(columns="name")
    fedweave.run({"task": "graph-regression", "parties": {"a": {"table": table}}}, tmp_path)
    tested = read(tmp_path, file="predictions.csv").merge(table).query("split == 'test'")
    assert 0.85 <= tested.label.between(tested.lower, tested.upper).mean() <= 0.95
