import kit
import numpy as np
import pandas as pd
import pytest
import views
from audit_kit import found
from federation.memory import deploy, predictions
from sealed_kit import FIVE_KINDS, kinds

import fedweave


def _job():
    keys, table = views.credit_job(2000)
    return keys | {"model": {"name": "linear", "scorecard": True, "bins": 5}}, table


def _in_bin(values, title):
    low, high = map(float, title.strip("[)").split(", "))
    return (low <= values) & (values < high)


def test_the_points_add_up_and_each_bin_has_its_true_evidence(tmp_path):
    keys, table = _job()
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert kinds(result) == FIVE_KINDS | {"update"}
    assert result.test["federated"]["auc"] == pytest.approx(result.test["pooled"]["auc"], abs=0.005)
    assert result.test["federated"]["auc"] > 0.93
    cards = pd.concat(map(pd.read_csv, tmp_path.glob("run/parties/*/scorecard.csv")))
    points = np.full(len(table), cards.points[cards.bin == "(every row)"].item())
    train = table[table.split == "train"]
    for line in cards[cards.bin.str.startswith("[")].itertuples():
        points += line.points * _in_bin(table[line.column], line.bin).to_numpy()
        inside = train.label[_in_bin(train[line.column], line.bin)]
        assert line.rows == len(inside)
        shares = max(inside.sum(), 0.5) / train.label.sum(), max((1 - inside).sum(), 0.5) / (1 - train.label).sum()
        assert line.woe == pytest.approx(np.log(shares[0] / shares[1]))
    scored = kit.predictions(tmp_path / "run").loc[table.id]
    np.testing.assert_allclose(scored.points, points, atol=0.5)
    assert scored.score_1.mean() == pytest.approx(table.label.mean(), abs=0.02)


@pytest.mark.slow
def test_the_audit_measures_what_the_points_tell():
    told = found(fedweave.run(_job()[0], audit=True), "label inference", "weights of evidence")
    assert (told.value > 0.7).all()


@pytest.mark.slow
def test_across_machines(federation):
    for party in "abc":
        federation.allow(party, disclose=["overlap", "update"])
    keys = deploy(federation, _job()[0])
    federation.train(keys)
    federation.predict({key: keys[key] for key in ("task", "setting", "parties")})
    assert predictions(federation, "predictions/scores", "a").equals(predictions(federation, "runs/run", "a"))
