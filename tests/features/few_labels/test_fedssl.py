"""Learning from few labels."""

import kit
import numpy as np
import pandas as pd
import pytest
import torch
from features.rows.test_rows import reviews
from few_labels_kit import blobs, job, mixed, pictures
from runs.test_resume import resume_and_compare, stop

import fedweave
from fedweave import InputError
from fedweave.features.few_labels.model import Classifier, FedSSL, Lessons
from fedweave.features.few_labels.settings import LADDER
from fedweave.features.few_labels.trainer import balanced
from fedweave.nn.augment import augmented
from fedweave.nn.plain import MLP
from fedweave.store.model import load_model


def test_unlabelled_rows_beat_the_labels_alone_and_the_report_says_what_each_part_added(tmp_path):
    tables = [blobs(3, 0, 200, 0), blobs(0, 300, 200, 1), blobs(0, 300, 200, 2)]
    keys = job(tables, model={"confidence": 0.6, "hidden": 16}, training={"rounds": 12, "local_steps": 5})
    result = fedweave.run(keys, tmp_path, compare=True)
    assert list(result.variants) == list(LADDER)
    accuracy = [one["accuracy"] for one in (*result.variants.values(), result.test["federated"])]
    assert accuracy[-1] > max(0.9, *accuracy[:2])
    assert [one["value"] for one in result.details["few_labels"]["gains"]] == pytest.approx(np.diff(accuracy))
    assert result.curves["federated"].best_round == 12
    page = (tmp_path / "report.html").read_text()
    assert "The generator added nothing" in page and "Generated: c0" in page
    assert not [one for one in result.warnings if "teaches" in one or "validation" in one]


def test_a_round_is_the_mean_with_a_fixed_share_for_the_labels():
    """With no pseudo label trusted, only the labelled parties move the model: by their share of a whole step."""

    def moved(**keys):
        seen = []
        model = {"blend": 0.0, "augment": False} | keys
        training = {"rounds": 1, "local_steps": 1, "labelled_share": 0.25, "server_learning_rate": 1.0}
        tables = [blobs(6, 0, 0, 0), blobs(0, 500, 0, 1), blobs(3, 0, 0, 2)]
        fedweave.run(job(tables, model=model, training=training), observer=lambda *message: seen.append(message))
        first, *_, last = (one.payload["parameters"] for _, _, one in seen if one.tag == "model weights")
        return last - first

    assert np.abs(whole := moved(pseudo_labels=0.0)).max() > 1e-3
    assert moved(confidence=0.999) == pytest.approx(whole / 4, abs=1e-6)


def test_no_test_or_validation_row_trains():
    def version(spoil):
        tables = [blobs(6, 20, 20, seed) for seed in range(3)]
        for table in tables:
            table.loc[36:, "split"] = "val"
            if spoil:
                table.loc[26:, ["x0", "label"]] = 50.0, "other"
        return fedweave.run(job(tables)).model_version

    assert version(False) == version(True)


@pytest.mark.parametrize(("labelled", "kind"), [(1, "update"), (3, "totals")])
def test_unlabelled_parties_are_not_counted_on_to_hide_a_labelled_one(labelled, kind):
    result = fedweave.run(job([blobs(6 * (seed < labelled), 20, 0, seed) for seed in range(4)]))
    told = [one for one in result.parties["a"].disclosed if one.to == "coordinator" and "model updates" in one.topics]
    assert {one.kind for one in told} == {kind}


def test_each_loss_reaches_only_its_own_network(monkeypatch):
    torch.manual_seed(0)
    model, rows = FedSSL(Classifier(MLP([5, 4, 3])), [5], generates=True), torch.randn(7, 5)
    lessons = Lessons.drawn(rows, rows, torch.arange(7) % 3, torch.ones(7), 3)

    def gradients(blend):
        model.zero_grad()
        model.generative_loss(lessons, blend).backward()
        return {
            name: torch.cat([one.grad.ravel() for one in part.parameters()]) for name, part in model.named_children()
        }

    without, blending = gradients(0.0), gradients(1.0)
    assert not without["classifier"].any() and blending["classifier"].any()
    assert all(torch.equal(without[name], blending[name]) for name in ("generator", "discriminator"))
    monkeypatch.setattr("fedweave.features.few_labels.model._REALISM", 1.0)
    fooling = gradients(0.0)
    assert torch.equal(fooling["discriminator"], without["discriminator"])
    assert not torch.equal(fooling["generator"], without["generator"])


def test_balancing_gives_each_class_its_share_and_keeps_the_order_within_it():
    logits = torch.randn(400, 3, generator=torch.Generator().manual_seed(0)) + torch.tensor([2.0, 0, 0])
    chances = balanced(logits, shares := torch.tensor([0.2, 0.3, 0.5]), 1.0)
    assert chances.mean(dim=0) == pytest.approx(shares, abs=0.01)
    assert (chances.log() - logits).diff(dim=1).std(dim=0).max() < 1e-4
    assert torch.equal(balanced(logits, shares, 0.0), logits.softmax(dim=1))


@pytest.mark.parametrize("shape", [(3, 9, 14), (1, 1, 1), (20,)])
def test_augmenting_a_row_does_not_look_at_the_others(shape):
    rows = torch.rand(4, *shape) + 0.01
    results = []
    for batch in (rows, torch.cat([rows[:1], rows[1:] / 2])):
        torch.manual_seed(0)
        results.append(augmented(batch, mirror=True))
    assert torch.equal(results[0][0], results[1][0]) and not torch.equal(results[0], rows)


def test_pictures_show_their_samples_in_the_report_alone_and_predict_as_they_trained(tmp_path):
    fedweave.run(pictures(), tmp_path / "run")
    assert (tmp_path / "run/report.html").read_text().count("data:image/jpeg") == 2
    assert "data:image" not in (tmp_path / "run/result.json").read_text()
    names = {name.partition(".")[0] for name in load_model(tmp_path / "run/parties/b/model").weights}
    assert names == {"classifier", "generator", "discriminator"}
    fedweave.predict(tmp_path / "run", pictures(), tmp_path / "scores")
    assert kit.scores(tmp_path / "scores") == pytest.approx(kit.scores(tmp_path / "run"))


def test_texts_are_learned():
    tables = [reviews(count) for count in (60, 70, 80)]
    tables[1]["label"] = ""
    keys = job(
        tables, data={"text": "review"}, model={"buckets": 256, "ngrams": 2}, training={"rounds": 5, "local_steps": 5}
    )
    assert fedweave.run(keys).test["federated"]["accuracy"] > 0.9


def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path):
    stop(keys := mixed(training={"rounds": 5}), tmp_path / "run")
    assert ("training", 0) not in resume_and_compare(keys, tmp_path / "run")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        pytest.param({"task": "regression"}, "fedssl cannot do regression", marks=pytest.mark.needs("rows")),
        ({"training": {"validation": 0.1}}, "too few"),
        ({"training": {"aggregation": "median"}}, "must count in every round"),
        pytest.param(
            {"model": {"name": "mlp", "blend": 1.0}},
            "model.blend: .* only to model.name = .fedssl",
            marks=pytest.mark.needs("rows"),
        ),
        ({"privacy": {"protect_unlabelled": True}}, "only to .* with privacy.epsilon"),
        ({"privacy": {"epsilon": 1.0, "unit": "party"}}, 'each "record"'),
        ({"privacy": {"epsilon": 1.0, "protect_unlabelled": True}, "model": {"balance": 1.0}}, "model.balance"),
    ],
)
def test_what_cannot_work_is_refused(keys, complaint):
    with pytest.raises(InputError, match=complaint):
        fedweave.check(mixed(**keys))


def divided(folder, **options):
    whole = job([blobs(600, 0, 60, 0, classes=range(3))], model={"name": "mlp"})
    fedweave.split(whole, folder, parties=5, **options)
    parts = (pd.read_parquet(path).assign(party=path.parent.name) for path in sorted(folder.glob("*/table.parquet")))
    rows = pd.concat(parts)
    assert len(rows) == 660 and rows[rows.split == "test"].label.notna().sum() == 60
    return rows[rows.split != "test"]


@pytest.mark.needs("rows")
def test_split_keeps_so_many_labels_evenly_on_the_parties_named(tmp_path):
    rows = divided(tmp_path, labels=14, label_parties=["party4", "party2"])
    kept = rows.dropna(subset="label")
    assert kept.party.value_counts().to_dict() == {"party2": 7, "party4": 7}
    assert sorted(kept.label.value_counts()) == [4, 5, 5] and rows.party.value_counts().min() > 100
    assert (
        fedweave.check(fedweave.load_job(tmp_path / "job.toml", {"model.name": "fedssl"})).counts["party2"].train == 7
    )


@pytest.mark.needs("rows")
def test_split_keeps_labels_by_class_and_apart_from_the_other_rows(tmp_path):
    rows = divided(tmp_path, labels=9, label_classes=[["c0", "c2"], ["c1"]], labels_apart=True)
    held = rows[rows.party <= "party2"].groupby("party").label.agg(sorted).to_dict()
    assert held == {"party1": ["c0"] * 3 + ["c2"] * 3, "party2": ["c1"] * 3}
    assert rows.label.notna().sum() == 9


@pytest.mark.needs("rows")
@pytest.mark.parametrize(
    "options",
    [
        {"labels": 10**6},
        {"labels": 5, "label_parties": ["x"]},
        {"labels": 5, "label_classes": [["x"]]},
        {"label_parties": 2},
    ],
)
def test_split_refuses_labels_that_it_cannot_deal(tmp_path, options):
    with pytest.raises(InputError, match="--label"):
        divided(tmp_path / "parts", **options)
