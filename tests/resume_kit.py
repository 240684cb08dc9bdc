"""Tiny jobs in which the parties have state, and the means to kill and resume them."""

import os
import re
import shutil
import stat
from collections.abc import Callable
from typing import NamedTuple

import dealt
import halves
import kit
import pytest
import rating_kit
import sensors
import small_keys
import views
from safetensors.numpy import load_file
from torch import nn

import fedweave
from fedweave.store.folder import CHECKPOINT

ROUNDS = 7
_DRAWN_ANEW = re.compile(r"^run$|^part for .*/(leaves|weights)$|share of the layer")
RING = [["a", "b"], ["b", "c"]]


class Stop(BaseException):
    pass


class Job(NamedTuple):
    feature: str
    keys: Callable[[], dict]


def paced(keys, **training):
    keys["training"] = keys.get("training", {}) | {"rounds": ROUNDS, "checkpoint_every": 2, "patience": 0} | training
    return keys


def with_local_bias(in_channels, out_channels):
    layer = nn.Linear(in_channels, out_channels)
    layer.local_parameters = ["bias"]
    return layer


def nodes(training, **tables):
    return Job("nodes", lambda: paced(kit.job(kit.toy(60).parties()) | tables, **training))


def rating(*, simulated=False, **tables):
    def keys():
        table = rating_kit.ratings()
        data = table if simulated else rating_kit.dealt(table, "abc")
        return paced(rating_kit.job(data, **tables))

    return Job("rating", keys)


def forecasting(held, **tables):
    return Job("forecasting", lambda: paced(sensors.job(*sensors.road(5), held, **tables)))


def _vertical(parties, task, name, tables):
    keys = {"task": task, "setting": "vertical", "parties": parties} | tables
    return paced(keys | {"model": {"name": name} | tables.get("model", {})})


def columns(name, feature, **tables):
    return Job(feature, lambda: _vertical(views.table_views(200)[0], "classification", name, tables))


def graph_views(name, feature, **tables):
    return Job(feature, lambda: _vertical(views.graph_views(3, 90), "node-classification", name, tables))


def two_holders(name, feature, **tables):
    def keys():
        parties, table = views.table_views(200)
        parties["b"]["table"] = table[["id", "split", "q", "r"]].assign(label=(table.s > 0).astype(int))
        return _vertical(parties, "classification", name, tables)

    return Job(feature, keys)


def transfer(**privacy):
    return Job("transfer", lambda: halves.job(halves.halves(40, 20)[0], privacy=privacy))


SMALL_TREES = {"depth": 2, "bins": 4}
PAILLIER = {"sealed": False}
JOBS = {
    "sealed trees": columns("boosted-trees", "boosting", model=SMALL_TREES),
    "sealed trees on a graph": graph_views("boosted-trees", "boosting", model=SMALL_TREES | {"layers": 1}),
    "sealed linear": columns("linear", "vertical_linear"),
    "sealed linear on a graph": graph_views("linear", "vertical_linear"),
    "sealed linear for two holders": two_holders("linear", "vertical_linear"),
    "secureboost": columns("boosted-trees", "boosting", model=SMALL_TREES, privacy=PAILLIER),
    "split network": columns("mlp", "split_network", model={"dropout": 0.2}),
    "split networks for two holders": two_holders("mlp", "split_network"),
    "vfgnn": graph_views("vfgnn", "split_network"),
    "sums under Paillier": nodes({"strategy": "fedadam"}, privacy={"encryption": "paillier"}),
    "scaffold under Paillier": nodes({"strategy": "scaffold"}, privacy={"encryption": "paillier"}),
    "scaffold": nodes({"strategy": "scaffold", "local_steps": 2}),
    "scaffold among two of three": nodes({"strategy": "scaffold", "parties_per_round": 2}),
    "quantise": nodes({"strategy": "fedavg", "compression": "quantise"}),
    "layers": nodes({"strategy": "fedavg", "compression": "layers"}),
    "top-k": nodes({"strategy": "fedavg", "compression": "top-k"}),
    "local parameters": nodes({"strategy": "fedavg"}, model={"name": with_local_bias}),
    "local parameters with their own optimiser": nodes({"strategy": "gradient"}, model={"name": with_local_bias}),
    "peers": nodes({}, topology="peers"),
    "scaffold among peers": nodes({"strategy": "scaffold"}, topology="peers"),
    "trees among peers": Job(
        "boosting", lambda: paced(kit.job(kit.toy(200).parties()) | {"topology": "peers"} | TREES)
    ),
    "gossip": nodes({"strategy": "gossip", "peer_graph": RING}, topology="peers"),
    "rating": rating(),
    "rating on devices": rating(simulated=True),
    "forecasting on sums": forecasting([2, 2, 1]),
    "forecasting on states": forecasting([2, 2, 1], model={"name": "gru"}),
    "forecasting on devices": forecasting(None, model={"name": "gru"}),
    "forecasting on devices as peers": forecasting(None, topology="peers", training={"validate_every": 7}),
    "forecasting among peers": forecasting([2, 2, 1], topology="peers"),
}
TREES = {"model": {"name": "boosted-trees"}, "training": {}}
LED_BY_THE_COORDINATOR = {
    "fedavg": nodes({"strategy": "fedavg"}),
    "scores": nodes({}, privacy={"cross_edges": "scores", "folds": 2}),
    "trees": Job("boosting", lambda: paced(kit.job(kit.toy(200).parties()) | TREES)),
}
WITH_FRESH_DRAWS = {
    "transfer under Paillier": transfer(**PAILLIER),
    "private rows": Job(
        "rows",
        lambda: paced(dealt.job(dealt.table(150), model={"name": "mlp"}, privacy={"epsilon": 8.0})),
    ),
    "private labels": columns(
        "boosted-trees", "boosting", model=SMALL_TREES, privacy={"unit": "label", "epsilon": 2.0}
    ),
    "noisy embeddings": columns("mlp", "split_network", privacy={"total_epsilon": 50.0}),
    "a shared first layer": graph_views("vfgnn", "split_network", model={"initial": "joint"}),
}
SOLVED_AT_ONCE = {
    "transfer": transfer(),
    "linear under Paillier": Job("vertical_linear", lambda: views.credit_job()[0] | {"privacy": PAILLIER}),
}


def shorten_keys(keys, monkeypatch):
    """The parties of a horizontal job check the key's length."""
    if "encryption" not in keys.get("privacy", {}):
        small_keys.use(monkeypatch)


def killed_run(keys, out, at):
    """Leaves `out` as it was on the disk when the run reported this round."""
    frozen = out.with_name("frozen")

    def progress(title, done, total):
        if (done, total) == (at, keys["training"]["rounds"]):
            shutil.copytree(out, frozen)
            raise Stop

    with pytest.raises(Stop):
        fedweave.run(keys, out, progress=progress)
    shutil.rmtree(out)
    frozen.rename(out)


def moments(keys, out, monkeypatch):
    """Runs the job to its end. Returns copies of `out` as a kill would have left it before each write of a file."""
    copies = []
    fsync = os.fsync

    def copy_and_sync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and (out / CHECKPOINT).exists():
            copies.append(shutil.copytree(out, out.with_name(f"moment-{len(copies)}")))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_and_sync)
        fedweave.run(keys, out)
    return copies


def resumed_run(keys, out, **options):
    """Also returns the rounds that it reported."""
    rounds = []

    def progress(title, done, total):
        if total == keys["training"]["rounds"]:
            rounds.append(done)

    return fedweave.run(keys, out, resume=True, progress=progress, **options), rounds


def contents(run):
    """Its tables and weights. A vertical run's name and its shares are drawn anew each time, and are left out."""
    found = {}
    for path in run.rglob("*"):
        place = path.relative_to(run).as_posix()
        found[place] = path.read_text() if path.suffix == ".csv" else None
        if path.suffix == ".safetensors":
            found[place] = {
                name: one.tobytes() for name, one in load_file(path).items() if not _DRAWN_ANEW.search(name)
            }
    return found


def assert_alike(run, other):
    ours, theirs = contents(run), contents(other)
    assert ours.keys() == theirs.keys()
    assert any(place.endswith(".csv") for place in ours)
    assert [place for place in ours if ours[place] != theirs[place]] == []
