"""Seconds to score one applicant of a vertical model through sites that are already running.

python benchmarks/federation_query.py [--queries 40] [--set KEY=VALUE]...

A bank and an agency hold the columns of credit-default. The default model is trained in a local run, whose scores the
queries are held against. The coordinator and both sites are processes on loopback. The agency's budget has every id in
it, as after a batch prediction. CPU time is that of all those processes, their idling included.
Needs the extra `flare`.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from common import COMMAND, measured, run
from sealed_vertical import table_job

from fedweave.job.files import parse_override
from fedweave.runs.federation import submit
from fedweave.runs.federation.desk import Desk
from fedweave.runs.federation.loopback import Loopback
from fedweave.runs.federation.row_budget import RowBudget
from fedweave.runs.federation.site import SiteHome
from fedweave.store.model import load_model

PARTIES = ["bank", "agency"]


def sent(federation):
    """By the agency, in the standing job that has just ended."""
    deadline = time.monotonic() + 30
    while (last := list(SiteHome(federation.sites["agency"]).journal.events())[-1])["event"] != "ended":
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return last["ledger"]["bytes_sent"]


def cpu_seconds():
    return sum(sum(one.cpu_times()[:2]) for one in psutil.Process().children(recursive=True))


def deployed(folder, job, out):
    federation = Loopback(folder / "federation", PARTIES)
    for party, site in federation.sites.items():
        data = {f"{party}.csv": str(job.with_name(f"{party}.csv"))}
        federation.allow(party, data=data, disclose=["overlap"], queries_per_minute=10_000)
        shutil.copytree(out / "parties" / party, site / "runs/loans/parties" / party)
    ids = pa.array(pd.read_csv(job.with_name("agency.csv"), dtype=str).id, pa.large_string())
    RowBudget(SiteHome(federation.sites["agency"]), load_model(out / "parties/agency/model"), ids).spend()
    return federation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=40)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        job = table_job("credit-default", Path(name))[0]
        result, out = run(job, dict(map(parse_override, options.set)))
        batch = pd.read_csv(out / "parties/bank/predictions.csv").sample(options.queries, random_state=0)
        federation = deployed(Path(name), job, out)
        bank = federation.sites["bank"]
        with federation.running():
            submit.stand("loans", job, federation.submitter)
            desk, seconds, errors, began = Desk(bank, "loans"), [], [], cpu_seconds()
            for row in batch.itertuples():
                start = time.perf_counter()
                score = desk.ask({"id": str(row.id)})["prediction"]["score_1"]
                seconds.append(time.perf_counter() - start)
                errors.append(abs(score - row.score_1))
            working = cpu_seconds()
            time.sleep(10)
            idle = (cpu_seconds() - working) / 10
            command = measured(COMMAND, "federation", "score", bank, "loans", f"id={batch.id.iloc[0]}")
            submit.stop(federation.submitter)
            each = sent(federation) / (options.queries + 1)
    print(f"{result['model']}; the load of the machine is {os.getloadavg()[0]:.1f}")
    print(f"a query: median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s, first {seconds[0]:.2f} s")
    print(f"CPU time: {(working - began) / options.queries:.2f} s a query, and {idle:.0%} of a core between queries")
    print(f"the whole command `federation score`: {command.seconds:.2f} s, with {command.cpu_seconds:.2f} s of its own")
    print(f"the agency sends {each / 1e3:,.0f} kB a query; the largest difference from the batch is {max(errors):.1g}")


if __name__ == "__main__":
    main()
