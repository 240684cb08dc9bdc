"""No privacy key changes the positive class, the metric or the rows that test."""

import halves
import kit
import numpy as np
import pandas as pd
import pytest
import views
from sklearn.metrics import average_precision_score

import fedweave
from fedweave.errors import InputError

WORDS = {0: "ok", 1: "fraud"}
"""The rare class is the earlier in the alphabet."""
HIDE_COUNTS = [{"unit": unit, "epsilon": 3.0} for unit in ("record", "party", "node", "label")]
KEEP_COUNTS = [
    {"unit": "edge", "epsilon": 3.0},
    {"unit": "scores", "epsilon": 3.0, "folds": 2},
    {"cross_edges": "scores", "folds": 2},
    {"cross_edges": "exact"},
    {"secure_aggregation": False},
    {"min_count": 50},
    {"min_parties": 2},
    {"shared_nodes": True},
    pytest.param({"encryption": "paillier"}, marks=pytest.mark.slow),
]


def job(privacy, names=WORDS, **tables):
    toy = kit.toy(240, classes=8)
    toy.nodes["label"] = (toy.nodes.label == 0).astype(int).map(names)
    return kit.job(toy.parties(), privacy=privacy, training={"rounds": 2}, **tables)


def meaning(keys, folder):
    """Each figure is checked against the predictions, for the class that the result calls positive."""
    result = fedweave.run(keys, folder)
    tested = kit.predictions(folder).query("split == 'test'")
    truth = pd.concat(party["nodes"] for party in keys["parties"].values()).set_index("id").label[tested.index]
    expected = average_precision_score(truth.astype(str) == result.positive, tested[f"score_{result.positive}"])
    assert result.test["federated"]["average_precision"] == pytest.approx(expected, abs=1e-3)
    return (
        result.positive,
        result.metric,
        list(result.test["federated"]),
        result.details["alerts"]["class"],
        [*truth.index],
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return meaning(job({}), tmp_path_factory.mktemp("plain") / "run")


@pytest.mark.parametrize("privacy", [*HIDE_COUNTS, *KEEP_COUNTS], ids=lambda keys: "-".join(map(str, keys.items())))
def test_a_privacy_key_leaves_the_meaning_of_the_result(plain, privacy, tmp_path):
    data = {"positive": "fraud"} if privacy in HIDE_COUNTS else {}
    assert plain[0] == "fraud"
    assert meaning(job(privacy, data=data), tmp_path / "run") == plain


@pytest.mark.parametrize("privacy", HIDE_COUNTS, ids=lambda keys: keys["unit"])
@pytest.mark.parametrize("command", [fedweave.check, fedweave.run])
def test_words_need_a_named_positive_where_an_epsilon_hides_the_rarer(command, privacy):
    with pytest.raises(InputError, match=r"set data\.positive"):
        command(job(privacy))


def test_alerts_stay_with_a_rare_zero_under_an_epsilon(tmp_path):
    found = meaning(job(HIDE_COUNTS[0], {0: 1, 1: 0}, report={"alert_budget": 0.1}), tmp_path / "run")
    assert (found[0], found[3]) == ("1", "0")


def test_counts_that_are_released_anyway_settle_the_positive_class():
    keys = job(HIDE_COUNTS[0])
    assert fedweave.run(keys, overrides={"training.class_weight": "balanced"}).positive == "fraud"


def test_a_vertical_holder_keeps_its_positive_class_under_label_privacy():
    parties, _ = views.table_views(200)
    parties["a"]["table"]["label"] = parties["a"]["table"].label.map(WORDS)
    keys = views.job(parties, "classification", privacy=HIDE_COUNTS[-1], training={"rounds": 1})
    assert fedweave.run(keys).positive == "fraud"


def test_transfer_under_label_privacy_needs_a_named_positive():
    parties, _ = halves.halves(classes=2)
    holder = next(party for party in parties.values() if "label" in party["table"])
    holder["table"]["label"] = np.where(np.arange(len(holder["table"])) % 4, "ok", "fraud")
    with pytest.raises(InputError, match=r"set data\.positive"):
        fedweave.check(halves.job(parties, privacy=HIDE_COUNTS[-1]))


def test_going_on_from_a_model_cannot_name_another_positive_class(tmp_path):
    fedweave.run(job({}), tmp_path / "run")
    assert fedweave.run(job({}, data={"positive": "fraud"}), start_from=tmp_path / "run").positive == "fraud"
    with pytest.raises(InputError, match="positive class of the earlier model is 'fraud'"):
        fedweave.run(job({}, data={"positive": "ok"}), start_from=tmp_path / "run")
