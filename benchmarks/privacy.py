"""Differential privacy: the accountant, a canary, the speed of a step, and the quality that is left.

python benchmarks/privacy.py accountant canary step mnist tolokers [--seeds 3] [--rows val]

Times are CPU seconds of one thread. The noise never comes from the seed, so no two runs are the same.
"""

import argparse
import itertools
import json
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from common import cpu_time, data_folder
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from torch import nn

import fedweave
from fedweave.nn.plain import SmallCNN
from fedweave.privacy.accounting import Spend, epsilon_of
from fedweave.privacy.clipping import Clipper
from fedweave.privacy.noise import Gaussian, discrete_gaussian, poisson_sample
from fedweave.training.private import budget
from fedweave.training.private.budget import PrivateTrainer


def accountant(_):
    from opacus.accountants import PRVAccountant

    grid = itertools.product((0.8, 1.1, 1.5, 4.0), ((0.004, 10_000), (0.01, 1000), (0.04, 2250), (0.25, 50), (1, 10)))
    gaps = []
    for (noise, (rate, steps)), delta in zip(grid, itertools.cycle((1e-5, 1e-7))):
        other = PRVAccountant()
        other.history = [(noise, rate, steps)]
        ours, theirs = epsilon_of([Spend(noise, rate, steps)], delta), other.get_epsilon(delta)
        gaps.append(abs(ours - theirs))
        print(f"noise {noise} rate {rate} steps {steps} delta {delta}: {ours:.3f}, Opacus {theirs:.3f}", flush=True)
    print(f"largest gap {max(gaps):.4f} in {len(gaps)} settings")


def _private_step(*, canary):
    """The trainer of a one-step job on 8 rows, and its guarantee.

    The canary alone has the feature y: far enough out to be clipped, but not so far as to count as a gap.
    """
    table = pd.DataFrame({"x": 0.0, "y": [19.0 * canary, *[0] * 7], "label": [0, 1] * 4, "split": "train"})
    keys = {"task": "classification", "parties": {"a": {"table": table}}, "model": "linear"}
    keys["training"] = {"rounds": 1, "validation": 0}
    keys["privacy"] = {"epsilon": 3.0, "sampling_rate": 1.0, "bounds": {"*": [-2, 2]}}
    with mock.patch.object(budget, "PrivateTrainer", wraps=PrivateTrainer) as made:
        guarantee = fedweave.run(keys).parties["a"].dp[0]
    plain, noise, *_ = made.call_args.args
    for parameter in plain.model.parameters():
        nn.init.zeros_(parameter)
    return PrivateTrainer(plain, noise, lambda _: None, 1), guarantee


def canary(_):
    """The attacker's threshold is fixed beforehand. Each bound holds with 95% confidence."""
    (present, guarantee), (absent, _) = (_private_step(canary=one) for one in (True, False))

    def alarm(trainer, threshold):
        trainer.backward(8)
        gradient = next(trainer.model.parameters()).grad
        return bool((gradient[1, 1] - gradient[0, 1]) / 2**0.5 > threshold)

    def bound(trials, threshold):
        counts = (sum(alarm(trainer, threshold) for _ in range(trials)) for trainer in (present, absent))
        hits, false = (binomtest(count, trials).proportion_ci() for count in counts)
        return np.log((hits.low - guarantee["delta"]) / false.high)

    found = bound(5000, 2.3 * guarantee["releases"]["training"]["noise"])
    with mock.patch("fedweave.privacy.noise.discrete_gaussian", lambda count: np.zeros(count, np.int64)):
        print(f"claimed {guarantee['epsilon']:.2f}, lower bound {found:.2f}, without noise {bound(1000, 0.5):.2f}")


def _models():
    def theirs():
        """The network of Opacus's own MNIST example."""
        first = [nn.Conv2d(1, 16, 8, 2, padding=3), nn.ReLU(), nn.MaxPool2d(2, 1)]
        second = [nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.MaxPool2d(2, 1)]
        return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10))

    def mlp(width, hidden):
        return lambda: nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    yield "the built-in cnn", lambda: SmallCNN((1, 28, 28), 10, channels=16), (1, 28, 28)
    yield "Opacus's example cnn", theirs, (1, 28, 28)
    yield "mlp 784-128-10", mlp(784, 128), (784,)
    yield "mlp 24-64-10", mlp(24, 64), (24,)


def _steps(build, shape, batch):
    """Ours and Opacus's: each draws a sample of 10 batches' rows, and leaves noisy gradients in the model."""
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    x, y, model, wrapped = (
        torch.rand(10 * batch, *shape),
        torch.randint(10, (10 * batch,)),
        build(),
        GradSampleModule(build()),
    )
    clipper = Clipper(
        model, lambda rows: nn.functional.cross_entropy(model(x[rows]), y[rows], reduction="sum"), 1.0, np.arange(5)
    )
    noisy = Gaussian(1.0, 1.0, sum(clipper.sizes))
    inner = torch.optim.SGD(wrapped.parameters(), 0.1)
    optimiser = DPOptimizer(inner, noise_multiplier=1.0, max_grad_norm=1.0, expected_batch_size=batch)

    def ours():
        total = torch.from_numpy(noisy(clipper.clipped_sum(poisson_sample(len(x), 0.1))) / batch)
        for parameter, part in zip(clipper.parameters, total.split(clipper.sizes), strict=True):
            parameter.grad = part.view(parameter.shape).float()

    def opacus():
        rows = (torch.rand(len(x)) < 0.1).nonzero()[:, 0]
        optimiser.zero_grad()
        nn.functional.cross_entropy(wrapped(x[rows]), y[rows]).backward()
        optimiser.pre_step()

    return ours, opacus


def step(_):
    for (name, build, shape), batch in itertools.product(_models(), (64, 512)):
        steps, seconds = _steps(build, shape, batch), [0.0, 0.0]
        repeats = 400 if shape == (24,) else 4096 // batch
        for repeat, (index, one) in itertools.product(range(repeats + 1), enumerate(steps)):
            start = cpu_time()
            one()
            seconds[index] += (cpu_time() - start) * bool(repeat) / repeats
        print(f"{name}, batch {batch}: {seconds[0] * 1e3:.2f} ms, Opacus {seconds[1] * 1e3:.2f} ms", flush=True)
    start = cpu_time()
    discrete_gaussian(10**7)
    print(f"{10 / (cpu_time() - start):.1f} million draws of noise a second")


def _report(name, seed, result, figure, start):
    epsilon = max((one["epsilon"] for party in result.parties.values() for one in party.dp), default=None)
    print(f"{name}, seed {seed}: {figure:.4f}, epsilon {epsilon}, {cpu_time() - start:.0f} s", flush=True)


def _validation_rows(job, out):
    """The predictions for the validation rows, with their labels."""
    files = [path for path in Path(job).parent.glob("*/*.parquet") if path.stem != "edges"]
    labels = pd.concat(pd.read_parquet(path, columns=["id", "label"]) for path in files).astype({"id": str})
    found = pd.concat(pd.read_csv(path, dtype={"id": str}) for path in out.glob("parties/*/predictions.csv"))
    return found[found.split == "val"].merge(labels, on="id")


def _quality(options, name, keys, parties, settings):
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            job = fedweave.split(keys, Path(folder) / "parties", parties=parties, overrides={"seed": seed}).job
            for title, overrides in settings.items():
                start, out = cpu_time(), Path(folder) / title
                result = fedweave.run(job, out, overrides={"seed": seed} | overrides | options.set)
                figure = result.test["federated"][result.metric]
                if options.rows == "val":
                    rows = _validation_rows(job, out)
                    ranked = result.metric == "auc"
                    figure = (
                        roc_auc_score(rows.label, rows.score_1)
                        if ranked
                        else (rows.prediction == rows.label.astype(int)).mean()
                    )
                _report(f"{name}, {title}, {options.rows} {result.metric}", seed, result, figure, start)


def mnist(options):
    files = {
        key: {
            split: str(data_folder() / "mnist" / f"{stem}-{end}-ubyte.gz")
            for split, stem in (("train", "train"), ("test", "t10k"))
        }
        for key, end in (("images", "images-idx3"), ("labels", "labels-idx1"))
    }
    keys = {"task": "classification", "parties": {"all": files}}
    _quality(options, "mnist", keys, 5, {"record": {"privacy.unit": "record", "privacy.epsilon": 3.0}})


def tolokers(options):
    folder = data_folder() / "tolokers"
    files = {"nodes": str(folder / "nodes.parquet"), "edges": str(folder / "edges.csv.gz")}
    keys = {"task": "node-classification", "parties": {"all": files}}
    settings = {"mlp": {"model.name": "mlp"}, "edge": {"privacy.unit": "edge", "privacy.epsilon": 4.0}}
    _quality(options, "tolokers", keys, options.parties, settings)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (accountant, canary, step, mnist, tolokers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--parties", type=int, default=3, help="for tolokers")
    parser.add_argument("--rows", choices=("test", "val"), default="test")
    parser.add_argument("--set", type=json.loads, default={}, help="further keys, as JSON")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for case in options.cases:
        cases[case](options)
