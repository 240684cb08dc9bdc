"""FedAvg on mnist as a bare PyTorch loop: `python bare.py FOLDER ROUNDS`. It needs only torch and numpy."""

import math
import sys

import numpy as np
import torch
from torch import nn

PARTIES, CHOSEN, BATCH, RATE = 100, 10, 32, 0.1


def network():
    """The layers of fedweave's `cnn` for these pictures."""
    convolutions = nn.Conv2d(1, 16, 6, 2), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.GroupNorm(1, 32)
    head = nn.ReLU(), nn.Flatten(), nn.Linear(800, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 10)
    return nn.Sequential(*convolutions, *head).to(memory_format=torch.channels_last)


def load(folder):
    """Pixels, labels, the party of each picture, and whether it is for testing."""
    return [np.load(f"{folder}/{name}.npy", mmap_mode="r") for name in ("pixels", "labels", "party", "tested")]


def inputs(pixels):
    return (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.4) * 3


def train(model, data, party):
    """One pass over a party's training rows. Returns their number."""
    pixels, labels, owner, tested = data
    rows, optimiser = np.flatnonzero((owner == party) & ~tested), torch.optim.SGD(model.parameters(), RATE)
    for batch in np.array_split(np.random.permutation(rows), math.ceil(len(rows) / BATCH)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs(pixels[batch])), torch.tensor(labels[batch])).backward()
        optimiser.step()
    return len(rows)


def report(model, data):
    """Scores every row, as a run of fedweave does."""
    pixels, labels, _, tested = data
    model.eval()
    with torch.no_grad():
        found = torch.cat([model(inputs(pixels[at : at + 128])).argmax(1) for at in range(0, len(pixels), 128)])
    print("accuracy", np.mean((found.numpy() == labels)[tested]))


def main(folder, rounds):
    data, model = load(folder), network()
    shared = [one.detach().clone() for one in model.parameters()]

    def restore():
        with torch.no_grad():
            torch._foreach_copy_(list(model.parameters()), shared)

    for _ in range(int(rounds)):
        total, count = [torch.zeros_like(one) for one in shared], 0
        for party in np.random.choice(PARTIES, CHOSEN, replace=False):
            restore()
            count += (rows := train(model, data, party))
            torch._foreach_add_(total, [one.detach() for one in model.parameters()], alpha=rows)
        shared = [one / count for one in total]
    restore()
    report(model, data)


if __name__ == "__main__":
    main(*sys.argv[1:])
