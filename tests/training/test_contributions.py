"""Shapley values from updates, in real runs."""

import dealt
import numpy as np
import pytest
import torch
from torch import nn

import fedweave
from fedweave import InputError

VALUED = {"report": {"contributions": True}}


def by_party(result, figure="shapley"):
    return {name: one[figure] for name, one in result.details["contributions"]["parties"].items()}


def test_values_add_up_with_twins_equal_a_null_player_at_zero_and_shuffled_labels_last(tmp_path):
    keys = dealt.job(dealt.table(600), "abc", model={"name": "linear"}, training={"learning_rate": 0.1}, **VALUED)
    tables = {name: party["table"] for name, party in keys["parties"].items()}
    train = tables["b"].split == "train"
    tables["b"].loc[train, "label"] = np.random.default_rng(0).permutation(tables["b"].label[train])
    keys["parties"] = {name: {"table": one} for name, one in (tables | {"twin": tables["a"]}).items()}
    keys["parties"]["c"]["table"] = tables["c"].query("split != 'train'")
    result = fedweave.run(keys, tmp_path / "run")
    values, curve = by_party(result), result.curves["federated"]
    # A linear model starts at zero, which ranks no row above another.
    assert sum(values.values()) == pytest.approx(curve.validation_metric[curve.best_round] - 0.5)
    assert values["a"] == pytest.approx(values["twin"]) and values["c"] == pytest.approx(0, abs=1e-12)
    assert (
        values["b"] < values["a"] / 2
        and min(by_party(result, "leave_one_out").items(), key=lambda one: one[1])[0] == "b"
    )
    assert sum(by_party(result, "payout").values()) == pytest.approx(1)
    told = {one.to for one in result.parties["a"].disclosed if one.kind == "update"}
    assert told == {"coordinator", "b", "c", "twin"}
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Who contributed what" in page and "The worst party, and the spread" in page


def test_one_rounds_values_are_those_of_the_formula():
    def zeros(in_channels, out_channels):
        torch.nn.init.zeros_((layer := nn.Linear(in_channels, out_channels, bias=False)).weight)
        return layer

    # Standardising changes nothing: each party's training rows have mean 0 and deviation 1 in both columns.
    rows = dealt.table(24)[["id"]].assign(split=np.repeat(["train", "val"], [16, 8]), x=np.tile([1, 1, -1, -1], 6))
    rows["label"] = rows.x * np.where(rows.index.isin([13, 15]), -1.0, 1.0)
    training = {"rounds": 1, "strategy": "gradient", "optimizer": "sgd", "learning_rate": 0.25, "weight_decay": 0.0}
    keys = dealt.job(rows, "ab", "regression", model={"name": zeros}, training=training, **VALUED)
    # The step gives the weight 0.5 * mean(x * label): 0.5 from a, 0.25 from b. The error is 1 minus that.
    worth = {"a": 0.5, "b": 0.25, "both": 0.375}
    result = fedweave.run(keys)
    assert by_party(result) == pytest.approx({"a": (0.5 + 0.125) / 2, "b": (0.25 - 0.125) / 2})
    assert by_party(result, "leave_one_out") == pytest.approx(
        {"a": worth["both"] - worth["b"], "b": worth["both"] - worth["a"]}
    )


def test_sampled_values_add_up_survive_a_resume_and_leave_the_model_as_it_was(tmp_path):
    training = {"strategy": "fedavg", "local_steps": 2, "checkpoint_every": 2}
    keys = dealt.job(
        dealt.table(), "abcde", model={"hidden": 4}, training=training, report={"contributions": True, "coalitions": 4}
    )

    def interrupt(title, done, total):
        if (title, done) == ("training", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", progress=interrupt)
    result = fedweave.run(keys, tmp_path / "run", resume=True)
    found = result.details["contributions"]
    assert found == fedweave.run(keys).details["contributions"]
    assert not found["exact"] and all(by_party(result, "error").values())
    assert sum(by_party(result).values()) == pytest.approx(found["end"] - found["start"])
    plain = fedweave.run(keys | {"report": {}}).curves["federated"]
    assert result.curves["federated"].validation_loss[1:] == pytest.approx(plain.validation_loss[1:], rel=1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        {"privacy.secure_aggregation": True},
        {"training.strategy": "fedbuff"},
        {"training.parties_per_round": 2},
        {"training.validation": 0},
        {"topology": "peers"},
    ],
)
def test_unsound_pairs_are_refused(keys):
    with pytest.raises(InputError, match=r"report\.contributions"):
        fedweave.run(dealt.job(dealt.table().query("split != 'val'"), **VALUED), overrides=keys)
