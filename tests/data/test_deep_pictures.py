"""Pictures of more than 8 bits, and of floats, are scaled by the range that they use."""

import io
import struct
import zlib

import kit
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedweave
from fedweave.data.depth import RANGES
from fedweave.errors import Problems
from fedweave.job.registry import feature_of

SHADES = np.random.default_rng(0).random((24, 8, 8))
SHADES[:, 0, :2] = 0
SHADES[:, 1, :2] = 1


def encoded(values):
    file = io.BytesIO()
    Image.fromarray(values).save(file, "PNG" if values.dtype.kind == "u" else "TIFF")
    return file.getvalue()


def colour_png(values):
    """Pillow writes no colours of 16 bits."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def party(values, encode=encoded, start=0):
    ids = start + np.arange(len(values))
    return {"images": pd.DataFrame({"id": ids, "label": ids % 2, "image": list(map(encode, values))})}


def job(tables=None, **parties):
    return {"task": "classification", "parties": parties, "model": "linear", "training": {"rounds": 2}} | (tables or {})


def read(keys, name="a"):
    feature = feature_of(fedweave.load_job(keys))
    problems = Problems()
    data = feature.checked(feature.open(name, problems), problems, None, labelled=True)
    problems.raise_errors()
    return data, problems.warnings


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 255, "u2"),
        (0, 1023, "u2"),
        (0, 4095, "u2"),
        (0, 65535, "u2"),
        (7168, 8192, "u2"),
        (-1024, 3072, "i4"),
        (0, 1, "f4"),
        (0, 255, "f4"),
        (-1, 1, "f4"),
        (0, 2**-10, "f4"),
        (272, 304, "f4"),
    ],
)
def test_any_range_gives_the_bytes_of_the_same_picture(black, white, dtype):
    data, warnings = read(job(a=party((black + SHADES * (white - black)).astype(dtype))))
    np.testing.assert_allclose(data.content.pixels[..., 0], SHADES * 255, atol=1.01)
    assert warnings == []


def test_colours_of_ten_bits_keep_their_low_bytes():
    colours = np.stack([SHADES, SHADES[::-1], 1 - SHADES], axis=3)
    data, _ = read(job(a=party(colours * 1023, colour_png)))
    np.testing.assert_allclose(data.content.pixels, colours * 255, atol=1)


def test_a_hot_pixel_in_every_picture_does_not_set_the_range():
    values = (SHADES * 1023).astype("u2")
    values[:, 5, 5] = 65535
    data, warnings = read(job(a=party(values)))
    assert data.facts[RANGES] == ["integers 0 1023"]
    assert "a pixel of 65535 is cut off" in warnings[0]


def test_a_dark_party_and_a_dark_picture_to_score_are_scaled_like_all_others(tmp_path):
    dark = (SHADES * 400).astype("u2")
    bright = (SHADES * 4095).astype("u2")
    keys = job(a=party(dark), b=party(bright, start=100))
    result = fedweave.run(keys, tmp_path / "run")
    assert any("all are scaled by 0 to 4095" in warning for warning in result.warnings)
    as_bytes = [np.round(values * (255 / 4095)).astype("u1") for values in (dark, bright)]
    fedweave.run(job(a=party(as_bytes[0]), b=party(as_bytes[1], start=100)), tmp_path / "bytes")
    np.testing.assert_allclose(kit.scores(tmp_path / "run"), kit.scores(tmp_path / "bytes"), atol=1e-6)
    predicted = fedweave.predict(tmp_path / "run", job(a=party(dark[:1])), tmp_path / "one")
    np.testing.assert_allclose(kit.scores(tmp_path / "one"), kit.scores(tmp_path / "run")[:1], atol=1e-6)
    assert any("but are scaled by 0 to 4095" in warning for warning in predicted.warnings)


def test_a_stated_range_holds_and_is_needed_under_an_epsilon():
    pictures = party((SHADES * 1023).astype("u2"))
    private = {"privacy": {"epsilon": 3.0}}
    with pytest.raises(fedweave.InputError, match=r"no range may be taken from the data; set data\.pixel_range"):
        read(job(private, a=pictures))
    data, _ = read(job(private | {"data": {"pixel_range": [0, 2046]}}, a=pictures))
    np.testing.assert_allclose(data.content.pixels[..., 0], SHADES * 127.5, atol=1)
    assert data.facts[RANGES] == []


def test_a_detectors_pictures_follow_the_range_of_all_parties(tmp_path):
    values = np.kron(SHADES[0] * 1023, np.ones((4, 4))).astype("u2")
    (tmp_path / "one.png").write_bytes(encoded(values))
    keys = {"task": "detection", "parties": {"a": {"images": str(tmp_path)}}, "model": {"image_size": 32}}
    feature = feature_of(fedweave.load_job(keys))
    problems = Problems()
    (scene,) = feature.read(feature.open("a", problems), problems, None, labelled=False).content
    np.testing.assert_allclose(scene.pixels[..., 0], values * (255 / 1023), atol=0.51)
    wider = scene.under({RANGES: ["integers 0 1023", "integers 0 2047"]})
    np.testing.assert_allclose(wider.pixels[..., 0], values * (255 / 2047), atol=0.51)
