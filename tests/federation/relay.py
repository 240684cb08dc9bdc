"""Searches a coordinator's recording for what it must not hold."""

import kit
import numpy as np
from federation.memory import tag_of

from fedweave.comm import wire
from fedweave.runs.federation.recording import read_recording

RARE = {"city": "Lilliput", "label": "only-in-test"}


def telltale_toy():
    """Its ids and values are too long to turn up by chance."""
    toy = kit.toy()
    long_ids = {short: f"account-{short}-of-a-customer" for short in toy.nodes.id}
    toy.nodes["id"], toy.edges = toy.nodes.id.map(long_ids), toy.edges.apply(lambda ends: ends.map(long_ids))
    toy.nodes["label"] = toy.nodes.label.map({0: "kind-zero", 1: "kind-one", 2: "kind-two"})
    toy.nodes["city"] = np.where(np.arange(len(toy.nodes)) % 2, "Utopia", "Atlantis")
    toy.nodes.loc[0, ["city", "label", "split"]] = RARE["city"], RARE["label"], "test"
    return toy


def _runs(frame):
    """Every eight bytes in a row, wherever they start."""
    return np.concatenate([np.frombuffer(frame, np.uint64, (len(frame) - at) // 8, at) for at in range(8)])


def _looks_masked(vector):
    """Small numbers in fixed point start with a byte of all zeros or all ones, and masked ones 2 times in 256."""
    return np.isin(vector >> np.uint64(56), (0, 255)).mean() < 0.5


def findings(recording, toy):
    """The kinds of private things in a recording, and the tags of its readable frames."""
    found, tags = set(), set()
    features = toy.nodes.filter(regex=r"^x\d").to_numpy()
    as_doubles, as_singles = features.ravel().view(np.uint64), features.astype(np.float32).ravel().view(np.uint64)
    texts = {"id": ["-of-a-customer"], "feature": [repr(float(value))[:12] for value in features[:, 0]]}
    texts |= {f"rare {column}": [value] for column, value in RARE.items()}
    for sender, _, frame in read_recording(recording):
        found |= {kind for kind, words in texts.items() if any(word.encode() in frame for word in words)}
        if np.isin(np.append(as_doubles, as_singles), _runs(frame)).any():
            found.add("feature")
        if frame.count(b"kind-one") > 1:
            found.add("labels")
        if tag := tag_of(frame):
            tags.add(tag)
            arrays = [one for one in wire.decode(frame).payload.values() if isinstance(one, np.ndarray)]
            if sender != "coordinator" and not all(one.dtype == np.uint64 and _looks_masked(one) for one in arrays):
                found.add(f"unmasked {tag}")
    return found, tags
