"""The detector's parts against independent answers, and whole runs."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from detection_kit import KINDS, job, scenes, three_parties
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from runs.test_resume import stop

import fedweave
from fedweave import InputError
from fedweave.features.detection.formats import Labelled, write_coco
from fedweave.features.detection.model import Detector, build_backbone, non_maximum_suppression, padded
from fedweave.features.detection.roles import augmented
from fedweave.features.detection.task import Detection
from fedweave.store.model import load_model


def sized(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def coco_map(pictures, found, path):
    """`found` has the class's position, the score and the corners of each picture's boxes."""
    write_coco(pictures, KINDS, path)
    boxes = [
        {"image_id": number, "category_id": int(one[0]) + 1, "score": one[1], "bbox": box.tolist()}
        for number, own in enumerate(found, 1)
        for one, box in zip(own, sized(own[:, 2:]), strict=True)
    ]
    judge = COCOeval(truth := COCO(path), truth.loadRes(boxes), "bbox")
    judge.params.iouThrs, judge.params.areaRng = np.array([0.5]), judge.params.areaRng[:1]
    judge.evaluate()
    judge.accumulate()
    precision = judge.eval["precision"][0, :, :, 0, -1]
    return precision[precision >= 0].mean()


@pytest.mark.parametrize("seed", range(4))
def test_map_equals_that_of_pycocotools(tmp_path, seed):
    rng, pictures, truth, found = np.random.default_rng(seed), [], [], []
    for number in range(25):
        count = rng.integers(8)
        low, classes = rng.uniform(0, 40, (count, 2)), rng.integers(2 + seed % 2, size=count)
        truth.append(np.column_stack([classes, low, low + rng.uniform(15, 30, (count, 2))]))
        pictures.append(Labelled(str(number), (99, 99), [KINDS[one] for one in classes], truth[-1][:, 1:]))
        near = np.repeat(truth[-1], rng.integers(3, size=count), axis=0)
        guessed = np.where(rng.random(len(near)) < 0.2, rng.integers(3, size=len(near)), near[:, 0])
        found.append(
            np.column_stack(
                [guessed, -np.sort(-rng.random(len(near))), near[:, 1:] + rng.normal(0, 2.5, (len(near), 4))]
            )
        )
    task, scores, y = Detection(KINDS, 20), padded(found, 6, 20).reshape(25, -1), padded(truth, 5).reshape(25, -1)
    expected = coco_map(pictures, found, tmp_path / "truth.json")
    assert 0.1 < expected < 0.9 and task.metrics(scores, y)["map50"] == pytest.approx(expected)
    halves = [task.tallies(scores[part], y[part], exact=False) for part in (slice(10), slice(10, None))]
    summed = {name: sum(one[name].total() for one in halves) for name in halves[0]}
    assert task.measure(summed)["map50"] == pytest.approx(expected, abs=0.02)


def test_suppression_keeps_what_the_greedy_rule_keeps():
    rng = np.random.default_rng(0)
    low, classes = rng.uniform(0, 30, (150, 2)), rng.integers(2, size=150)
    boxes = np.hstack([low, low + rng.uniform(15, 25, (150, 2))])
    overlap, kept = mask.iou(sized(boxes), sized(boxes), [0] * 150), []
    for box in range(150):
        kept += [box] * all(overlap[box, other] <= 0.5 or classes[box] != classes[other] for other in kept)
    assert np.flatnonzero(non_maximum_suppression(boxes, classes, 0.5)).tolist() == kept and 10 < len(kept) < 100


def test_augmented_boxes_stay_on_their_objects():
    torch.manual_seed(0)
    pictures = torch.zeros(30, 3, 48, 64)
    pictures[:, :, 14:26, 10:30] = 1
    moved, boxes = augmented(pictures, torch.tensor([1.0, 10, 14, 30, 26]).repeat(30, 1, 1), mirror=True)
    for picture, ((_, *box),) in zip(moved, boxes.tolist(), strict=True):
        rows, columns = np.nonzero(picture[0].numpy() > 0.6)
        assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5)
    assert 5 < (boxes[:, 0, 1] > 25).sum() < 25


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    training = {"rounds": 8, "keep_rounds": [1, 8], "validation": 0.0, "learning_rate": 0.01}
    keys = three_parties(folder, 40, model={"image_size": 96, "channels": 8, "min_score": 0.2}, training=training)
    return folder, keys, fedweave.run(keys, folder / "run")


@pytest.mark.xdist_group("detection")
def test_a_run_finds_objects_and_its_figure_follows_from_its_table(trained):
    folder, _, result = trained
    boxes, listed = (pd.read_csv(folder / f"run/parties/a/{name}.csv") for name in ("predictions", "pictures"))
    assert list(boxes) == ["image", "class", "score", "x1", "y1", "x2", "y2"]
    tested = [one for one in scenes(folder / "again", 40) if one.picture in set(listed.image[listed.split == "test"])]
    boxes["class"] = boxes["class"].map(KINDS.index)
    found = [boxes[boxes.image == one.picture].iloc[:, 1:].to_numpy() for one in tested]
    assert result.parties["a"].test["federated"]["map50"] == pytest.approx(coco_map(tested, found, folder / "a.json"))
    assert result.test["federated"]["map50"] > 0.4
    assert any("c has no box of 'car'" in one for one in result.warnings)
    assert {one.kind for one in result.parties["a"].disclosed} == {"sealed", "schema", "totals"}
    assert "data:image/jpeg" in (folder / "run/report.html").read_text()
    assert "data:image" not in (folder / "run/result.json").read_text()


@pytest.mark.xdist_group("detection")
def test_predict_takes_any_kept_round(trained, tmp_path):
    folder, keys, result = trained
    assert fedweave.predict(folder / "run", keys, tmp_path / "8", at_round=8).model_version == result.model_version
    assert (tmp_path / "8/parties/b/predictions.csv").read_text() == (
        folder / "run/parties/b/predictions.csv"
    ).read_text()
    first = fedweave.run(keys, overrides={"training.rounds": 1, "training.keep_rounds": []})
    assert fedweave.predict(folder / "run", keys, tmp_path / "1", at_round=1).model_version == first.model_version
    with pytest.raises(InputError, match="the run kept 1, 8"):
        fedweave.predict(folder / "run", keys, tmp_path / "2", at_round=2)


@pytest.mark.slow
@pytest.mark.xdist_group("detection")
def test_an_owner_trains_on_from_the_annotations_that_predict_wrote(trained, tmp_path):
    folder, keys, _ = trained
    scenes(tmp_path / "new", 8, seed=9)
    fedweave.predict(
        folder / "run",
        {"task": "detection", "parties": {"a": {"images": str(tmp_path / "new/images")}}},
        tmp_path / "out",
    )
    written = tmp_path / "out/parties/a/annotations"
    assert len(COCO(written / "coco.json").anns) >= 8
    versions = set()
    for labels in ("voc", "coco.json"):
        more = {"parties.a.images": str(tmp_path / "new/images"), "parties.a.labels": str(written / labels)}
        more |= {"training.rounds": 1, "training.keep_rounds": []}
        versions.add((result := fedweave.run(keys, overrides=more, start_from=folder / "run")).model_version)
    assert len(versions) == 1 and result.parties["b"].test["previous"]["map50"] > 0.3
    coco = json.loads((written / "coco.json").read_text())
    (written / "coco.json").write_text(
        json.dumps(coco | {"categories": [one | {"name": "bus"} for one in coco["categories"]]})
    )
    with pytest.raises(InputError, match="no output for the class 'bus'"):
        fedweave.run(keys, overrides=more, start_from=folder / "run")


def test_a_stopped_run_keeps_its_versions(tmp_path):
    stop(keys := three_parties(tmp_path, training={"rounds": 4, "keep_rounds": [1]}), tmp_path / "run")
    assert fedweave.run(keys, tmp_path / "run", resume=True).model_version == fedweave.run(keys).model_version
    assert list(load_model(tmp_path / "run/parties/c/model").versions) == [1]


def test_layer_wise_upload_and_selection_by_load_work_with_it(tmp_path):
    keys = three_parties(tmp_path, 6, model={"channels": 8}, training={"rounds": 5, "validation": 0.0})
    whole, less = (fedweave.run(keys, overrides=one) for one in ({}, {"training.compression": "layers"}))
    assert less.parties["a"].bytes_sent < 0.7 * whole.parties["a"].bytes_sent
    chosen = fedweave.run(keys, overrides={"training.parties_per_round": 2, "training.selection": "quality-load"})
    assert sum(chosen.details["rounds"]["updates"].values()) == 10


def test_a_pretrained_backbone_is_where_training_starts(tmp_path):
    weights = {name: one + 0.25 for name, one in build_backbone("resnet18", 0).state_dict().items() if one.dim()}
    safetensors.torch.save_file(weights | {"fc.bias": torch.zeros(9)}, path := tmp_path / "resnet.safetensors")
    scenes(tmp_path / "a", 4, seed=1)
    model, training = {"backbone": "resnet18", "pretrained": str(path)}, {"rounds": 1, "learning_rate": 1e-9}
    fedweave.run(keys := job([tmp_path / "a"], model=model, training=training), tmp_path / "run")
    stored = load_model(tmp_path / "run/parties/a/model").weights
    assert np.allclose(stored["backbone.layer3.1.conv2.weight"], weights["layer3.1.conv2.weight"])
    with pytest.raises(InputError, match=r"has no layer1\.2\.conv1\.weight"):
        fedweave.check(fedweave.load_job(keys, {"model.backbone": "resnet34"}))
    path.unlink()
    fedweave.predict(tmp_path / "run", job([tmp_path / "a"]), tmp_path / "out")


def test_a_darker_camera_gives_the_same_boxes():
    torch.manual_seed(0)
    model, pictures = Detector(2, channels=4), torch.rand(2, 3, 32, 32)
    for _ in range(30):
        model(pictures)
    bright, dark, other = (model.eval()(one) for one in (pictures, pictures * 0.7, pictures.flip(0)))
    assert (bright - dark).abs().mean() < 0.1 * (bright - other).abs().mean()
