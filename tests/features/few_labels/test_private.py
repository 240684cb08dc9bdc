"""FedSSL-DP, and the attack on the generator."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from few_labels_kit import blobs, job, mixed, pictures
from PIL import Image
from runs.test_resume import stop
from scipy.stats import norm

import fedweave
from fedweave import InputError
from fedweave.features.few_labels.model import Classifier, FedSSL, Lessons
from fedweave.features.few_labels.trainer import LABELLED, TURN, UNLABELLED
from fedweave.nn.plain import CNN
from fedweave.privacy.clipping import Clipper
from fedweave.privacy.noise import Gaussian

pytest.importorskip("dp_accounting", reason="needs the dp extra")
PRIVATE = {"epsilon": 4.0, "bounds": {"*": [-3, 4]}}


def messages(keys, **options):
    seen = []
    return fedweave.run(keys, observer=lambda *message: seen.append(message), **options), seen


def test_labelled_parties_take_turns_until_their_budget_is_spent_and_the_others_go_on():
    result, seen = messages(mixed(privacy=PRIVATE | {"labelled_rounds": 2}, training={"rounds": 4}))
    assert [sender for _, sender, one in seen if one.tag == TURN] == ["a", "c", "a", "c"]
    steps = [one.payload["step"] for _, _, one in seen if one.tag == TURN]
    given = [one.payload["parameters"] for _, _, one in seen if one.payload.get("own turn")]
    assert np.array_equal(given[1], given[0] + steps[0]) and all(np.all(step != 0) for step in steps[:1])
    assert result.curves["federated"].best_round == 4 and result.parties["b"].dp == []
    (guarantee,) = result.parties["c"].dp
    assert guarantee["only"] == LABELLED and any("unlabelled rows" in one for one in guarantee["not_covered"])
    # Two Gaussian releases of all rows are one with less noise, whose delta has a closed form (Balle and Wang, 2018).
    spend, epsilon = guarantee["releases"][LABELLED], guarantee["epsilon"]
    noise = spend["noise"] / 2**0.5
    delta = norm.cdf(0.5 / noise - epsilon * noise) - np.exp(epsilon) * norm.cdf(-0.5 / noise - epsilon * noise)
    assert (spend["rate"], spend["steps"]) == (1, 2) and 3.99 < epsilon <= 4 and delta == pytest.approx(1e-5, rel=0.01)
    assert {"update"} <= {one.kind for one in result.parties["a"].disclosed if TURN in one.topics}


@pytest.mark.parametrize("build", [mixed, pictures])
def test_labelled_rows_reach_the_model_through_the_noisy_gradient_alone(build, monkeypatch):
    monkeypatch.setattr(Gaussian, "__call__", lambda self, values: np.cos(np.arange(len(values))))
    keys, other = (build(privacy=PRIVATE if build is mixed else {"epsilon": 4.0}) for _ in range(2))
    for (rows,) in (party.values() for party in other["parties"].values()):
        labelled = rows.index[(rows.label != "") & (rows.split == "train")]
        rows.loc[labelled, "label"] = np.roll(rows.label[labelled], 1)
        rows.loc[labelled, rows.columns.intersection(["x0", "image"])] = rows.iloc[-1].get("image", 3.0)
    first, second = (fedweave.run(one) for one in (keys, other))
    assert first.model_version == second.model_version and first.curves == second.curves


def test_the_joint_gradient_of_each_row_is_clipped_as_one():
    torch.manual_seed(0)
    network = CNN((1, 10, 10), 3, channels=2, layers=1, hidden=4)
    model, rows = FedSSL(Classifier(network), (1, 10, 10), generates=True).double(), torch.rand(6, 1, 10, 10).double()
    lessons = Lessons.drawn(rows, rows.flip(2), torch.arange(6) % 3, torch.ones(6), 3)

    def loss(places):
        return model.class_loss(some := lessons[torch.from_numpy(places)]) + model.generative_loss(some, 0.5)

    clipper = Clipper(model, loss, 0.1, np.arange(3))
    each = [torch.autograd.grad(loss(np.array([row])), list(model.parameters())) for row in range(6)]
    each = [torch.cat([part.ravel() for part in one]) for one in each]
    assert clipper.quick and min(one.norm() for one in each) > 0.1
    assert clipper.clipped_sum(np.arange(6)) == pytest.approx(sum(0.1 * one / one.norm() for one in each).numpy())


def test_one_noisy_step_is_enough_to_learn():
    tables = [blobs(60, 0, 200, 0), blobs(0, 300, 0, 1), blobs(60, 0, 0, 2)]
    result = fedweave.run(job(tables, privacy=PRIVATE | {"epsilon": 8.0}, training={"rounds": 4}))
    assert result.test["federated"]["accuracy"] > 0.8


def test_unlabelled_rows_can_have_the_epsilon_too():
    result = fedweave.run(mixed(privacy=PRIVATE | {"protect_unlabelled": True}))
    spent = {name: list(party.dp[0]["releases"]) for name, party in result.parties.items()}
    assert spent == {"a": [LABELLED], "b": [UNLABELLED], "c": [LABELLED, UNLABELLED]}
    assert all(3.9 < party.dp[0]["epsilon"] <= 4 and "only" not in party.dp[0] for party in result.parties.values())
    assert result.parties["b"].dp[0]["releases"][UNLABELLED]["steps"] == 4
    assert not any(result.curves["federated"].train_loss)


def test_a_resumed_run_takes_no_turn_twice_and_another_cannot_go_on_from_it(tmp_path):
    keys = mixed(privacy=PRIVATE, training={"rounds": 4})
    stop(keys, tmp_path / "run", at=1, killed=True)
    result, seen = messages(keys, out=tmp_path / "run", resume=True)
    assert not [one for _, _, one in seen if one.tag == TURN]
    assert result.parties["a"].dp[0]["releases"][LABELLED]["steps"] == 1
    for later in (keys, mixed()):
        with pytest.raises(InputError, match="train afresh"):
            fedweave.run(later, start_from=tmp_path / "run")


def test_unlabelled_validation_rows_do_not_train_and_there_must_be_others():
    keys = mixed(privacy=PRIVATE)
    keys["parties"]["b"]["table"].loc[:39, "split"] = "val"
    told = [one.payload for _, sender, one in messages(keys)[1] if sender == "b" and "sizes" in one.payload]
    assert [one["sizes"]["unlabelled"] for one in told] == [50]
    with pytest.raises(InputError, match="needs unlabelled rows"):
        fedweave.check(job([blobs(6, 0, 0, 0)], privacy=PRIVATE))


def test_the_audit_finds_labelled_pictures_in_a_generator_that_learned_them_and_not_under_noise():
    rng = np.random.default_rng(0)

    def blots(labels, split):
        files = [io.BytesIO() for _ in labels]
        for file in files:
            Image.fromarray(rng.integers(256, size=(3, 3), dtype=np.uint8)).resize((8, 8)).save(file, "PNG")
        return pd.DataFrame({"label": labels, "split": split, "image": [file.getvalue() for file in files]})

    tables = [pd.concat([blots([*"uvwxyz"], "train"), blots([*"uvwxyz"] * 5, "test")]), blots([""] * 9, "train")]

    def recovery(model, **keys):
        keys = job(tables, "images", model={"channels": 2, "hidden": 8} | model, **keys)
        found = fedweave.run(keys, audit=True).details["audit"]["attacks"]
        return next(one for one in found if one["source"] == "samples of the generator")

    assert recovery({"pseudo_labels": 0.0}, training={"rounds": 8, "local_steps": 40})["succeeded"]
    protected = recovery({}, privacy={"epsilon": 1.0})
    assert protected["value"] < 0.8
