"""Pictures with boxes, as labelling tools save them."""

import json
import random
import shutil

import numpy as np
import pytest
from detection_kit import KINDS, job, scenes
from PIL import Image

import fedweave
from fedweave import InputError
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import Problems
from fedweave.features.detection import formats
from fedweave.features.detection.data import find_pictures
from fedweave.features.detection.formats import Labelled, write_coco, write_voc, write_yolo
from fedweave.job.registry import feature_of

VOC = (
    "<annotation><size><width>{}</width><height>{}</height></size><object><name>{}</name>"
    "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object></annotation>"
)


def read(folder, labels="labels"):
    keys = fedweave.load_job(job([folder]), {f"parties.{folder.name}.labels": str(folder / labels)})
    feature, problems = feature_of(keys), Problems()
    data = feature.read(feature.open(folder.name, problems), problems, None, labelled=True)
    problems.raise_errors()
    return dict(zip(data.ids.to_pylist(), data.content, strict=True)), problems.warnings


def test_the_three_formats_give_the_same_box(tmp_path):
    scenes(tmp_path, 1)
    categories = [{"id": 7, "name": "Käfer"}]
    boxes = [{"image_id": 3, "category_id": 7, "bbox": [32, 24, 64, 24]}]
    coco = {"images": [{"id": 3, "file_name": "x\\0.png"}], "annotations": boxes, "categories": categories}
    files = {
        "voc/0.xml": VOC.format(128, 96, "Käfer", 32, 24, 96, 48),
        "halved/0.xml": VOC.format(64, 48, "Käfer", 16, 12, 48, 24),
        "yolo/0.txt": "\ufeff1 0.5 0.375 0.5 0.25\r\n\r\n",
        "data.yaml": "names:\n  0: no\n  1: Käfer\n",
        "coco/all.json": json.dumps(coco),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    for labels in ("voc", "halved", "yolo", "coco", "coco/all.json"):
        scene = read(tmp_path, labels)[0]["0.png"]
        assert (scene.names, scene.boxes.tolist()) == (["Käfer"], [[32, 24, 96, 48]]), labels


def test_what_is_written_is_read_back_with_its_empty_pictures(tmp_path):
    pictures = scenes(tmp_path, 12)
    assert any(not one.names for one in pictures)
    write_yolo(pictures, KINDS, tmp_path / "yolo")
    write_coco(pictures, KINDS, tmp_path / "coco.json")
    for labels in ("labels", "yolo", "coco.json"):
        found, warnings = read(tmp_path, labels)
        assert not warnings and all(found[one.picture].annotated for one in pictures)
        for one in pictures:
            assert found[one.picture].names == one.names
            assert found[one.picture].boxes == pytest.approx(one.boxes, abs=1e-3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_stays_on_its_object_in_a_picture_that_exif_turns(tmp_path, orientation):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[4:12, 8:28] = 255
    (exif := Image.Exif())[274] = orientation
    (tmp_path / "images").mkdir()
    Image.fromarray(stored).save(tmp_path / "images/0.png", exif=exif)
    write_voc([Labelled("0.png", (64, 32), ["x"], np.array([[8.0, 4, 28, 12]]))], tmp_path / "labels")
    scene = read(tmp_path)[0]["0.png"]
    rows, columns = np.nonzero(scene.pixels[..., 0])
    shown = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert scene.size.tolist() == ([32, 64] if orientation > 4 else [64, 32])
    # Only the size that a file states can tell that its boxes were drawn on the picture as it is stored.
    assert scene.boxes.tolist() == [shown if orientation > 4 else [8, 4, 28, 12]]
    write_voc([Labelled("0.png", scene.size, ["x"], np.array([shown], float))], tmp_path / "labels")
    assert read(tmp_path)[0]["0.png"].boxes.tolist() == [shown]


def test_every_broken_file_is_named(tmp_path):
    scenes(tmp_path, 8)
    (tmp_path / "images/0.png").write_bytes(b"no picture")
    broken = {
        1: ("<annotation>", "not well-formed"),
        2: (VOC.format(128, 96, "car", 50, 5, 20, 30), "object 1: the box ends before"),
        3: (VOC.format(128, 96, "car", 200, 5, 220, 30), "outside"),
        4: (VOC.format(128, 96, "car", "nan", 5, 20, 30), "as numbers"),
        5: (VOC.format(500, 96, "car", 1, 5, 20, 30), "500 x 96"),
        6: ('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
    }
    for number, (text, _) in broken.items():
        (tmp_path / f"labels/{number}.xml").write_text(text)
    with pytest.raises(InputError) as caught:
        read(tmp_path)
    problems = caught.value.problems
    assert len(problems) == 7 and any("0.png: not a picture" in one for one in problems)
    assert all(
        any(f"{number}.xml" in one and cause in one for one in problems) for number, (_, cause) in broken.items()
    )


def test_a_point_is_left_out_and_a_missing_file_means_what_its_format_says(tmp_path):
    write_yolo(scenes(tmp_path, 3), KINDS, tmp_path / "yolo")
    (tmp_path / "labels/0.xml").write_text(VOC.format(128, 96, "car", 5, 5, 5, 5))
    for name in ("labels/1.xml", "yolo/1.txt"):
        (tmp_path / name).unlink()
    found, warnings = read(tmp_path)
    assert not found["0.png"].names and not found["1.png"].annotated
    assert ["only scored" in warnings[0], "0.xml object 1: the box has no area" in warnings[1]] == [True, True]
    found, (warning,) = read(tmp_path, "yolo")
    assert found["1.png"].annotated and "showing no object" in warning


def test_folders_of_splits_with_the_same_names_are_told_apart_and_guessed(tmp_path):
    truth = {split: scenes(tmp_path / "set" / split, 3, seed) for seed, split in enumerate(("train", "valid", "test"))}
    for split, pictures in truth.items():
        shutil.rmtree(tmp_path / "set" / split / "labels")
        write_yolo(pictures, KINDS, tmp_path / "set" / split / "labels")
    fedweave.init([tmp_path / "set"], tmp_path / "job.toml")
    counts = fedweave.check(tmp_path / "job.toml").counts["set"]
    assert (counts.train, counts.val, counts.test) == (3, 3, 3)
    fedweave.split(tmp_path / "job.toml", tmp_path / "parts", parties=1)
    found, _ = read(tmp_path / "parts/party1")
    for split, pictures in truth.items():
        assert [found[f"{split}/images/{one.picture}"].names for one in pictures] == [one.names for one in pictures]
    assert fedweave.check(tmp_path / "parts/job.toml").counts["party1"] == counts


def test_no_id_climbs_out_of_its_folder_and_no_annotation_goes_to_a_namesake(tmp_path):
    for split in ("train2017", "val2017"):
        write_yolo(scenes(tmp_path / split, 2, seed=1), KINDS, tmp_path / "yolo" / split)
    (tmp_path / "val2017/images/1.png").unlink()
    (tmp_path / "yolo/train2017/1.txt").unlink()
    images = [str(tmp_path / "train2017/images"), str(tmp_path / "train2017/images/../../val2017/images")]
    keys, problems = fedweave.load_job(job([tmp_path])).party(tmp_path.name), Problems()
    found = find_pictures(keys.model_copy(update={"images": images, "labels": str(tmp_path / "yolo")}), "a", problems)
    assert {name: (one.split, bool(one.annotation.boxes)) for name, one in found.items()} == {
        "train2017/images/0.png": (TRAIN, True),
        "train2017/images/1.png": (TRAIN, False),
        "val2017/images/0.png": (VAL, True),
    }


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_a_picture_on_its_side_has_one_size_in_any_format(tmp_path, suffix):
    (exif := Image.Exif())[274] = 6
    (tmp_path / "images").mkdir()
    Image.new("RGB", (64, 48)).save(tmp_path / f"images/train.{suffix}", exif=exif)
    write_yolo([Labelled("train.jpg", (48, 64), ["car"], np.array([[0.0, 0, 24, 32]]))], KINDS, tmp_path / "labels")
    assert read(tmp_path)[0][f"train.{suffix}"].boxes.tolist() == [[0, 0, 24, 32]]


@pytest.mark.parametrize("name", ["labels/1.xml", "yolo/1.txt", "coco.json"])
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    pictures, draw = scenes(tmp_path, 3, seed=1), random.Random(0)
    write_yolo(pictures, KINDS, tmp_path / "yolo")
    write_coco(pictures, KINDS, tmp_path / "coco.json")
    path, refused = tmp_path / name, 0
    reader = {".xml": formats.read_voc, ".json": formats.read_coco}.get(path.suffix)
    sound = path.read_bytes()
    for _ in range(300):
        at = draw.randrange(len(sound))
        path.write_bytes(
            sound[:at]
            + draw.choice([b"", b"-", b"\xff", b"[]", b"1e999", b"<", b'"'])
            + sound[at + draw.randrange(4) :]
        )
        try:
            reader(path, "utf-8") if reader else formats.read_yolo(path, "utf-8", KINDS)
        except InputError as error:
            refused += str(path) in str(error)
    assert 30 < refused < 300
