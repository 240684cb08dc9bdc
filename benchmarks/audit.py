"""Each attack on an unprotected job, and on the same job with its defence: `python benchmarks/audit.py [CASE...]`."""

import gzip
import io
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
from common import data_folder, whole_job
from PIL import Image

import fedweave

DP = {"privacy.delta": 1e-5}


def show(title, job, keys, aim, source=""):
    """Means over the victims."""
    result, found = fedweave.run(job, audit=True, overrides=keys), defaultdict(list)
    for one in result.details["audit"]["attacks"]:
        if one["attack"] in aim and source in one["source"]:
            found[one["attack"], one["source"]].append([one["value"], one["baseline"], (one["whole"] or [np.nan])[0]])
    print(f"{title}: test {result.metric} {result.test['federated'][result.metric]:.3f}")
    for (attack, studied), rows in found.items():
        value, baseline, whole = np.mean(rows, axis=0)
        print(f"  {attack} from {studied}: {value:.3f}, with no messages {baseline:.3f}, whole {whole:.2f}", flush=True)


def cora(folder):
    return fedweave.split(whole_job("cora", folder), Path(folder) / "cora", parties=3, overwrite=True).job


def features(folder):
    job, aims = cora(folder), ("feature recovery", "label inference")
    show("cora, exact", job, {"privacy.cross_edges": "exact", "training.rounds": 60}, aims, "boundary")
    show("cora, scores", job, {"privacy.cross_edges": "scores", "training.rounds": 60}, aims, "scores")


def links(folder):
    job = cora(folder)
    show("cora, GCN", job, {}, ["link stealing"])
    show("cora, edge DP at 4", job, DP | {"privacy.unit": "edge", "privacy.epsilon": 4.0}, ["link stealing"])


def attention(folder):
    party = {"nodes": str(data_folder() / "credit-default/credit_default.csv.gz")}
    data = {"id": "ID", "label": "default.payment.next.month"}
    whole = {"task": "node-classification", "data": data, "parties": {"all": party}}
    job = fedweave.split(whole, Path(folder) / "credit", parties=3).job
    keys = {"model.name": "nodeformer", "model.temperature": 0.25, "privacy.attention": "global", "training.rounds": 3}
    show("credit-default, global attention", job, keys, ["feature recovery"], "attention")


def picture(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def gradients(folder):
    """Five parties with one digit each to train on, whose updates are not masked."""
    read = lambda name, start: np.frombuffer(gzip.decompress((data_folder() / name).read_bytes()), np.uint8)[start:]  # noqa: E731
    pixels = read("mnist/t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels, parties = read("mnist/t10k-labels-idx1-ubyte.gz", 8), {}
    for number in range(5):
        rows = [number, *range(100 + 40 * number, 140 + 40 * number)]
        table = {"id": rows, "label": labels[rows], "split": ["train"] + ["test"] * 40}
        parties[f"p{number}"] = {"images": pa.table(table | {"image": [picture(pixels[row]) for row in rows]})}
    job = {"task": "classification", "parties": parties, "privacy": {"secure_aggregation": False}}
    keys, aims = {"training.rounds": 1, "training.validation": 0.0}, ("feature recovery", "label inference")
    show("mnist, one example a party", job, keys, aims)
    show("the same, after a step of Adam", job, keys | {"training.optimizer": "adam"}, aims)
    keys |= DP | {"privacy.unit": "record", "privacy.epsilon": 3.0, "privacy.sampling_rate": 1.0}
    show("the same, record DP at 3", job, keys, aims)
    # DP-SGD has another network, so this shows that it is the noise that protects.
    with mock.patch("fedweave.privacy.noise.discrete_gaussian", lambda count: np.zeros(count, np.int64)):
        show("the same, with its noise removed", job, keys, aims)


CASES = {case.__name__: case for case in (features, links, attention, gradients)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](scratch)
