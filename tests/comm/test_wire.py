import json
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedweave.comm import wire
from fedweave.comm.disclosure import Kind
from fedweave.errors import ProtocolError

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=100)
TEXT = st.text('a0 ë北\0"', max_size=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=5,
)
NUMBERS = arrays.arrays(
    st.sampled_from(["?", "u1", "i4", "i8", "u8", "f4", "f8"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
)
TEXTS = st.lists(TEXT, max_size=4).map(lambda texts: pa.array(texts, pa.string()))
FRAME = wire.encode(Kind.SCORES, "tag", {"n": 1, "x": np.arange(6.0).reshape(2, 3), "ids": pa.array(["Zoë", "7"])})


def forged(specs, body=b"", **header):
    text = json.dumps({"kind": "sealed", "tag": "t", "values": {}, "arrays": specs} | header).encode()
    return struct.pack("<2sHI", b"FW", wire.WIRE_VERSION, len(text)) + text + bytes(-len(text) % 8) + body


@repeatable
@given(
    st.sampled_from(Kind), TEXT, st.dictionaries(TEXT, JSON | NUMBERS | NUMBERS.map(np.transpose) | TEXTS, max_size=4)
)
def test_a_message_comes_back_as_it_was_sent(kind, tag, payload):
    message = wire.decode(wire.encode(kind, tag, payload))
    assert (message.kind, message.tag, message.payload.keys()) == (kind, tag, payload.keys())
    for name, sent in payload.items():
        found = message.payload[name]
        if isinstance(sent, np.ndarray):
            assert (found.dtype, found.shape, found.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
        elif isinstance(sent, pa.Array):
            assert found.to_pylist() == sent.to_pylist()
        else:
            assert found == sent


def test_a_slice_of_texts_travels_without_the_rest():
    frame = wire.encode(Kind.OVERLAP, "t", {"ids": pa.array(["secret", "shown", "secret"], pa.large_string())[1:2]})
    assert b"secret" not in frame
    assert wire.decode(frame).payload["ids"].to_pylist() == ["shown"]


def test_arrays_of_objects_have_no_wire_form():
    with pytest.raises(TypeError, match="no wire form"):
        wire.encode(Kind.SEALED, "t", {"x": np.array([print])})


def test_a_frame_of_any_other_length_is_refused():
    for frame in [*(FRAME[:length] for length in range(len(FRAME))), FRAME + bytes(8)]:
        with pytest.raises(ProtocolError, match="malformed"):
            wire.decode(frame)


def refused_or_sound(frame):
    try:
        message = wire.decode(frame)
    except ProtocolError:
        return True
    return len(wire.encode(message.kind, message.tag, message.payload)) <= 3 * len(frame)


def test_no_flipped_bit_gives_another_kind_of_error():
    for position in range(len(FRAME)):
        for bit in range(8):
            assert refused_or_sound(FRAME[:position] + bytes([FRAME[position] ^ 1 << bit]) + FRAME[position + 1 :])


@repeatable
@given(
    dtype=st.sampled_from(["text", "<f8", "|b1", "|O"]) | JSON,
    shape=st.lists(st.integers(-2, 3) | st.booleans() | st.integers(), max_size=3) | JSON,
    words=st.lists(st.integers(-2, 9), max_size=4),
)
def test_no_header_gives_another_kind_of_error(dtype, shape, words):
    assert refused_or_sound(forged([["x", dtype, shape]], np.array(words, np.int64).tobytes()))


@pytest.mark.parametrize(
    "frame",
    [
        forged([["x", "<f8", [2**40, 2**10]]]),
        forged([["x", "<f8", [-1]]], bytes(8)),
        forged([["x", "|O", [1]]], bytes(8)),
        forged([["x", "text", [-1, 0]]]),
        forged([["x", "text", [1, 8]]], struct.pack("<qq", 0, 99) + bytes(8)),
        forged([["x", "text", [1, 8]]], struct.pack("<qq", -8, 1) + bytes(8)),
        forged([["x", "text", [1, 8]]], struct.pack("<qq", 0, 8) + b"\xff" * 8),
        forged([], kind="harmless"),
        forged([], tag=["t"]),
        b"FW\2\0" + FRAME[4:],
        struct.pack("<2sHI", b"FW", wire.WIRE_VERSION, 10**5) + b"[" * 10**5,
    ],
    ids=range(11),
)
def test_forged_frames_are_refused(frame):
    with pytest.raises(ProtocolError, match="malformed"):
        wire.decode(frame)
