"""Training when parties leave and come back."""

from itertools import pairwise

import kit
import numpy as np
import pytest
from torch import nn
from training.federations import Orders, federate, linear_gradient, standardised, without

from fedweave.comm.quorum import MASK_KEYS, UNMASKING, VECTORS
from fedweave.errors import PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import Checkpoint
from fedweave.training.callbacks import Callbacks
from fedweave.training.coordination import RegroupError
from fedweave.training.plan import UPDATES

TOY = kit.toy(100, parties=5)


def linear_job(toy=TOY, **training):
    sgd = {"rounds": 5, "optimizer": "sgd", "learning_rate": 0.5, "dtype": "float64", "class_weight": "none"}
    return kit.job(toy.parties(), model={"name": nn.Linear}, training=sgd | training)


def members_of_each_step(orders):
    """Whose training rows give the mean gradient that leads from each round's weights to the next."""
    x, y = standardised(TOY.nodes), TOY.nodes.label.to_numpy()

    def fits(members, before, after):
        rows = np.isin(TOY.owner, list(members)) & (TOY.nodes.split == "train")
        return np.allclose(after, before - 0.5 * linear_gradient(before, x[rows], y[rows]) / rows.sum(), 0, 1e-10)

    weights = [one["parameters"] for _, one in sorted({one["round"]: one for one in orders}.items())]
    steps = pairwise(weights)
    return [next((members for members in ("abcde", "abcd") if fits(members, *step)), None) for step in steps]


def stored(path, **hooks):
    checkpoint = Checkpoint(path / "checkpoint")
    if checkpoint.path.exists():
        checkpoint.restore()
    return Callbacks(checkpoint=checkpoint, **hooks)


@pytest.mark.parametrize("strategy", ["gradient", "fedavg"])
@pytest.mark.parametrize(("step", "whole_rounds"), [(MASK_KEYS, 2), (VECTORS, 2), (UNMASKING, 3)])
def test_the_rest_go_on_with_their_exact_mean(strategy, step, whole_rounds):
    orders = Orders()
    results = federate(linear_job(strategy=strategy, local_steps=1), leaves={"e": (step, 2)}, observer=orders).results
    assert members_of_each_step(orders) == ["abcde"] * whole_rounds + ["abcd"] * (5 - whole_rounds)
    assert (results[COORDINATOR].fit.missed, results[COORDINATOR].stayed) == ({"e": 5 - whole_rounds}, list("abcd"))
    assert len({results[name].model.version() for name in (*"abcd", COORDINATOR)}) == 1


def test_with_too_few_left_the_run_stops_and_resumes_with_everyone(tmp_path):
    with pytest.raises(PartyGoneError, match="waited for c, d, e"):
        federate(linear_job(), stored(tmp_path), leaves=dict.fromkeys("cde", (VECTORS, 2)))
    resumed, unbroken = (federate(linear_job(), one).results["a"] for one in (stored(tmp_path), None))
    assert resumed.model.version() == unbroken.model.version()


@pytest.mark.parametrize(
    "privacy", [{"cross_edges": "scores"}, {"cross_edges": "exact"}, {"secure_aggregation": False}, {"min_parties": 5}]
)
def test_a_protocol_that_needs_everyone_names_who_left(privacy):
    with pytest.raises(PartyGoneError, match="waited for d, which left"):
        federate(kit.job(TOY.parties(), privacy=privacy), leaves={"d": (UPDATES, 2)})


def test_a_party_that_returns_joins_the_next_round(tmp_path):
    orders, asked = Orders(), []

    def has_returned(absent):
        asked.append(absent)
        return len(asked) == 2

    with pytest.raises(RegroupError):
        federate(linear_job(), stored(tmp_path, has_returned=has_returned), leaves={"e": (VECTORS, 1)}, observer=orders)
    results = federate(linear_job(), stored(tmp_path), observer=orders).results
    assert members_of_each_step(orders) == ["abcde", "abcd", "abcd", "abcde", "abcde"]
    assert [one["round"] for one in orders] == list(range(6))
    assert (asked, results[COORDINATOR].fit.missed) == ([["e"], ["e"]], {"e": 2})
    assert results["e"].model.version() == results["a"].model.version()


def killed_in_round_three(path, **faults):
    """Leaves the checkpoint as it was on the disk at that moment."""
    snapshot = []

    def kill(title, done, total):
        if done == 3:
            snapshot.append((path / "checkpoint").read_bytes())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        federate(linear_job(checkpoint_every=3), stored(path, progress=kill), **faults)
    (path / "checkpoint").write_bytes(snapshot[0])


def test_a_round_that_may_have_been_opened_is_not_opened_over_fewer(tmp_path):
    killed_in_round_three(tmp_path)
    for _ in range(2):
        tags = set()
        with pytest.raises(PartyGoneError, match=r"waited for e.*may have been summed"):
            federate(
                linear_job(checkpoint_every=3),
                stored(tmp_path),
                leaves={"e": (VECTORS, 0)},
                observer=lambda to, sender, message, tags=tags: tags.add(message.tag),
            )
        assert VECTORS in tags and UNMASKING not in tags


def test_a_round_that_may_have_been_opened_is_not_opened_over_more(tmp_path):
    before, after = Orders(), Orders()
    killed_in_round_three(tmp_path, leaves={"e": (VECTORS, 1)}, observer=before)
    results = federate(linear_job(checkpoint_every=3), stored(tmp_path), observer=after).results
    assert members_of_each_step(before + after) == ["abcde", "abcd", "abcd", "abcd", "abcde"]
    assert results["e"].model.version() == results["a"].model.version()


def test_the_best_round_is_kept_when_a_party_without_validation_rows_leaves():
    toy = without(kit.toy(100, parties=5), "val", "e")
    # Wrong validation labels make every round worse than the first.
    toy.nodes.loc[toy.nodes.split == "val", "label"] = (toy.nodes.label + 1) % 3
    curve = (
        federate(linear_job(toy, validation=0.0), leaves={"e": (VECTORS, 4)})
        .results[COORDINATOR]
        .fit.curves["federated"]
    )
    ranks = [
        (metric, -loss) for metric, loss in zip(curve.validation_metric[1:], curve.validation_loss[1:], strict=True)
    ]
    assert curve.best_round == 1 + ranks.index(max(ranks)) < 4
