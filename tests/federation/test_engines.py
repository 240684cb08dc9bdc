"""The same jobs on the local engine and on FLARE, with a server and three sites as processes on loopback."""

import re
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

import kit
import numpy as np
import pandas as pd
import pytest
import tomlkit
from federation import paced
from federation.memory import deploy, eventually, predictions, stored, tag_of
from federation.relay import findings, telltale_toy
from training.federations import linear_gradient, standardised

import fedweave
from fedweave.comm import wire
from fedweave.names import COORDINATOR
from fedweave.runs.federation import submit
from fedweave.runs.federation.loopback import Loopback
from fedweave.runs.federation.recording import read_recording
from fedweave.runs.federation.status import status as federation_status

pytest.importorskip("nvflare", reason="needs the flare extra")
pytestmark = pytest.mark.xdist_group("flare")

SCORES = {"cross_edges": "scores", "folds": 2}
PROTOCOLS = {
    "scores": ("toy", {"privacy": SCORES}),
    "scores-on-cora": ("cora", {"privacy": SCORES}),
    "global-attention": ("toy", {"model": {"name": "nodeformer"}, "privacy": {"attention": "global"}}),
    "exact-among-peers": ("toy", {"topology": "peers", "privacy": {"cross_edges": "exact"}}),
}
"""By name: the fixture that gives the data, and the job's tables."""

SLOW = ("scores-on-cora", "global-attention")

PACED = "paced:Linear"


@pytest.fixture(scope="module")
def toy():
    return telltale_toy()


@pytest.fixture(scope="module")
def cora(real_data):
    nodes, edges = pd.read_parquet(real_data / "cora/nodes.parquet"), pd.read_csv(real_data / "cora/edges.csv.gz")
    return kit.Toy(nodes, edges, np.random.default_rng(0).choice(list("abc"), len(nodes)))


@pytest.fixture(scope="module")
def flare(tmp_path_factory):
    federation = Loopback(tmp_path_factory.mktemp("flare"), list("abc"))
    federation.serving = {"record": True, "models": [PACED]}
    federation.home.mkdir()
    for folder in (federation.home, *federation.sites.values()):
        shutil.copy(paced.__file__, folder)
    for party in "abc":
        federation.allow(party, disclose=["overlap", "update", "scores", "attention", "raw"], models=[PACED])
    with federation.running(federation.serving):
        yield federation


@pytest.fixture(scope="module")
def trained(flare):
    """Runs each protocol on FLARE once. Gives its keys, the job as submitted, and the recording."""
    runs = {}

    def train(name, data):
        if name not in runs:
            keys, ids = kit.job(data.parties(), **{"training": {"rounds": 5}} | PROTOCOLS[name][1]), []
            job = deploy(flare, keys, f"{name}-")
            submit.submit(job, flare.submitter, name, compare=False, on_start=ids.append)
            runs[name] = keys, job, flare.home / "recordings" / f"{ids[0]}.frames"
        return runs[name]

    return train


def job_file(folder, job):
    (folder / "job.toml").write_text(tomlkit.dumps(job), encoding="utf-8")
    return folder / "job.toml"


def command(flare, *arguments):
    done = kit.command("federation", *arguments, "--kit", flare.submitter)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def submitting(flare, job, out, *flags):
    """Start the installed command. Gives it, and a function that reads the frames relayed since."""
    earlier = set(flare.home.glob("recordings/*"))
    arguments = [kit.COMMAND, "federation", "submit", job, "--kit", flare.submitter, "--out", out, *flags]

    def frames(tag):
        paths = sorted(set(flare.home.glob("recordings/*")) - earlier, key=lambda path: path.stat().st_mtime)
        recorded = (entry for path in paths for entry in read_recording(path))
        return [(sender, to, wire.decode(frame).payload) for sender, to, frame in recorded if tag_of(frame) == tag]

    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process, frames
        finally:
            process.kill()


def ending(process):
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def paced_job(**tables):
    training = {"rounds": 30, "patience": 0, "checkpoint_every": 2, "dtype": "float64"} | tables.pop("training", {})
    return kit.job(kit.toy().parties(), model={"name": PACED}, training=training, federation={"timeout": 8}, **tables)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in PROTOCOLS])
def test_both_engines_give_the_same_predictions(request, flare, trained, name, tmp_path):
    keys, _, _ = trained(name, request.getfixturevalue(PROTOCOLS[name][0]))
    fedweave.run(keys, tmp_path / "local")
    pd.testing.assert_frame_equal(predictions(flare, f"runs/{name}"), kit.predictions(tmp_path / "local"), atol=1e-6)
    for party, local in kit.result(tmp_path / "local")["parties"].items():
        ledgers = (stored(flare, party, f"runs/{name}/result.json")["parties"][party], local)
        here, there = ({(one["kind"], one["to"]) for one in ledger["disclosed"]} for ledger in ledgers)
        assert here == there


def test_the_relay_sees_no_id_feature_label_or_unmasked_update(trained, toy):
    _, _, recording = trained("scores", toy)
    found, tags = findings(recording, toy)
    assert found == set()
    assert {"column statistics", "model updates", "validation totals", "test totals"} <= tags
    assert sum(tag_of(frame) is None for _, _, frame in read_recording(recording)) > 50


def test_the_sites_predict_jointly(flare, trained, toy, tmp_path):
    job = job_file(tmp_path, trained("scores", toy)[1])
    assert "a, b, c: results are in predictions/june" in command(flare, "predict", "scores", job, "--name", "june")
    pd.testing.assert_frame_equal(predictions(flare, "predictions/june"), predictions(flare, "runs/scores"), atol=1e-6)


@pytest.mark.slow
def test_the_rest_go_on_without_a_killed_party_which_then_joins_again(flare, tmp_path):
    training = {"rounds": 60, "optimizer": "sgd", "learning_rate": 0.5, "class_weight": "none"}
    job = job_file(tmp_path, deploy(flare, paced_job(training=training, privacy={"min_parties": 2}), "toy-"))
    (slow := flare.sites["a"] / "slow").touch()
    with submitting(flare, job, tmp_path / "survived", "--no-compare") as (process, frames):

        def sent(tag):
            return Counter(sender for sender, _, _ in frames(tag))

        # The others mask their vectors with the key that "c" has just sent, and its own vector never comes.
        eventually(lambda: (keys := sent("mask keys"))["c"] > keys["a"] > 0)
        flare.kill("c")
        eventually(lambda: (shares := sent("shares for unmasking"))["b"] > shares["c"])
        flare.start("c")
        eventually(lambda: sent("readiness")["c"] == 2, 180)
        slow.unlink()
        status, output = ending(process)
    assert status == 0, output
    assert "c was silent for 8 s. A party has come back" in output

    toy, result = kit.toy(), kit.result(tmp_path / "survived")
    x, y = standardised(toy.nodes), toy.nodes.label.to_numpy()

    def is_the_mean_over(members, before, after):
        rows = np.isin(toy.owner, list(members)) & (toy.nodes.split == "train")
        return np.allclose(after, before - 0.5 * linear_gradient(before, x[rows], y[rows]) / rows.sum(), 0, 1e-10)

    weights = [order["parameters"] for _, to, order in frames("model weights") if to == "a" and not order["final"]]
    steps = [[members for members in ("abc", "ab") if is_the_mean_over(members, *step)] for step in pairwise(weights)]
    first, missed = steps.index(["ab"]), result["missed_rounds"]["c"]
    assert steps == [["abc"]] * first + [["ab"]] * missed + [["abc"]] * (60 - first - missed)
    assert stored(flare, "c", "runs/survived/result.json")["model_version"] == result["model_version"]


@pytest.mark.slow
def test_a_run_that_is_stopped_and_then_loses_its_coordinator_ends_as_an_unbroken_one(flare, tmp_path):
    keys = paced_job()
    job, out = job_file(tmp_path, deploy(flare, keys, "toy-")), tmp_path / "broken"
    (slow := flare.sites["a"] / "slow").touch()
    with submitting(flare, job, out) as (process, frames):
        eventually(lambda: frames("model updates"))
        assert re.search(r"broken .* running +training, round \d+ of ", command(flare, "status"))
        assert command(flare, "stop", "broken").startswith("Stopped ")
        status, output = ending(process)
        assert (status, "the job was stopped" in output) == (1, True), output
    with submitting(flare, job, out, "--resume", "--no-compare") as (process, frames):
        eventually(lambda: len(frames("model weights")) > 3)
        flare.kill(COORDINATOR)
        status, output = ending(process)
        assert (status, "the coordinator has left" in output, "--resume" in output) == (1, True, True), output
    slow.unlink()
    flare.start(COORDINATOR, **flare.serving)
    eventually(lambda: all(party.connected for party in federation_status(flare.submitter).parties.values()))
    with submitting(flare, job, out, "--resume", "--no-compare") as (process, frames):
        status, output = ending(process)
    assert status == 0, output
    assert frames("model weights")[0][2]["round"] > 0
    assert kit.result(out)["model_version"] == fedweave.run(keys, model=paced.Linear).model_version
