"""Each strategy, robust rule and compression against a formula written out here."""

import numpy as np
import pytest
import scipy.stats
import torch
from torch import nn
from training.loop_bench import PARTIES, RATE, SHARE, STEPS, gradient, job, mean, moved, run

from fedweave import InputError
from fedweave.comm.disclosure import Kind
from fedweave.crypto.masks import add_masks
from fedweave.crypto.rings import PackedRing
from fedweave.errors import ProtocolError, RangeError
from fedweave.names import COORDINATOR
from fedweave.training.callbacks import Callbacks
from fedweave.training.plan import UPDATES
from fedweave.training.strategies.fedavg import FedAvg

PLAIN = {"privacy": {"min_parties": 6}}
"""Masks from the session's keys, which are quicker."""


def follows(played, step, tolerance=1e-9):
    weights = played.weights()
    assert len(weights) == 5
    expected = weights[0]
    for number, actual in enumerate(weights[1:]):
        expected = expected + step(expected, number)
        assert np.abs(actual - expected).max() < tolerance


def test_fedavg_with_a_falling_rate_and_a_longer_step():
    def step(weights, number):
        rate = RATE * (1 - 0.9 * (1 - np.cos(np.pi * number / 4)) / 2)
        return 1.5 * mean({party: moved(party, weights, rate=rate) for party in PARTIES})

    follows(run(job({"decay": 0.9, "server_learning_rate": 1.5}, **PLAIN)), step)


def test_the_summed_gradient_with_a_falling_rate():
    def step(weights, number):
        rate = RATE * (1 - 0.9 * (1 - np.cos(np.pi * number / 4)) / 2)
        return -rate * mean({party: gradient(party, weights) for party in PARTIES})

    follows(run(job({"strategy": "gradient", "decay": 0.9}, **PLAIN)), step)


def test_fedprox():
    def step(start, _):
        return mean({party: moved(party, start, lambda weights: 0.7 * (weights - start)) for party in PARTIES})

    follows(run(job({"strategy": "fedprox", "proximal": 0.7}, **PLAIN)), step)


@pytest.mark.parametrize("name", ["fedadam", "fedyogi"])
def test_adaptive_steps(name):
    m, v = 0, 1e-6

    def step(weights, _):
        nonlocal m, v
        delta = mean({party: moved(party, weights) for party in PARTIES})
        m = 0.9 * m + 0.1 * delta
        v = 0.99 * v + 0.01 * delta**2 if name == "fedadam" else v - 0.01 * delta**2 * np.sign(v - delta**2)
        return 0.01 * m / (np.sqrt(v) + 1e-3)

    follows(run(job({"strategy": name}, **PLAIN)), step)


@pytest.mark.parametrize("case", ["everyone", "selected", "late"])
def test_scaffold_keeps_its_control_the_mean_of_those_that_counted(case):
    training = {"strategy": "scaffold"} | {"selected": {"parties_per_round": 3}, "late": {"deadline": 0.05}}.get(
        case, {}
    )
    simulation = {"slowdown": {"c": 2.0}, "dropout": {"d": 0.5}} if case == "late" else {}
    members, controls = [], dict.fromkeys(PARTIES, 0)
    callbacks = Callbacks(on_update=lambda number, senders, *_: members.append(senders))
    played = run(job(training, simulation=simulation), callbacks=callbacks)

    def step(weights, number):
        control = sum(SHARE[party] * controls[party] for party in PARTIES)
        deltas = {one: moved(one, weights, lambda _, one=one: control - controls[one]) for one in members[number]}
        controls.update({one: controls[one] - control - delta / (STEPS * RATE) for one, delta in deltas.items()})
        return mean(deltas)

    follows(played, step)
    assert (max(map(len, members)) < 6) == (case != "everyone")


def test_fedbuff_discounts_stale_updates_and_does_not_wait():
    arrivals = []
    callbacks = Callbacks(on_update=lambda number, senders, *_: arrivals.append((senders[0], number)))
    keys = {"strategy": "fedbuff", "buffer_size": 3, "rounds": 10, "validate_every": 1}
    played = run(job(keys, simulation={"slowdown": {"a": 3.5}}), callbacks=callbacks, validation=True)
    weights = played.weights()
    for number in range(10):
        buffer = arrivals[3 * number : 3 * number + 3]
        total = sum(SHARE[one] * moved(one, weights[since]) / np.sqrt(1 + number - since) for one, since in buffer)
        assert weights[number + 1] == pytest.approx(weights[number] + total / sum(SHARE[one] for one, _ in buffer))
    assert [since for one, since in arrivals if one == "a"] == [0]
    assert played.findings["seconds"][-1] == pytest.approx(6 * STEPS * 0.01)
    assert played.state.arrays["kept parameters"].tolist() == weights[played.state.best_round].tolist()
    assert None not in played.findings["metric"][1:]
    capped = run(job(keys | {"max_staleness": 3}, simulation={"slowdown": {"a": 3.5}}))
    assert (capped.findings["updates"]["a"], capped.state.missed) == (0, {"a": 1})


@pytest.mark.parametrize(
    ("rule", "middle"),
    [("median", lambda rows: np.median(rows, axis=0)), ("trimmed-mean", lambda rows: scipy.stats.trim_mean(rows, 0.2))],
)
def test_robust_rules_with_a_party_that_flips_its_update(rule, middle):
    played = run(job({"aggregation": rule}, simulation={"update_factor": {"f": -50.0}}), validation=True)
    follows(played, lambda weights, _: middle([moved(one, weights) * (-50 if one == "f" else 1) for one in PARTIES]))
    assert played.told("a", Kind.UPDATE) == {COORDINATOR, *"bcdef"}


@pytest.mark.parametrize("junk", [np.full(15, np.nan), np.zeros(7), "text"])
def test_an_unusable_update_is_left_out_by_the_median_and_refused_by_the_mean(junk):
    def tamper(party, tag, payload):
        return payload | {"update": junk} if (party, tag) == ("f", UPDATES) else payload

    played = run(job({"aggregation": "median"}, **PLAIN), tamper=tamper)
    follows(played, lambda weights, _: np.median([moved(one, weights) for one in "abcde"], axis=0))
    with pytest.raises(ProtocolError, match=r"^f sent model updates"):
        run(job({"deadline": 1.0}, privacy={"secure_aggregation": False}), tamper=tamper)


def test_top_k_sends_the_largest_and_carries_the_rest():
    unsent = dict.fromkeys(PARTIES, 0)

    def step(weights, _):
        sent = {}
        for party in PARTIES:
            wanted = moved(party, weights) + unsent[party]
            sent[party] = wanted * (np.abs(wanted) >= np.sort(np.abs(wanted))[-3])
            unsent[party] = wanted - sent[party]
        return mean(sent)

    follows(run(job({"compression": "top-k", "upload_share": 0.2}, **PLAIN)), step, 1e-3)


@pytest.mark.parametrize("keys", [{}, {"parties_per_round": 4}])
def test_quantised_training_tracks_exact_training_under_masks(keys):
    exact, coarse, fine = (
        run(job(keys | {"rounds": 12} | more, **PLAIN))
        for more in ({}, {"compression": "quantise"}, {"compression": "quantise", "bits": 8})
    )
    way = np.linalg.norm(exact.weights()[-1] - exact.weights()[0])
    errors = [np.linalg.norm(one.weights()[-1] - exact.weights()[-1]) / way for one in (fine, coarse)]
    assert 0 < errors[0] < errors[1] < 0.1
    assert not coarse.told("a", Kind.UPDATE)
    assert {len(one.payload["vector"]) for *_, one in coarse.messages if one.tag == UPDATES} == {2}


@pytest.mark.parametrize("seed", range(20))
def test_packed_sums_are_exact_up_to_the_very_limit(seed):
    rng = np.random.default_rng(seed)
    levels, size = rng.integers(1, 2 ** rng.integers(1, 16) + 1, 4), rng.integers(1, 70)
    ring, values = PackedRing(int(levels.sum())), rng.integers(-levels, levels + 1, (size, 4)).T
    values[:, 0], values[:, -1] = levels, -levels
    total = np.zeros_like(ring.encode(values[0], 4))
    for name, vector in zip("abcd", values, strict=True):
        encoded = ring.encode(vector, 4)
        add_masks(encoded, ring, name, {peer: bytes(32) for peer in "abcd" if peer != name}, seed)
        ring.add(total, encoded)
    assert ring.decode(total, 4, 4)[:size].tolist() == values.sum(axis=0).tolist()
    with pytest.raises(RangeError):
        ring.encode(np.array([levels.sum() + 1]), 4)


def deep(width):
    return nn.Sequential(nn.Linear(width, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))


def test_only_the_chosen_layers_move_and_the_uploads_keep_to_their_share():
    played = run(job({"compression": "layers", "upload_share": 0.4, "rounds": 15}, **PLAIN), build=deep)
    sizes, weights = [one.numel() for one in deep(4).parameters()], played.weights()
    chosen = [np.repeat(order["layers"], sizes) for to, order in played.orders() if to == "a"]
    for number, sent in enumerate(chosen):
        assert (weights[number + 1] == weights[number])[~sent].all()
    assert np.mean(chosen) == pytest.approx(0.4, abs=0.04)
    assert np.any(chosen[1:], axis=0)[:32].all()
    assert not played.told("a", Kind.UPDATE)


@pytest.mark.parametrize(
    "keys",
    [
        {"strategy": "fedadam"},
        {"strategy": "scaffold"},
        {"compression": "top-k"},
        {"compression": "quantise"},
        {"compression": "layers"},
        {"aggregation": "median"},
        {"strategy": "fedbuff"},
    ],
)
def test_buffers_are_only_averaged(keys):
    played = run(job(keys, **PLAIN), build=deep)
    norm = played.trainers["a"].model[1]
    assert (norm.running_var > 0).all() and not torch.equal(norm.running_var, torch.ones(8))
    assert (norm.num_batches_tracked.dtype, norm.num_batches_tracked.ndim) == (torch.int64, 0)
    # Stale parties have seen fewer batches.
    assert norm.num_batches_tracked == (2 if keys.get("strategy") == "fedbuff" else 4) * STEPS


class Signs(FedAvg):
    def __init__(self, training, size=1.0):
        super().__init__(training)
        self.size = size

    def update(self, work):
        return np.sign(work.descend()) * self.size


def test_a_users_strategy_gets_its_options_and_must_be_allowed_by_sites():
    keys = job({"strategy": f"{__name__}:Signs", "strategy_options": {"size": 0.1}}, **PLAIN)
    assert keys.own_code == [f"{__name__}:Signs"]
    follows(run(keys), lambda weights, _: 0.1 * mean({party: np.sign(moved(party, weights)) for party in PARTIES}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"strategy": "math:pi"}, "not a subclass of fedweave.extend.Strategy"),
        ({"strategy": "nowhere:Thing"}, "cannot load nowhere:Thing"),
        ({"strategy": f"{__name__}:Signs", "strategy_options": {"colour": 1}}, "cannot make .*colour"),
    ],
)
def test_an_unusable_strategy_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        run(job(keys))


class Headed(nn.Module):
    local_parameters = ("head",)

    def __init__(self, width):
        super().__init__()
        self.body, self.head, self.header = nn.Linear(width, 5), nn.Linear(5, 3), nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.head(self.body(x)) + self.header


@pytest.mark.parametrize("keys", [{}, {"strategy": "gradient"}, {"parties_per_round": 3, "validate_every": 1}])
def test_local_weights_stay_and_go_back_to_the_best_round(keys):
    keys = keys | {"learning_rate": 1.5}
    played = run(job(keys | {"rounds": 12}, **PLAIN), build=Headed, validation=True)
    assert 0 < played.state.best_round < 12
    assert {len(weights) for weights in played.weights()} == {4 * 5 + 5 + 1}
    stopped = run(job(keys | {"rounds": played.state.best_round}, **PLAIN), build=Headed)
    heads = {party: played.trainers[party].model.head.weight for party in PARTIES}
    assert all(torch.equal(heads[party], stopped.trainers[party].model.head.weight) for party in PARTIES)
    assert len({head.sum().item() for head in heads.values()}) > 2
