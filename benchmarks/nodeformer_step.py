"""Time and peak memory of NodeFormer's training step, on a random graph.

A step is forward, edge loss, backward and Adam: mean degree 10, 100 features, 47 classes, 3 layers,
width 64, 1 head, 50 random features, 5 Gumbel samples, first-order bias, ELU and jumping knowledge.

    python benchmarks/nodeformer_step.py                                   # tuned against literal
    python benchmarks/nodeformer_step.py --nodes 2000000 --forms batches
    python benchmarks/nodeformer_step.py --device cuda --nodes 100000 2000000 --forms tuned batches

Each row runs in a fresh process. On a CPU, "peak" is the process's largest resident size, and
"step" is how far training raised it above the loaded data and model. On CUDA both count the memory
allocated on the device. "batches" times one epoch of mini-batches, sampling included, and then a
streamed prediction of all nodes; its memory covers both.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedweave.nn import Graph, NodeFormer, node_batches, predict_streamed
from fedweave.nn.nodeformer.literal import LiteralGraph, literal_forward

DEGREE, FEATURES, CLASSES, WIDTH = 10, 100, 47, 64
WARM_UP = 2


def peak_mib(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def measure(form: str, num_nodes: int, options: argparse.Namespace) -> str:
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    device = torch.device(options.device)
    home = torch.device("cpu") if form == "batches" else device
    x = torch.randn(num_nodes, FEATURES, device=home)
    labels = torch.randint(CLASSES, (num_nodes,), device=home)
    pairs = torch.randint(num_nodes, (2, num_nodes * DEGREE // 2), device=home)
    edge_index = torch.cat([pairs, pairs.flip(0)], dim=1)
    model = NodeFormer(
        FEATURES,
        WIDTH,
        CLASSES,
        num_layers=3,
        heads=1,
        random_features=50,
        samples=5,
        orders=1,
        bias_transform="identity",
        edge_loss=0.01,
        activation=True,
        jumping_knowledge=True,
        dropout=0.0,
        input_dropout=0.0,
    ).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    if form == "literal":
        literal_graph = LiteralGraph(edge_index, num_nodes, 1, x.dtype)
    else:
        graph = Graph.from_edge_index(edge_index, num_nodes)
    del pairs, edge_index

    def update(logits: Tensor, edge_loss: Tensor, targets: Tensor) -> None:
        optimiser.zero_grad()
        (cross_entropy(logits, targets) + edge_loss).backward()
        optimiser.step()

    def step() -> None:
        if form == "literal":
            update(*literal_forward(model, x, literal_graph), labels)
        else:
            update(model(x, graph), model.extra_loss(), labels)

    def epoch() -> None:
        generator = torch.Generator().manual_seed(0)
        for batch in node_batches(x, graph, batch_size=options.batch_size, generator=generator, device=device):
            update(model(batch.x, batch.graph), model.extra_loss(), labels[batch.nodes].to(device))

    loaded = peak_mib(device)
    if form == "batches":
        timing = f"epoch {seconds(epoch, device):.1f} s"
        timing += f", prediction {seconds(lambda: predict_streamed(model, x, graph), device):.1f} s"
    else:
        for _ in range(WARM_UP):
            seconds(step, device)
        start = time.process_time()
        times = [1000 * seconds(step, device) for _ in range(options.steps)]
        cpu = 1000 * (time.process_time() - start) / options.steps
        timing = f"median {statistics.median(times):.1f} ms, best {min(times):.1f} ms, mean CPU time {cpu:.1f} ms"
    peak = peak_mib(device)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    memory = f"step {peak - loaded:,.0f} MiB, peak {peak:,.0f} MiB"
    return f"{form:8}{num_nodes:>10,} nodes, {where}: {timing}; {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[50_000])
    parser.add_argument("--forms", nargs="+", choices=["tuned", "literal", "batches"], default=["tuned", "literal"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=100_000)
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    for num_nodes in options.nodes:
        for form in options.forms:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(measure, form, num_nodes, options).result(), flush=True)


if __name__ == "__main__":
    main()
