"""Runs one program on shares at every role."""

import numpy as np

from fedweave import mpc as shares
from fedweave.comm.disclosure import Kind
from fedweave.engines.local import run_local
from fedweave.names import COORDINATOR

GROUPS = {"two": ("ab", "ab"), "three": ("abc", "abc"), "two of four": ("abcd", "bc"), "in clear": ("a", "a")}
"""All parties, and those that compute."""


def play(program, group="three", **options):
    parties, computing = GROUPS[group]

    def role(link):
        with shares.join(link, list(computing)) as mpc:
            return program(mpc)

    return run_local(dict.fromkeys([*parties, COORDINATOR], role), list(Kind), **options)


def computed(function, *inputs, group="three"):
    """The first party shares the inputs. Every role must be told the same result."""

    def program(mpc):
        shared = [mpc.share("a", np.shape(one), one if mpc.name == "a" else None) for one in inputs]
        return mpc.publish(function(mpc, *shared), "the result")

    first, *others = play(program, group).results.values()
    assert all(np.array_equal(first, other) for other in others)
    return first
