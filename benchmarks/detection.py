"""Blood cells among four parties, with default settings.

python benchmarks/detection.py [CASE ...] [--seeds 0 1 2] [--no-baselines]
"""

import argparse
import tempfile
from pathlib import Path

from common import cpu_time, data_folder

import fedweave

CASES = {"whole": {}, "layers": {"training.compression": "layers", "training.upload_share": 0.48}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--no-baselines", action="store_true")
    options = parser.parse_args()
    for case in options.cases or CASES:
        for seed in options.seeds:
            start = cpu_time()
            with tempfile.TemporaryDirectory() as folder:
                fedweave.init([data_folder() / "bccd"], whole := Path(folder, "whole.toml"), overrides={"seed": seed})
                job = fedweave.split(whole, Path(folder, "parts"), parties=4).job
                result = fedweave.run(job, compare=case == "whole" and not options.no_baselines, overrides=CASES[case])
            figures = ", ".join(
                f"{arm} {one['map50']:.4f} in {result.seconds[arm]:.0f} s" for arm, one in result.test.items()
            )
            sent = sum(party.bytes_sent for party in result.parties.values())
            print(f"{case}, seed {seed}: {figures}; {sent:,} bytes uploaded ({cpu_time() - start:.0f} s of CPU)")
            print(
                "  " + ", ".join("{class} {ap50:.3f}".format(**one) for one in result.details["detection"]), flush=True
            )


if __name__ == "__main__":
    main()
