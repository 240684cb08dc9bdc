"""The loop of `bare.py` in Flower's simulation: `python flower.py FOLDER ROUNDS`. `compare.py` starts it."""

import os
import sys

import bare
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

client, server = ClientApp(), ServerApp()


@client.train()
def train(message, context):
    model = bare.network()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    rows = bare.train(model, bare.load(message.content["config"]["folder"]), context.node_config["partition-id"])
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": rows})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def serve(grid, context):
    folder, rounds = sys.argv[1:]
    model = bare.network()
    strategy = FedAvg(bare.CHOSEN / bare.PARTIES, fraction_evaluate=0, min_available_nodes=bare.PARTIES)
    config = ConfigRecord({"folder": folder})
    result = strategy.start(grid, ArrayRecord(model.state_dict()), int(rounds), train_config=config)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    bare.report(model, bare.load(folder))


if __name__ == "__main__":
    if os.environ.get("FLWR_TELEMETRY_ENABLED") != "0":
        sys.exit("start this through compare.py, which keeps Flower and Ray from calling out")
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": len(os.sched_getaffinity(0)), "include_dashboard": False},
    }
    run_simulation(server, client, bare.PARTIES, backend_config=backend)
