"""The plaintext twin of the secret-shared layer."""

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.features.split_network import joint, provider, server


class NoDealer:
    def __init__(self, *arguments):
        self.forward = self.backward = lambda rows: None


class PlainLayer:
    """`JointLayer` in floats and in the clear: every member has all features and the whole of W."""

    def __init__(self, link, widths, x, hidden):
        self._link, self._members = link, list(widths)
        blocks = self._gathered(np.asarray(x.toarray() if hasattr(x, "toarray") else x, float)[:, : widths[link.name]])
        self._x = np.hstack(blocks)
        self.share = sum(self._gathered(joint.secret_weights((self._x.shape[1], hidden), len(widths)))).view(np.uint64)

    def _gathered(self, own):
        for other in set(self._members) - {self._link.name}:
            self._link.send(other, Kind.EMBEDDINGS, "plain", {"values": own})
        return [own if name == self._link.name else self._link.recv(name, "plain")["values"] for name in self._members]

    def forward(self, rows):
        return self._x[rows] @ self.share.view(float)

    def step(self, rows, change, kept):
        self.share = (kept * self.share.view(float) - self._x[rows].T @ sum(self._gathered(change))).view(np.uint64)


def same_start(patch):
    """Every member's term of the initial W is then the same in every run. `patch` is like `setattr`."""

    def weights(shape, members):
        return np.random.default_rng(0).normal(size=shape) * np.sqrt(2 / sum(shape)) / members

    patch(joint, "secret_weights", weights)


def in_the_clear(patch):
    patch(provider, "JointLayer", PlainLayer)
    patch(server, "Dealer", NoDealer)
