"""Under global attention: other parties' nodes, from the sums of keys and values.

One node often outweighs all others in such a sum, which then shows its hidden vector. The attacker knows
the weights, and so can search for features that give this vector. It does not learn whose they are.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from fedweave.audit.marks import best_cosines, recovered, ridge
from fedweave.audit.neighbours import MOST_ROWS
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.comm.collectives import ATTENTION_SUMS, MAXIMA
from fedweave.comm.wire import Message
from fedweave.nn import NodeFormer
from fedweave.store.audit import TOGETHER, Finding
from fedweave.training.plan import WEIGHTS

TITLE = "Features from attention sums"
_ROUNDS = 3
_STEPS = 300
_GAP = 0.01


def _hidden_vectors(messages: list[tuple[str, Message]], width: int) -> np.ndarray | None:
    """The weighted means of one round's first layer: of its training pass, if that has Gumbel samples."""
    attention = [one for _, one in messages if one.tag in (MAXIMA, ATTENTION_SUMS)]
    passes = [(one.payload["values"].shape, after) for one, after in pairwise(attention) if one.tag == MAXIMA]
    passes = [(shape, after) for shape, after in passes if after.tag == ATTENTION_SUMS]
    if not passes:
        return None
    (heads, rows, features), message = max(passes, key=lambda one: one[0][1])
    sums, totals = np.split(message.payload["total"], [-heads * rows * features])
    sums = sums.reshape(heads, -1, features, width)
    return (sums / totals.reshape(heads, rows, features, 1)[:, : sums.shape[1]]).reshape(-1, width)


def _decoded(model: NodeFormer, hidden: np.ndarray, own: np.ndarray, dropout: float) -> np.ndarray:
    """Of the vectors that are one node's, which dropout's gaps give away, and that are not the attacker's own."""
    model = model.to("cpu", torch.float64)
    kept = np.abs(hidden) > _GAP if dropout else np.ones(hidden.shape, bool)
    single = kept.mean(axis=1) <= 1 - dropout / 2
    hidden = hidden[single] * (1 - dropout)
    kept = kept[single]
    own_hidden = model.embed(torch.from_numpy(own)).detach().numpy()
    misses = (kept * hidden**2).sum(axis=1)[:, None] - 2 * (kept * hidden) @ own_hidden.T + kept @ (own_hidden**2).T
    foreign = misses.min(axis=1) > 1e-3 * kept.sum(axis=1)
    hidden = hidden[foreign]
    kept = kept[foreign]
    x = torch.from_numpy(ridge(own_hidden, own)(np.where(kept, hidden, own_hidden.mean(axis=0)))).requires_grad_()
    search = torch.optim.Adam([x], lr=0.1 * float(own.std()))
    for _ in range(_STEPS if own.shape[1] <= hidden.shape[1] else 0):  # With more features than that, many would fit.
        search.zero_grad()
        ((model.embed(x) - torch.from_numpy(hidden)) * torch.from_numpy(kept)).square().sum().backward()
        search.step()
    return x.detach().numpy()


def attack(scene: Scene) -> Iterator[Finding]:
    if not scene.job.shares_attention:
        raise NotApplicableError('only privacy.attention = "global" sends them')
    scene.require_plain_graph()
    scene.require_coordinator()
    attacker = scene.by_size[0]
    own = scene.features(attacker, scene.sample(np.arange(len(scene.parties[attacker].ids)), 5 * MOST_ROWS))
    guesses = []
    for order, messages in list(scene.recording.rounds(attacker, WEIGHTS))[:_ROUNDS]:
        hidden = None if order["final"] else _hidden_vectors(messages, scene.job.model.hidden)
        if hidden is not None and isinstance(model := scene.model_at(order), NodeFormer):
            guesses.append(_decoded(model, hidden, own, scene.job.model.dropout or 0.0))
    if not sum(map(len, guesses)):
        return
    found = np.vstack(guesses)
    centre = own.mean(axis=0)
    unaided = own[scene.sample(np.arange(len(own)), len(found))]
    others = [name for name in scene.parties if name != attacker]
    rows = (scene.sample(np.arange(len(scene.parties[name].ids)), 20 * MOST_ROWS // len(others)) for name in others)
    truth = np.vstack(list(map(scene.features, others, rows)))
    yield Finding(
        attack="feature recovery",
        source=ATTENTION_SUMS,
        role=attacker,
        victim=others[0] if len(others) == 1 else TOGETHER,
        baseline_is="its own nodes, offered as guesses",
        **recovered(best_cosines(found, truth, centre), best_cosines(unaided, truth, centre)),
    )
