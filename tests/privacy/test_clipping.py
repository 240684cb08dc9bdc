"""Per-example clipping against autograd on single examples, and a canary in the product's own private step."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy import stats
from torch import nn

import fedweave
from fedweave.nn import SparseMatrix
from fedweave.nn.plain import MLP, SmallCNN
from fedweave.privacy import noise
from fedweave.privacy.accounting import Spend, epsilon_of
from fedweave.privacy.clipping import Clipper
from fedweave.training.private import budget
from fedweave.training.private.budget import PrivateTrainer

ROWS = 12


class Twice(nn.Module):
    def __init__(self, hidden_use=False):
        super().__init__()
        self.layer, self.hidden_use = nn.Linear(3, 3), hidden_use

    def forward(self, x):
        x = self.layer(x).tanh()
        return (x @ self.layer.weight if self.hidden_use else self.layer(x)).mean(dim=1)


class Recurrent(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def numbers(*shape):
    return lambda: torch.randn(ROWS, *shape, dtype=torch.float64)


def words():
    return torch.randint(6, (ROWS, 5))


CASES = {
    "cnn": (lambda: SmallCNN((3, 9, 11), 2, channels=4), numbers(3, 9, 11), True),
    "odd convolutions": (
        lambda: nn.Sequential(
            nn.Conv1d(4, 6, 3, 2, 2, dilation=2, groups=2, padding_mode="circular"),
            nn.ReLU(inplace=True),
            nn.GroupNorm(2, 6),
            nn.Conv1d(6, 2, 2, padding="same", bias=False),
        ),
        numbers(4, 9),
        True,
    ),
    "words": (lambda: nn.Sequential(nn.Embedding(6, 4, 0), nn.LayerNorm(4), nn.Linear(4, 2)), words, True),
    "bags": (lambda: nn.Sequential(nn.EmbeddingBag(6, 4, padding_idx=0), nn.Linear(4, 2)), words, True),
    "sparse": (lambda: MLP([7, 4, 2]), lambda: scipy.sparse.random_array((ROWS, 7), density=0.5).tocsr(), True),
    "a layer used twice": (Twice, numbers(4, 3), True),
    "a weight used outside its layer": (lambda: Twice(hidden_use=True), numbers(4, 3), False),
    "recurrent": (lambda: Recurrent(3, 2, batch_first=True), numbers(4, 3), False),
}


def by_hand(model, loss, rows, bound):
    total = 0
    for row in rows:
        model.zero_grad()
        loss(np.array([row])).backward()
        gradient = torch.cat([one.grad.ravel() for one in model.parameters()])
        total = total + gradient * min(1, bound / gradient.norm())
    return total.numpy()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES)
def test_the_clipped_sum_is_that_of_single_examples(case):
    torch.manual_seed(0)
    build, draw, quick = CASES[case]
    model, x = build().double(), draw()

    def loss(rows):
        batch = x[rows] if isinstance(x, torch.Tensor) else SparseMatrix.from_scipy(x[rows], torch.float64, "cpu")
        return (model(batch) - 0.3).square().sum()

    for bound in (0.05, 2.0):
        clipper, rows = Clipper(model, loss, bound, np.arange(3)), np.arange(1, ROWS)
        assert clipper.quick == quick
        np.testing.assert_allclose(clipper.clipped_sum(rows), by_hand(model, loss, rows, bound), atol=1e-10)
    assert not clipper.clipped_sum(rows[:0]).any()


def test_the_nodes_of_a_graph_are_clipped_together_also_where_sizes_tie():
    torch.manual_seed(0)
    nodes, edges = torch.tensor([3, 1, 2, 4, 1]), torch.tensor([1, 2, 0, 7, 1])  # All five have 11 of each.
    model = nn.ModuleList([nn.Linear(2, 3), nn.Linear(2, 3), nn.LayerNorm(3), nn.Linear(3, 1)]).double()
    parts = [[torch.randn(size, 2, dtype=torch.float64) for size in sizes] for sizes in (nodes, edges)]

    def owners(rows):
        return [torch.repeat_interleave(sizes[rows]) for sizes in (nodes, edges)]

    def loss(rows):
        of_nodes, of_edges = (
            layer(torch.cat([x[row] for row in rows])) for layer, x in zip(model, parts, strict=False)
        )
        pooled = of_nodes.new_zeros(len(rows), 3).index_add(0, owners(rows)[0], model[2](of_nodes))
        return model[3](pooled.index_add(0, owners(rows)[1], of_edges)).square().sum()

    clipper, rows = Clipper(model, loss, 0.1, np.array([0, 3]), owners), np.arange(5)
    assert clipper.quick
    np.testing.assert_allclose(clipper.clipped_sum(rows), by_hand(model, loss, rows, 0.1), atol=1e-10)


def test_a_large_model_takes_fewer_examples_in_a_pass(monkeypatch):
    monkeypatch.setattr("fedweave.privacy.clipping._MOST_VALUES", 5000)
    model, x, sizes = nn.Conv1d(20, 20, 3).double(), numbers(20, 4)(), []

    def loss(rows):
        sizes.append(len(rows))
        return model(x[rows]).square().sum()

    found = Clipper(model, loss, 1.0, np.arange(3)).clipped_sum(np.arange(ROWS))
    assert sizes[-3:] == [4, 4, 4]
    np.testing.assert_allclose(found, by_hand(model, loss, range(ROWS), 1.0), atol=1e-10)


def test_a_gradient_that_is_not_finite_counts_as_zero():
    model, x = nn.Linear(2, 1), torch.randn(6, 2)
    x[4] = math.inf
    clipper = Clipper(model, lambda rows: model(x[rows]).square().sum(), 1.0, np.arange(3))
    np.testing.assert_allclose(clipper.clipped_sum(np.arange(6)), clipper.clipped_sum(np.array([0, 1, 2, 3, 5])), 1e-5)


def private_trainer(monkeypatch, *, canary, rows=8, **tables):
    """That of a real one-round job, and its guarantee. The canary alone has the second feature, at 19 deviations."""
    table = pd.DataFrame({"x": 0.0, "y": 0.0, "label": np.arange(rows) % 2, "split": "train"})
    table.loc[0, "y"], made = 19.0 * canary, []
    monkeypatch.setattr(budget, "PrivateTrainer", lambda *given: made.append(given) or PrivateTrainer(*given))
    keys = {
        "task": "classification",
        "parties": {"a": {"table": table}},
        "model": "linear",
        "training": {"rounds": 1, "validation": 0} | tables.get("training", {}),
        "privacy": {"epsilon": 2.0, "bounds": {"*": [-2, 2]}} | tables.get("privacy", {}),
    }
    guarantee = fedweave.run(keys).parties["a"].dp[0]
    plain, multiplier, _, steps = made[0]
    for parameter in plain.model.parameters():
        nn.init.zeros_(parameter)
    return PrivateTrainer(plain, multiplier, lambda _: None, steps), guarantee


def lower_bound(trainers, trials, threshold):
    """On epsilon, from one step with and without the canary. It is wrong once in 10^4 tests."""

    def alarm(trainer):
        trainer.backward(8 * trainer.rate)
        gradient = next(trainer.model.parameters()).grad
        return (gradient[1, 1] - gradient[0, 1]) / math.sqrt(2) > threshold

    hits, false = (sum(bool(alarm(trainer)) for _ in range(trials)) for trainer in trainers)
    least, most = (stats.binomtest(count, trials).proportion_ci(1 - 1e-4) for count in (hits, false))
    return math.log(max(least.low - 1e-5, 1e-9) / most.high)


@pytest.mark.parametrize("rate", [1.0, 0.5])
def test_a_canary_stays_under_the_claim_and_passes_it_without_the_noise(monkeypatch, rate):
    pairs = [private_trainer(monkeypatch, canary=one, privacy={"sampling_rate": rate}) for one in (True, False)]
    trainers, guarantee = [trainer for trainer, _ in pairs], pairs[0][1]
    noisy = lower_bound(trainers, 350, threshold=guarantee["releases"]["training"]["noise"])
    monkeypatch.setattr(noise, "discrete_gaussian", lambda count: np.zeros(count, np.int64))
    bare = lower_bound(trainers, 350 if rate < 1 else 120, threshold=0.5)
    assert noisy < guarantee["epsilon"] <= 2 < bare


def test_a_batch_beyond_the_rows_is_rate_one_and_an_empty_one_gets_noise_and_counts(monkeypatch):
    _, whole = private_trainer(monkeypatch, canary=False, rows=10, training={"batch_size": 64})
    assert whole["releases"]["training"]["rate"] == 1
    keys = {"training": {"rounds": 5}, "privacy": {"sampling_rate": 0.01, "epsilon": 0.1}}
    monkeypatch.setattr("fedweave.training.private.budget.poisson_sample", lambda *_: np.zeros(0, int))
    trainer, guarantee = private_trainer(monkeypatch, canary=False, rows=10, **keys)
    release = guarantee["releases"]["training"]
    assert release["steps"] == 5 and guarantee["epsilon"] == epsilon_of([Spend(release["noise"], 0.01, 5)], 1e-5)
    drawn = []
    for _ in range(100):
        assert trainer.backward(0.01 * 10) == 0
        drawn += [one.grad.ravel() for one in trainer.model.parameters()]
    assert torch.cat(drawn).std() == pytest.approx(release["noise"], rel=0.2)
