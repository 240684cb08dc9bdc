"""The training loop by itself, on a softmax regression whose every step a few lines of NumPy can follow."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import kit
import numpy as np
import torch
from torch import nn
from training.federations import Left, federate, linear_gradient

from fedweave import Job
from fedweave.comm.disclosure import Gate
from fedweave.data.layout import Sizes
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.runs.disclosures import planned_kinds
from fedweave.runs.playing import on_threads
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage
from fedweave.training.plan import WEIGHTS
from fedweave.training.stages import train_coordinator, train_party

RATE, STEPS = 0.2, 3
PARTIES = "abcdef"


def _rows(index, count):
    rng = np.random.default_rng([index, count])
    y = rng.choice(3, count, p=rng.dirichlet([2, 2, 2]))
    return rng.normal(size=(count, 4)) + 1.5 * np.eye(3, 4)[y], y


TRAIN = {name: _rows(index, 10 + 4 * index) for index, name in enumerate(PARTIES)}
VAL = {name: _rows(index, 9) for index, name in enumerate(PARTIES)}
SHARE = {name: len(y) / sum(len(y) for _, y in TRAIN.values()) for name, (_, y) in TRAIN.items()}


def gradient(party, weights):
    return linear_gradient(weights, *TRAIN[party]) / len(TRAIN[party][1])


def moved(party, start, extra=lambda weights: 0, rate=RATE):
    weights = start
    for _ in range(STEPS):
        weights = weights - rate * (gradient(party, weights) + extra(weights))
    return weights - start


def mean(vectors):
    return sum(SHARE[party] * vector for party, vector in vectors.items()) / sum(map(SHARE.get, vectors))


class LocalTrainer:
    def __init__(self, name, config, stage):
        self.name, self.task, self.model = name, config.task, stage.initial_model(config)
        self.steps, self.calls = config.training.local_steps, 0

    def begin(self, number):
        pass

    def _loss(self, x, y):
        outputs = self.model(torch.from_numpy(x).to(next(self.model.parameters())))
        return outputs, nn.functional.cross_entropy(outputs, torch.from_numpy(y))

    def backward(self, factor):
        self.calls += 1
        self.model.train().zero_grad()
        loss = self._loss(*TRAIN[self.name])[1] * SHARE[self.name]
        (loss * factor).backward()
        return loss.item()

    def validate(self):
        self.model.eval()
        with torch.no_grad():
            outputs, loss = self._loss(*VAL[self.name])
        return self.task.scores(outputs), VAL[self.name][1][:, None].astype(float), 9 * loss.item()


def job(training=None, parties=PARTIES, **tables):
    usual = {"strategy": "fedavg", "optimizer": "sgd", "learning_rate": RATE, "weight_decay": 0.0, "rounds": 4}
    keys = usual | {"dtype": "float64", "device": "cpu"} | (training or {})
    keys = {"local_steps": 1 if keys["strategy"] == "gradient" else STEPS} | keys
    named = {name: {"nodes": "nodes.csv"} for name in parties}
    return Job(task="node-classification", parties=named, training=keys, **tables)


@cache
def _agreed():
    keys = kit.job(kit.toy(40, parties=1).parties(), training={"rounds": 1})
    ending = federate(keys).results["a"]
    return ending.layout, ending.model.schema


@dataclass
class Played:
    state: object
    findings: dict
    trainers: dict
    gates: dict
    messages: list
    """As (receiver, sender, message)."""

    def orders(self, flag="train"):
        sent = [(to, one.payload) for to, _, one in self.messages if one.tag == WEIGHTS]
        return [(to, order) for to, order in sent if order.get(flag)]

    def weights(self):
        """At the start of each round."""
        orders = self.orders("final") + self.orders() + self.orders("validate")
        return [one for _, one in sorted({order["round"]: order["parameters"] for _, order in orders}.items())]

    def asked(self, number, flag="train"):
        return sorted(to for to, order in self.orders(flag) if order["round"] == number)

    def told(self, party, kind):
        return {to for one, to in self.gates[party].ledger if one == kind}


def run(job, *, build=lambda width: nn.Linear(width, 3), callbacks=None, validation=False, tamper=None):
    """`tamper(party, tag, payload)` gives what a party sends instead, or raises `Left`."""
    sizes = {name: Sizes(nodes=0, train=len(TRAIN[name][1]), val=9 * validation) for name in job.parties}
    stage, trainers, messages = Stage("training", 0, 4, sizes, job.training.rounds), {}, []
    configs = {name: replace(feature_of(job).config(_agreed()[1]), build=build) for name in (*job.parties, COORDINATOR)}
    callbacks = callbacks or Callbacks()
    callbacks.checkpoint.agreed = callbacks.checkpoint.agreed or _agreed()

    def party(link):
        send, trainers[link.name] = link.send, LocalTrainer(link.name, configs[link.name], stage)
        if tamper:
            link.send = lambda to, kind, tag, sent, **more: send(to, kind, tag, tamper(link.name, tag, sent), **more)
        with suppress(Left):
            train_party(link, configs[link.name], stage, trainers[link.name])

    roles = dict.fromkeys(job.parties, party)
    roles[COORDINATOR] = lambda link: train_coordinator(link, configs[COORDINATOR], stage, callbacks)
    gates = {name: Gate(name, planned_kinds(job)) for name in roles}
    state = on_threads(job, roles, gates, lambda *message: messages.append(message))[COORDINATOR]
    return Played(state, configs[COORDINATOR].findings.get("rounds"), trainers, gates, messages)
