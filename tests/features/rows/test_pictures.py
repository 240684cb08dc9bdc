"""Pictures in class folders, IDX and Parquet files."""

import gzip
import io
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fedweave
from fedweave.data.pictures import folder_table, picture_ids, read_pictures
from fedweave.data.tables import open_table
from fedweave.nn.plain import CNN
from fedweave.settings.tables import DataKeys

LABELS = np.arange(24) % 2
PIXELS = np.random.default_rng(0).integers(0, 90, (24, 10, 12), np.uint8)
PIXELS[LABELS == 1, :5] += 160
QUICK = {"training.rounds": 2}


def encoded(picture, kind="PNG", **options):
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        file := io.BytesIO(), kind, **options
    )
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def idx(array):
    return gzip.compress(
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    )


def class_folders(root, change=lambda picture: picture):
    for row, picture in enumerate(PIXELS):
        write(root / ("train" if row < 18 else "test") / str(LABELS[row]) / f"{row:02}.png", encoded(change(picture)))
    write(root / "train/0/.DS_Store", b"")
    return root


def idx_files(root):
    for name, rows in {"train": slice(18), "t10k": slice(18, None)}.items():
        write(root / f"{name}-images-idx3-ubyte.gz", idx(PIXELS[rows]))
        write(root / f"{name}-labels-idx1-ubyte.gz", idx(LABELS[rows]))
    return root


def parquet_file(root):
    root.mkdir()
    columns = {"split": ["train"] * 18 + ["test"] * 6, "label": LABELS, "label_name": np.array(["low", "up"])[LABELS]}
    pd.DataFrame(columns | {"image": [{"bytes": encoded(one), "path": None} for one in PIXELS]}).to_parquet(
        root / "x.parquet"
    )
    return root


def job(**parties):
    return {"task": "classification", "parties": {name: {"images": str(path)} for name, path in parties.items()}}


def scores(folder, party):
    return pd.read_csv(folder / "parties" / party / "predictions.csv", index_col="id")


def test_all_three_forms_are_found_by_init_and_read_alike(tmp_path):
    folders = [make(tmp_path / make.__name__) for make in (idx_files, class_folders, parquet_file)]
    fedweave.init(folders, tmp_path / "job.toml")
    result = fedweave.run(tmp_path / "job.toml", tmp_path / "run", overrides={"training.rounds": 8})
    assert result.test["federated"]["accuracy"] == 1 and fedweave.check(tmp_path / "job.toml").layout.numbers == []
    first, by_folder, last = (scores(tmp_path / "run", folder.name) for folder in folders)
    assert by_folder.index[0] == "test/0/18.png"
    for other in (by_folder.sort_index(key=lambda ids: ids.str[-6:]), last):
        assert other.score_1.tolist() == pytest.approx(first.score_1.tolist(), abs=1e-6)
        assert (other.split == "test").tolist() == [False] * 18 + [True] * 6


@pytest.mark.parametrize("make", [idx_files, class_folders])
def test_split_keeps_each_picture_with_its_id_and_split(tmp_path, make):
    fedweave.init([make(tmp_path / "all")], tmp_path / "job.toml")
    divided = fedweave.split(tmp_path / "job.toml", tmp_path / "parts", parties=2, by="dirichlet:1")
    rows = pd.concat(pd.read_parquet(tmp_path / "parts" / party / "images.parquet") for party in divided.nodes)
    rows = rows.set_index(rows.id.str.removesuffix(".png").str[-2:].astype(int)).sort_index()
    assert np.array_equal([np.asarray(Image.open(io.BytesIO(one))) for one in rows.image], PIXELS)
    assert rows.label.astype(int).tolist() == LABELS.tolist() and (rows.split == "test").sum() == 6
    assert sum(counts.test for counts in fedweave.check(divided.job).counts.values()) == 6


def test_parties_with_other_sizes_and_colours_agree_and_predict_as_they_trained(tmp_path):
    large = class_folders(tmp_path / "b", lambda picture: Image.fromarray(picture).convert("RGB").resize((24, 20)))
    keys = job(a=class_folders(tmp_path / "a"), b=large)
    result = fedweave.run(keys, tmp_path / "run", overrides=QUICK, compare=True)
    assert "all are converted to 20x24x3" in " ".join(result.warnings)
    write(tmp_path / "new/one.png", encoded(PIXELS[0]))
    fedweave.predict(tmp_path / "run", job(a=tmp_path / "new"), tmp_path / "out")
    known = scores(tmp_path / "run", "a").score_1["train/0/00.png"]
    assert scores(tmp_path / "out", "a").score_1["one.png"] == pytest.approx(known, abs=1e-6)


@pytest.mark.parametrize(
    ("folders", "splits", "labels"),
    [
        (["bus", "train"], None, ["bus", "train"]),
        (["seg_test/seg_test/cat", "seg_train/seg_train/dog"], ["test", "train"], ["cat", "dog"]),
        (["test", "train/bus", "train/train"], ["test", "train", "train"], ["", "bus", "train"]),
        (["flask", "test_tube", "toy_train"], None, ["flask", "test_tube", "toy_train"]),
    ],
)
def test_folders_of_splits_are_told_from_those_of_classes(tmp_path, folders, splits, labels):
    for folder in folders:
        write(tmp_path / folder / "one.png", b"")
    found = folder_table(tmp_path, id_column="id", label="label", split="split").to_pydict()
    assert (found.get("split"), found["label"]) == (splits, labels)


def test_a_table_may_name_a_picture_in_any_way_that_fits_only_one():
    ids = ["a/1.png", "a/2.png", "b/2.png"]
    listed = ["1", "1.png", "a/1", "data\\a\\1.png", "b/2", "2", "c/1.png"]
    assert picture_ids(listed, ids) == [*["a/1.png"] * 4, "b/2.png", "2", "c/1.png"]


def test_a_table_of_labels_makes_a_regression_on_a_flat_folder(tmp_path):
    for row, picture in enumerate(PIXELS):
        write(tmp_path / f"a/photos/{row}.png", encoded(picture))
    labels = pd.DataFrame({"file": range(24), "target": PIXELS.mean(axis=(1, 2))})
    labels.to_csv(tmp_path / "a/labels.csv", index=False)
    fedweave.init([tmp_path / "a"], tmp_path / "job.toml")
    divided = fedweave.split(tmp_path / "job.toml", tmp_path / "parts", parties=2)
    result = fedweave.run(divided.job, overrides={"training.rounds": 15})
    assert result.task == "regression" and result.test["federated"]["rmse"] < labels.target.std() / 2


def test_depth_transparency_and_orientation_are_converted():
    grey, exif = PIXELS[1], Image.Exif()
    exif[0x0112] = 6
    cells = [
        encoded(grey.astype(np.uint16) * 257),
        encoded(Image.fromarray(grey).convert("P"), "GIF"),
        encoded(np.rot90(grey).copy(), exif=exif),
        encoded(np.zeros((3, 3, 4), np.uint8)),
    ]
    pixels = read_pictures(open_table({"image": cells}, "table", DataKeys()), "image", (10, 12, 1)).pixels[..., 0]
    assert np.array_equal(pixels, [grey, grey, grey, np.full_like(grey, 255)])


def test_broken_and_oversized_pictures_are_named_by_file(tmp_path):
    root, whole = class_folders(tmp_path / "a"), encoded(PIXELS[0])
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + whole[24:29]
    write(root / "train/0/cut.png", whole[:90])
    write(root / "train/0/huge.png", whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    write(root / "train/1/page.jpg", b"<html>")
    with pytest.raises(fedweave.InputError) as caught:
        fedweave.check(job(a=root))
    causes = ["cut.png: the picture cannot be read", "huge.png: a picture of over", "page.jpg: not a picture"]
    assert all(cause in problem for cause, problem in zip(causes, caught.value.problems, strict=True))


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (idx(PIXELS), idx(LABELS[1:]), "has 24 pictures"),
        (idx(LABELS), idx(PIXELS), "no pictures of unsigned bytes"),
        (idx(PIXELS)[:-200], idx(LABELS), "cannot be read"),
        (gzip.decompress(idx(PIXELS))[:-1], idx(LABELS), "not as long as its header says"),
        (struct.pack(">HBB3I", 0, 8, 3, *[2**31] * 3), idx(LABELS), "its header claims"),
        (b"id,label\n1,2\n", idx(LABELS), "go with pictures in an IDX file"),
    ],
    ids=range(6),
)
def test_faulty_idx_files_are_refused(tmp_path, images, labels, message):
    write(tmp_path / "images", images)
    write(tmp_path / "labels", labels)
    party = {key: str(tmp_path / key) for key in ("images", "labels")}
    with pytest.raises(fedweave.InputError, match=message):
        fedweave.check(job() | {"parties": {"a": party}})


@pytest.mark.parametrize("size", [(1, 1), (1, 48), (9, 9), (9, 40), (28, 28), (65, 64)])
def test_the_cnn_takes_any_size_and_mixes_no_rows(size):
    network, pictures = CNN((3, *size), 4, channels=2, layers=3, hidden=5), torch.rand(3, 3, *size)
    assert torch.allclose(network(pictures)[:1], network(pictures[:1]), atol=1e-5)


def test_a_stopped_run_resumes_to_the_same_model_unless_a_picture_has_changed(tmp_path):
    def stop(title, done, total):
        if title == "training" and done == 2:
            raise KeyboardInterrupt

    keys = job(a=class_folders(tmp_path / "a")) | {"training": {"rounds": 4, "checkpoint_every": 1}}
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", progress=stop)
    write(tmp_path / "a/train/0/00.png", encoded(PIXELS[2]))
    with pytest.raises(fedweave.InputError, match="the data of a"):
        fedweave.run(keys, tmp_path / "run", resume=True)
    write(tmp_path / "a/train/0/00.png", encoded(PIXELS[0]))
    assert fedweave.run(keys, tmp_path / "run", resume=True).model_version == fedweave.run(keys).model_version
