"""Seconds for one round over three sites on loopback, with a model of a million parameters.

fedweave's round is securely aggregated, and includes validation, the optimiser's step and checkpoints.
Beside it, on the same kits, FLARE's stock `FedAvg` averages unmasked updates with its default polling.
In both the sites have next to nothing to compute. Needs the extra `flare`.
"""

import json
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
from nvflare.apis.dxo import from_shareable
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.decomposers import numpy_decomposers
from nvflare.app_common.workflows.fedavg import FedAvg

from fedweave.engines.flare import order, session
from fedweave.engines.flare.kit import load_kit
from fedweave.engines.flare.process import start_server, start_site
from fedweave.engines.flare.workspace import HOME_VARIABLE
from fedweave.engines.mailbox import MailboxSettings

PARTIES, ROUNDS, WARM_UP = ["north", "south", "east"], 15, 3
CLASSES = {"controller": "federation_round.StockFedAvg", "executor": "federation_round.Echo"}


class StockFedAvg(FedAvg):
    def __init__(self, order):
        numpy_decomposers.register()
        model = FLModel(params={"weights": np.zeros(1_000_000, np.float32)})
        super().__init__(num_clients=len(PARTIES), num_rounds=ROUNDS, model=model, task_name="play")

    def save_model(self, model):
        with (Path(os.environ[HOME_VARIABLE]) / "times.txt").open("a") as times:
            print(time.time(), file=times)


class Echo(Executor):
    def __init__(self, order):
        super().__init__()
        numpy_decomposers.register()

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        update = from_shareable(shareable)
        update.data = {name: values + 1 for name, values in update.data.items()}
        return update.to_shareable()


def with_default_polling(folder, *arguments, **options):
    order.write_job(folder, *arguments, **options)
    for side, key in (("server", "server"), ("client", "default_task_fetch_interval")):
        path = folder / f"app/config/config_fed_{side}.json"
        path.write_text(
            json.dumps({name: value for name, value in json.loads(path.read_text()).items() if name != key})
        )


def stock_round(federation, folder):
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")])
    with ExitStack() as stack:
        stack.enter_context(start_server(load_kit(federation.kits / "coordinator"), folder, CLASSES["controller"]))
        for party in PARTIES:
            stack.enter_context(start_site(load_kit(federation.kits / party), folder, CLASSES["executor"]))
        admin = stack.enter_context(session.open_session(load_kit(federation.submitter)))
        with mock.patch.object(session, "write_job", with_default_polling):
            admin.wait(admin.submit({}, PARTIES, MailboxSettings(), **CLASSES), 600)
    times = np.loadtxt(folder / "times.txt")
    assert len(times) == ROUNDS
    return np.diff(times[WARM_UP:]).mean()


def own_round(federation):
    from fedweave.runs.federation.submit import submit

    seen = {}

    def note(stage, done, total):
        if stage == "training" and done >= WARM_UP:
            seen.setdefault(done, time.perf_counter())

    job = {
        "task": "node-classification",
        "parties": {party: {"nodes": "rows"} for party in PARTIES},
        "model": {"name": "mlp", "hidden": 1000, "layers": 3},
        "training": {"rounds": ROUNDS, "patience": 0, "learning_rate": 1e-4, "threads": 1},
    }
    submit(job, federation.submitter, "timed", compare=False, progress=note)
    return np.polyfit(list(seen), list(seen.values()), 1)[0]


def main():
    from fedweave.runs.federation.loopback import Loopback

    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        federation = Loopback(folder, PARTIES)
        for party in PARTIES:
            rows = (f"{party}{row},{row % 2},{rng.normal()},{rng.normal()}" for row in range(20))
            (folder / f"{party}.csv").write_text("\n".join(["id,label,x,y", *rows]))
            federation.allow(party, data={"rows": str(folder / f"{party}.csv")})
        print("| Round | Seconds |\n|---|---|")
        with federation.running():
            print(f"| fedweave, masked | {own_round(federation):.2f} |", flush=True)
        print(f"| FLARE's stock `FedAvg`, unmasked | {stock_round(federation, folder):.2f} |")


if __name__ == "__main__":
    main()
