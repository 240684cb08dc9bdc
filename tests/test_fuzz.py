"""Whatever the damage, a parser of ours gives a result or its own kind of error. Tables and boxes have their own."""

import gzip
import random
import struct
from collections import deque

import numpy as np
import pytest
from rdkit import Chem

from fedweave.comm import wire
from fedweave.comm.disclosure import Kind
from fedweave.data.molecules import open_sdf
from fedweave.data.pictures import idx_table
from fedweave.engines.mailbox import packets
from fedweave.errors import InputError, ProtocolError
from fedweave.job.tables import DataKeys


def frame(_):
    payload = {"x": np.arange(6.0).reshape(2, 3), "ids": np.arange(3, dtype=np.uint8), "name": "é", "round": 7}
    return bytes(wire.encode(Kind.TOTALS, "tag", payload)), wire.decode, ProtocolError


def packet(_):
    records = deque(packets.Record(topic, 1, 2, 5, b"hello") for topic in packets.Topic)
    return packets.pack(3, records, 1024), lambda data: packets.unpack(data, 3, 1024), ProtocolError


def from_file(path, read):
    def parse(data):
        path.write_bytes(data)
        read(path)

    return parse


def idx(folder):
    sound = struct.pack(">HBB3I", 0, 8, 3, 2, 3, 3) + bytes(range(18))
    return sound, from_file(folder / "idx", lambda path: idx_table(path, None, "label")), InputError


def gzipped_idx(folder):
    sound, *rest = idx(folder)
    return gzip.compress(sound, mtime=0), *rest


def sdf(folder):
    blocks = (Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)) for smiles in ("CCO", "C=O"))
    sound = "".join(f"m{number}{block}> <label>\n1\n\n$$$$\n" for number, block in enumerate(blocks)).encode()
    return sound, from_file(folder / "a.sdf", lambda path: open_sdf([path], DataKeys())), InputError


@pytest.mark.parametrize("form", [frame, packet, idx, gzipped_idx, sdf])
def test_damaged_bytes_are_parsed_or_refused(form, tmp_path):
    (sound, parse, refusal), draw, refused = form(tmp_path), random.Random(0), 0
    parse(sound)
    for _ in range(400):
        at = draw.randrange(len(sound))
        piece = draw.choice([b"", b"\0", b"\xff" * 4, b"\n", b"9", b"[", b"-", draw.randbytes(1)])
        try:
            parse(sound[:at] + piece + sound[at + draw.choice([0, len(piece), len(piece), 10**6]) :])
        except refusal:
            refused += 1
    assert refused > 20
