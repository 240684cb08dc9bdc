"""Plays a job's roles on the local engine, with the faults that a test asks for."""

from contextlib import suppress

import numpy as np

from fedweave.core.play import Start
from fedweave.engines.local import run_local
from fedweave.errors import Problems
from fedweave.job.files import load_job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import quiet
from fedweave.runs.check import examine
from fedweave.runs.disclosures import planned_kinds
from fedweave.training.callbacks import Callbacks
from fedweave.training.plan import WEIGHTS


class Left(Exception):
    pass


def federate(keys, callbacks=None, *, leaves=None, hosts=(), **engine):
    """`leaves` has, by party, the tag of the message that it never sends, and how many of those it sends first."""
    job = load_job(keys)
    examined = examine(job, Problems(), quiet)

    def party(link):
        (last_tag, count), send, sent = (leaves or {}).get(link.name, (None, 0)), link.send, []

        def send_or_leave(to, kind, tag, payload, **more):
            if tag == last_tag and sent.count(tag) == count:
                raise Left
            sent.append(tag)
            send(to, kind, tag, payload, **more)

        link.send, link.hosts = send_or_leave, tuple(hosts)
        with suppress(Left):
            return feature_of(job).party(link, examined.parties[link.name], Start())
        return None

    def coordinator(link):
        link.hosts = tuple(hosts)
        return feature_of(job).coordinator(link, Start(callbacks=callbacks or Callbacks()))

    allowed = planned_kinds(job, examined.findings.layout, hosts=hosts)
    return run_local(dict.fromkeys(job.parties, party) | {COORDINATOR: coordinator}, allowed, **engine)


class Orders(list):
    """An observer that keeps the weights that party "a" is sent, round by round."""

    def __call__(self, receiver, sender, message):
        if (receiver, message.tag) == ("a", WEIGHTS) and not message.payload["final"]:
            self.append(message.payload)


def standardised(table):
    x = table.filter(regex=r"^x\d").to_numpy()
    train = x[table.split == "train"]
    return (x - train.mean(axis=0)) / train.std(axis=0)


def linear_gradient(parameters, x, y):
    """Of the summed cross-entropy of a `torch.nn.Linear` with three outputs."""
    odds = np.exp(x @ parameters[:-3].reshape(3, -1).T + parameters[-3:])
    residual = odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[y]
    return np.append(residual.T @ x, residual.sum(axis=0))


def without(toy, split, parties):
    """Turn these parties' rows of one split into test rows."""
    toy.nodes.loc[np.isin(toy.owner, list(parties)) & (toy.nodes.split == split), "split"] = "test"
    return toy
