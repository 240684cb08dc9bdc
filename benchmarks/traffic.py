"""Forecasts of los-loop, with every default: 12 steps in, 3 out, and the last 20% for testing.

python benchmarks/traffic.py [CASE ...] [--seeds 0 1] [--compare] [--audit] [--by random] [--set KEY=VALUE]

The cases are `sums`, `centralised` and `decentralised`, with a client for each sensor, and each with `-3`, between
three organisations. CPU seconds cover reading, training and writing the run folder, and any baselines.
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path

from common import cpu_time, data_folder

import fedweave

FORMS = {"sums": {}, "centralised": {"model.name": "gru"}, "decentralised": {"topology": "peers"}}
CASES = (*FORMS, *(f"{form}-3" for form in FORMS))


def figures(case, seed, folder, keys, by, **flags):
    source = data_folder() / "los-loop"
    files = {"series": str(source / "speeds.csv.gz"), "edges": str(source / "edges.csv.gz")}
    job = {"task": "forecasting", "seed": seed, "data": {"weight": "weight"}, "devices": files}
    if case.endswith("-3"):
        job = fedweave.split(job, folder / "parties", parties=3, by=by).job
    start = cpu_time()
    result = fedweave.run(job, folder / "run", overrides=keys | FORMS[case.removesuffix("-3")], **flags)
    models = result.test | result.variants
    found = {name: [round(test[metric], 3) for metric in ("rmse", "mae")] for name, test in models.items()}
    found["by horizon"] = result.details["forecasts"]["by_horizon"]["federated"]
    found["MB sent"] = round(sum(party.bytes_sent for party in result.parties.values()) / 1e6)
    attacks = result.details.get("audit", {}).get("attacks", ())
    found["recovered, and with no message"] = [[round(one[key], 3) for key in ("value", "baseline")] for one in attacks]
    found["kinds"] = sorted({one.kind for party in result.parties.values() for one in party.disclosed})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return found | {"CPU seconds": round(cpu_time() - start), "peak GiB so far": round(peak, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--compare", action="store_true", help="also alone, pooled, and FedAvg with no graph")
    parser.add_argument("--by", default="louvain", help="how the sensors are dealt to three organisations")
    parser.add_argument("--audit", action="store_true")
    parser.add_argument("--set", action="append", default=[], help="a key, with its value as JSON")
    arguments = parser.parse_args()
    keys = {key: json.loads(value) for key, value in (one.split("=", 1) for one in arguments.set)}
    for seed in arguments.seeds:
        for case in arguments.cases:
            with tempfile.TemporaryDirectory() as folder:
                found = figures(
                    case, seed, Path(folder), keys, arguments.by, compare=arguments.compare, audit=arguments.audit
                )
            print(f"{case}, seed {seed}: {json.dumps(found)}", flush=True)


if __name__ == "__main__":
    main()
