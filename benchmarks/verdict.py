"""How often the verdict is "worth it" where there is nothing to gain.

python benchmarks/verdict.py [CASE ...] [--seeds 20]

Labels follow `unrelated` rules, are `coins`, or are `noise` to regress on. Under a `shared` rule there is a gain.
"""

import argparse

import numpy as np
import pandas as pd

import fedweave

PARTIES = 3
ROWS = 300
COLUMNS = 20
CASES = ["unrelated", "coins", "noise", "shared"]


def labels(case, x, shared_rule, rng):
    noise = rng.normal(size=len(x))
    if case == "noise":
        return noise
    if case == "coins":
        return (noise > 0).astype(int)
    rule = shared_rule if case == "shared" else rng.normal(size=COLUMNS)
    return (2 * x @ rule / np.linalg.norm(rule) + noise > 0).astype(int)


def job(case, seed):
    rng = np.random.default_rng(seed)
    shared_rule = rng.normal(size=COLUMNS)
    parties = {}
    for number in range(PARTIES):
        x = rng.normal(size=(ROWS, COLUMNS))
        table = pd.DataFrame(x).add_prefix("x").assign(label=labels(case, x, shared_rule, rng))
        parties[f"party{number}"] = {"table": table}
    return {"task": "regression" if case == "noise" else "classification", "seed": seed, "parties": parties}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print("| Labels | Overall | For any party | For any party, by plain 95% intervals |\n|---|---|---|---|")
    for case in options.cases:
        counts = np.zeros(3, int)
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            result = fedweave.run(job(case, seed), compare=True)
            parties = result.parties.values()
            counts += [
                result.headline.comparison.against_alone.outcome == "better",
                any(party.verdict.outcome == "worth it" for party in parties),
                any(party.comparison.against_alone.outcome == "better" for party in parties),
            ]
        print(f"| {case} | {' | '.join(map(str, counts))} |", flush=True)


if __name__ == "__main__":
    main()
