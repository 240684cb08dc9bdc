"""Paillier against masks, and Shapley values with one party's labels shuffled, on credit-default.

python benchmarks/aggregation.py [paillier] [exact] [sampled]
"""

import sys

import numpy as np
import pandas as pd
from common import cpu_time, data_folder

import fedweave
from fedweave.crypto.paillier import PrivateKey

LABEL = "default.payment.next.month"


def dealt_out(count, seed):
    """Each party's rows, with a split."""
    table = pd.read_csv(data_folder() / "credit-default" / "credit_default.csv.gz")
    rng = np.random.default_rng(seed)
    table["split"] = rng.choice(["train", "val", "test"], len(table), p=[0.64, 0.16, 0.2])
    return {f"party-{number}": rows for number, rows in table.groupby(rng.integers(count, size=len(table)))}


def job(parties, seed, rounds):
    return {
        "task": "classification",
        "seed": seed,
        "data": {"id": "ID", "label": LABEL},
        "parties": {name: {"table": table} for name, table in parties.items()},
        "model": {"name": "mlp"},
        "training": {"rounds": rounds},
    }


def timed(function, *arguments, **options):
    start = cpu_time()
    return function(*arguments, **options), cpu_time() - start


def paillier():
    key = PrivateKey.generate()
    key.encrypt(0)
    ciphertexts, encrypting = timed(lambda: [key.encrypt(number) for number in range(200)])
    _, decrypting = timed(lambda: list(map(key.decrypt, ciphertexts)))
    print(f"one ciphertext: {encrypting * 5:.2f} ms to encrypt, {decrypting * 5:.2f} ms to decrypt")
    keys = job(dealt_out(5, 0), 0, rounds=20)
    fedweave.run(keys, overrides={"training.rounds": 1})  # Imports are not to be timed.
    for encryption in ("masks", "paillier"):
        result, seconds = timed(fedweave.run, keys, overrides={"privacy.encryption": encryption})
        sent = result.parties["party-0"].bytes_sent
        print(f"{encryption}: model {result.model_version}, {seconds:.1f} s of CPU, {sent / 1e6:.2f} MB", flush=True)


def shapley(count):
    for seed in range(3):
        parties = dealt_out(count, seed)
        rows = parties["party-0"] = parties["party-0"].copy()
        train = rows.split == "train"
        rows.loc[train, LABEL] = np.random.default_rng(seed).permutation(rows[LABEL][train])
        keys = job(parties, seed, rounds=30) | {"report": {"contributions": True}}
        result, seconds = timed(fedweave.run, keys)
        found = result.details["contributions"]
        shuffled, *others = values = [one["shapley"] for one in found["parties"].values()]
        print(
            f"{count} parties, seed {seed}: gain {found['end'] - found['start']:.4f} in {found['rounds']} rounds, "
            f"sum of values off by {abs(sum(values) - found['end'] + found['start']):.0e}; shuffled {shuffled:.4f}, "
            f"others {min(others):.4f} to {max(others):.4f}; "
            f"largest error {max(one['error'] for one in found['parties'].values()):.4f}; {seconds:.0f} s of CPU",
            flush=True,
        )


CASES = {"paillier": paillier, "exact": lambda: shapley(5), "sampled": lambda: shapley(10)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name]()
