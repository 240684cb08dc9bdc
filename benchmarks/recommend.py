"""FedGNN on flixster, douban and filmtrust: accuracy under each protection, the attack, and speed as CPU time.

python benchmarks/recommend.py quality [--data NAME ...] [--case NAME ...] [--seeds N] [--set KEY=VALUE ...]
python benchmarks/recommend.py speed
"""

import argparse

import numpy as np
import torch
from common import cpu_time, data_folder

import fedweave
from fedweave.data.tables import open_table
from fedweave.features.rating.data import Named
from fedweave.features.rating.demo import film_ratings
from fedweave.features.rating.model import Devices, Items
from fedweave.features.rating.roles import uploads_for
from fedweave.features.rating.scoring import network_of
from fedweave.features.rating.uploads import Terms
from fedweave.job.files import parse_override
from fedweave.job.tables import DataKeys

DATA = ("flixster", "douban", "filmtrust")
PSEUDO, NOISE = {"privacy.pseudo_items": 1000, "privacy.clip": 0.1}, {"privacy.laplace": 0.2}
EXPANSION = {"model.neighbours": 20}
CASES = {
    "masks": {},
    "masks, expansion": EXPANSION,
    "masks, all items": {"privacy.min_count": 1},
    "masks, gcn": {"model.name": "gcn"},
    "masks, sage": {"model.name": "sage"},
    "epsilon 3": {"privacy.epsilon": 3.0},
    "epsilon 1": {"privacy.epsilon": 1.0},
    "noise": NOISE,
    "pseudo": PSEUDO,
    "paper": PSEUDO | NOISE,
    "paper, one round": PSEUDO | NOISE | {"training.rounds": 1},
    "paper, expansion": PSEUDO | NOISE | EXPANSION,
}


def timed(work, *arguments, **keys):
    start = cpu_time()
    return work(*arguments, **keys), cpu_time() - start


def shown(metrics):
    return " ".join(f"{name} {value:.4f}" for name, value in metrics.items() if value is not None and name != "mae")


def quality(options):
    for case in options.case:
        for name in options.data:
            job = {"task": "rating", "devices": {"ratings": str(data_folder() / name / "ratings.csv.gz")}}
            keys = CASES[case] | dict(map(parse_override, options.set))
            for seed in range(options.seeds):
                audit = "privacy.pseudo_items" in keys and not options.validation
                result, seconds = timed(fedweave.run, job, overrides=keys | {"seed": seed}, audit=audit)
                curve, devices = result.curves["federated"], result.parties["devices"]
                print(f"{name}, {case}, seed {seed}: {seconds:.1f} s, round {curve.best_round}:", end=" ")
                if options.validation:
                    print(np.round(curve.validation_metric[:: -max(1, len(curve.validation_metric) // 6)][::-1], 4))
                    continue
                print(shown(result.test["federated"]), *(f"| {one['unit']} {one['epsilon']:.6g}" for one in devices.dp))
                for title, metrics in result.variants.items() if case == "masks" else ():
                    print(f"    {title}: {shown(metrics)}")
                for one in result.details.get("audit", {}).get("attacks", ()):
                    print(f"    attack: {one['value']:.3f}, by popularity {one['baseline']:.3f}, {shown(one['more'])}")


def one_round(table, keys, most):
    """The CPU seconds of every device's gradient, clipping and noise, with at most so many devices in a batch."""
    job = fedweave.load_job({"task": "rating", "devices": {"ratings": table}}, keys)
    users, items = (Named.of(table[key].combine_chunks()) for key in ("user", "item"))
    ratings, network = table["rating"].cast("double").to_numpy(), network_of(job)
    ratings = (ratings - ratings.mean()) / ratings.std()
    batches = Devices(len(users.names), users.codes, items.codes, items.codes, ratings, torch.float32, most).raters
    uploads = uploads_for(Terms(job, network, len(items.names), ["devices"], ["devices"], len(ratings)))
    counts = uploads.counted(uploads.count(batches))
    uploads.prepare(batches, counts)
    rows, weights = 0.1 * torch.randn(len(counts), network.width), network.initial_weights(torch.float32)
    model = Items(rows, torch.full_like(rows, 0.01), torch.tensor(counts).float())

    def work():
        for number, batch in enumerate(batches):
            uploads.add(number, batch, network.gradients(weights, model, batch.graphs))

    return min(timed(work)[1] for _ in range(1 if most else 3))


def speed(_):
    douban = open_table(data_folder() / "douban" / "ratings.csv.gz", "douban", DataKeys()).arrow
    for case in ("masks", "paper"):
        batched, looped = (one_round(douban, CASES[case], most) for most in (None, 1))
        print(
            f"douban, {case}, one round: batched {batched:.3f} s, looped {looped:.2f} s, {looped / batched:.0f} times"
        )
    for case, keys in {"masks": {}, "paper, expansion": CASES["paper, expansion"] | {"training.rounds": 4}}.items():
        jobs = (
            {"task": "rating", "devices": {"ratings": film_ratings(users, 3000, 40, 0)}} for users in (50, 3000, 30000)
        )
        _, few, many = (timed(fedweave.run, job, overrides=keys)[1] for job in jobs)  # The first one warms up.
        print(f"{case}, a whole run: 3,000 users {few:.1f} s, 30,000 users {many:.1f} s, {many / few:.1f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("--data", nargs="+", default=DATA)
    parser.add_argument("--case", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--validation", action="store_true", help="print the validation curve, and no test figure")
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    {"quality": quality, "speed": speed}[chosen.what](chosen)
