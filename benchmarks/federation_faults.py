"""Runs a federation over a slow network, and cuts, kills and restarts its members.

    sudo python benchmarks/federation_faults.py

It needs Linux, root, the extra `flare`, and Debian's iproute2, nftables, vde-switch and vde-wirefilter.
The coordinator and three sites run the installed commands, each in a network namespace of its own. Those
namespaces are joined to each other alone, and are removed at the end.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import tomlkit
from common import COMMAND, settings

import fedweave
from fedweave.comm import wire
from fedweave.errors import ProtocolError
from fedweave.runs.federation.loopback import Loopback
from fedweave.runs.federation.recording import read_recording

DELAY_MS, OUTAGE_SECONDS = 50, 10
"""The delay holds in each direction, between each site and the coordinator."""
HUB, PARTIES = "coordinator", ("a", "b", "c")
ADDRESSES = {member: f"10.77.0.{number}" for number, member in enumerate((HUB, *PARTIES), 1)}
PORT = 8002

ROUND_TRIP = """
import socket, sys, time
times = []
for _ in range(5):
    start = time.perf_counter()
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 10).close()
    times.append(time.perf_counter() - start)
print(sorted(times)[2])
"""


def wait_until(condition, seconds=300, step=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s in vain")
        time.sleep(step)
    return result


def feature(process):
    with suppress(psutil.NoSuchProcess):
        leader = psutil.Process(process.pid)
        return [leader, *leader.children(recursive=True)]
    return []


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def kill(process):
    """As a power cut would."""
    if process.poll() is None:
        signal_all(feature(process), signal.SIGKILL)
    process.wait()


class Network:
    """The hosts' namespaces, and one for the bridge and the delay lines between them."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.prefix = folder, stack, f"fedweave-{secrets.token_hex(3)}"
        for name in ("net", *ADDRESSES):
            subprocess.run(["ip", "netns", "add", self.namespace(name)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", self.namespace(name)], check=False)
            self.ip(name, "link set lo up")
        self.ip("net", "link add lan up type bridge")
        for host, address in ADDRESSES.items():
            port = f"to-{host}"
            self.ip("net", f"link add {port} type veth peer name eth0 netns {self.namespace(host)}")
            self.ip("net", f"link set {port} master {'lan' if host == HUB else self._delay_line(host)} up")
            self.ip(host, f"address add {address}/24 dev eth0")
            self.ip(host, "link set eth0 up")

    def namespace(self, name):
        return f"{self.prefix}-{name}"

    def ip(self, name, line):
        subprocess.run(["ip", "-n", self.namespace(name), *line.split()], check=True)

    def inside(self, name, *arguments):
        return ["ip", "netns", "exec", self.namespace(name), *map(str, arguments)]

    def start(self, name, *arguments):
        """Its output goes to the file at `process.log`. Its input stays open, since the vde tools end with it."""
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            process = subprocess.Popen(self.inside(name, *arguments), stdin=subprocess.PIPE, stdout=log, stderr=log)
        process.log = Path(log.name)
        self.stack.callback(kill, process)
        return process

    def _delay_line(self, host):
        """A bridge whose frames reach the common one late."""
        bridge, near, far, socket = f"bridge-{host}", f"near-{host}", f"far-{host}", self.folder / f"switch-{host}"
        self.ip("net", f"link add {bridge} up type bridge")
        for tap, master in ((near, bridge), (far, "lan")):
            self.ip("net", f"tuntap add {tap} mode tap")
            self.ip("net", f"link set {tap} master {master} up")
        self.start("net", "vde_switch", "--hub", "--tap", near, "--sock", socket)
        wait_until((socket / "ctl").exists, 30)
        self.start("net", "wirefilter", "-v", f"{socket}:tap://{far}", "-d", DELAY_MS)
        return bridge

    def cut_off(self, host, seconds):
        chain = "chain {0} {{ type filter hook {0} priority 0; {1} eth0 drop; }}"
        rules = f"table inet outage {{\n{chain.format('input', 'iif')}\n{chain.format('output', 'oif')}\n}}\n"
        subprocess.run(self.inside(host, "nft", "-f", "-"), input=rules, text=True, check=True)
        time.sleep(seconds)
        subprocess.run(self.inside(host, "nft", "delete table inet outage"), check=True)

    def round_trip(self):
        probe = self.inside("a", sys.executable, "-c", ROUND_TRIP, ADDRESSES[HUB], PORT)
        return float(subprocess.run(probe, capture_output=True, check=True).stdout)


def generated_tables(count=600):
    """By party, the nodes and edges of one graph with three classes."""
    rng = np.random.default_rng(0)
    label, owner = rng.integers(3, size=count), rng.choice(PARTIES, count)
    nodes = pd.DataFrame({"id": range(count), "label": label, "split": rng.choice(["train", "val", "test"], count)})
    nodes[["x0", "x1", "x2", "x3"]] = rng.normal(size=(count, 4)) + rng.normal(size=(3, 4))[label] * 0.7
    source, target = rng.integers(count, size=(2, count * 8))
    edges = pd.DataFrame({"src": source, "dst": target})[(source != target) & (label[source] == label[target])]
    return {
        party: {
            "nodes": nodes[owner == party],
            "edges": edges[(owner[edges.src] == party) | (owner[edges.dst] == party)],
        }
        for party in PARTIES
    }


class Federation:
    def __init__(self, folder, network):
        self.folder, self.network, self.tables, self.running = folder, network, generated_tables(), {}
        self.setup = Loopback(folder, PARTIES, host=ADDRESSES[HUB], port=PORT)
        for party, tables in self.tables.items():
            for key, table in tables.items():
                table.to_parquet(self.setup.sites[party] / f"{key}.parquet", index=False)
            data = {key: f"{key}.parquet" for key in tables}
            self.setup.allow(party, data=data, disclose=["overlap", "scores", "update"])
        parties = {party: {"nodes": "nodes", "edges": "edges"} for party in PARTIES}
        (folder / "job.toml").write_text(tomlkit.dumps({"task": "node-classification", "parties": parties}))
        self._earlier = set()

    def command(self, host, *arguments):
        return self.network.start(host, COMMAND, "federation", *arguments)

    def start(self, member):
        serve = ["serve", self.setup.kits / HUB, "--home", self.setup.home, "--record"]
        self.running[member] = self.command(member, *(serve if member == HUB else ["join", self.setup.sites[member]]))
        wait_until(lambda: any(word in self.running[member].log.read_text() for word in ("Serving", "Joined")))

    def wait_for_the_sites(self):
        def connected():
            (status := self.command(HUB, "status", "--kit", self.setup.submitter)).wait(120)
            return status.log.read_text().split().count("yes") == len(PARTIES)

        wait_until(connected, step=1)

    def submit(self, name, keys, *flags):
        self._earlier = set(self.setup.home.glob("recordings/*"))
        out = ["--out", self.folder / "out" / name, "--no-compare", *flags, *settings(keys)]
        return self.command(HUB, "submit", self.folder / "job.toml", "--kit", self.setup.submitter, *out)

    def finish(self, name, submitter):
        if submitter.wait(900):
            sys.exit(submitter.log.read_text())
        return fedweave.Result.model_validate_json((self.folder / "out" / name / "result.json").read_bytes())

    def local(self, keys):
        return fedweave.run({"task": "node-classification", "parties": self.tables}, overrides=keys)

    def relayed(self, tag):
        """The sender, receiver and content of each message with this tag, since the latest submission."""
        paths = sorted(set(self.setup.home.glob("recordings/*")) - self._earlier, key=lambda path: path.stat().st_mtime)
        found = []
        for sender, to, frame in (entry for path in paths for entry in read_recording(path)):
            with suppress(ProtocolError):  # Frames between parties are encrypted.
                if (message := wire.decode(frame)).tag == tag:
                    found.append((sender, to, message.payload))
        return found

    def sent(self, tag):
        return Counter(sender for sender, _, _ in self.relayed(tag))


def same_weights(federation, keys, result):
    same = result.model_version == federation.local(keys).model_version
    return same, f"{'the same' if same else 'OTHER'} weights as on the local engine"


def delay(federation, name="delay", outage=0):
    keys = {"training.rounds": 10, "privacy.cross_edges": "scores", "privacy.folds": 2}
    submitter = federation.submit(name, keys)
    if outage:
        wait_until(lambda: federation.sent("model updates")["a"] >= 3)
        federation.network.cut_off(HUB, outage)
    return same_weights(federation, keys, federation.finish(name, submitter))


def outage(federation):
    return delay(federation, "outage", OUTAGE_SECONDS)


def members_of_each_step(tables, weights, rate):
    """For a linear model under plain SGD: whose rows give the mean gradient that leads to the next weights."""
    train = pd.concat(one["nodes"].assign(owner=party) for party, one in tables.items()).query("split == 'train'")
    x, y = train.filter(regex=r"^x\d").to_numpy(), np.eye(3)[train.label]
    x = (x - x.mean(axis=0)) / x.std(axis=0)

    def fits(members, before, after):
        rows = train.owner.isin(list(members)).to_numpy()
        odds = np.exp(x[rows] @ before[3:].reshape(3, -1).T + before[:3])  # The bias comes first.
        residual = (odds / odds.sum(axis=1, keepdims=True) - y[rows]) / rows.sum()
        return np.allclose(after, before - rate * np.append(residual.sum(axis=0), residual.T @ x[rows]), 0, 1e-10)

    return [next((one for one in ("abc", "ab") if fits(one, *step)), None) for step in pairwise(weights)]


def kill_a_party(federation):
    keys = {"model.name": "mlp", "model.layers": 1, "model.dropout": 0.0, "privacy.min_parties": 2}
    training = {"rounds": 12, "optimizer": "sgd", "learning_rate": 0.5, "dtype": "float64", "class_weight": "none"}
    keys |= {f"training.{key}": value for key, value in training.items()} | {"federation.timeout": 15}
    submitter = federation.submit("party", keys)
    wait_until(lambda: federation.sent("mask keys")["c"] >= 4, step=0.002)
    kill(federation.running["c"])
    result = federation.finish("party", submitter)
    when = "after" if federation.sent("masked vectors")["c"] == federation.sent("mask keys")["c"] else "before"
    orders = (order for _, to, order in federation.relayed("model weights") if to == "a" and not order["final"])
    steps = members_of_each_step(federation.tables, [order["parameters"] for order in orders], 0.5)
    federation.start("c")
    missed = result.missed_rounds["c"]
    exact = steps == ["abc"] * (training["rounds"] - missed) + ["ab"] * missed
    verdict = "within 1e-10 of" if exact else "NOT"
    return exact, f"killed {when} its vector left; {missed} steps {verdict} the survivors' mean"


def resumed(federation, name, keys, submitter):
    if not submitter.wait(300):
        sys.exit("the run ended before its coordinator was killed")
    federation.start(HUB)
    federation.wait_for_the_sites()
    result = federation.finish(name, federation.submit(name, keys, "--resume"))
    first = federation.relayed("model weights")[0][2]["round"]
    same, words = same_weights(federation, keys, result)
    return same and first > 0, f"resumed after round {first}; {words}"


def kill_the_coordinator(federation):
    keys = {"training.rounds": 20, "training.checkpoint_every": 4, "federation.timeout": 15}
    submitter = federation.submit("coordinator", keys)
    wait_until(lambda: federation.sent("model updates")["a"] >= 10)
    kill(federation.running[HUB])
    return resumed(federation, "coordinator", keys, submitter)


def kill_during_a_save(federation):
    """The coordinator is frozen on seeing a partial file, and killed only if the file is still there."""
    keys = {"model.name": "mlp", "model.layers": 3, "model.hidden": 400, "federation.timeout": 30}
    keys |= {"training.rounds": 6, "training.checkpoint_every": 1}
    run, submitter = federation.setup.home / "runs" / "save", federation.submit("save", keys)
    wait_until(lambda: federation.sent("model updates")["a"] >= 3, step=0.05)
    processes = feature(federation.running[HUB])

    def caught_saving():
        if submitter.poll() is not None:
            sys.exit("no save was caught in the act")
        if any(run.glob(".*.partial-*")):
            signal_all(processes, signal.SIGSTOP)
            time.sleep(0.5)
            if any(run.glob(".*.partial-*")):
                return True
            signal_all(processes, signal.SIGCONT)
        return False

    wait_until(caught_saving, step=0.0002)
    kill(federation.running[HUB])
    return resumed(federation, "save", keys, submitter)


FAULTS = {
    "none": delay,
    f"{OUTAGE_SECONDS} s outage of all links": outage,
    "party killed in mid-round": kill_a_party,
    "coordinator killed": kill_the_coordinator,
    "coordinator killed during a save": kill_during_a_save,
}


def main():
    if os.geteuid() or not all(map(shutil.which, ("ip", "nft", "vde_switch", "wirefilter"))):
        sys.exit("run this as root, after: apt-get install iproute2 nftables vde-switch vde-wirefilter")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedweave-")))
        federation = Federation(folder, Network(folder, stack))
        for member in ADDRESSES:
            federation.start(member)
        print(f"Round trip from a site to the coordinator: {federation.network.round_trip() * 1000:.0f} ms\n")
        print("| Fault | Outcome | Seconds |\n|---|---|---|", flush=True)
        passed = []
        for title, fault in FAULTS.items():
            start = time.perf_counter()
            right, words = fault(federation)
            passed.append(right)
            print(f"| {title} | {words} | {time.perf_counter() - start:.0f} |", flush=True)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
