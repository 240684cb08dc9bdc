"""Attacks on the nodes and edges of another party.

Along edges, the baseline is what a party can guess of a foreign neighbour from its own nodes alone.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse.linalg
import torch

from fedweave.audit import membership, updates
from fedweave.audit.marks import auc, auc_marks, best_cosines, class_marks, cosines, recovered, ridge, unit_rows
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.comm.attention import ATTENTION_SUMS, MAXIMA
from fedweave.comm.collectives import BOUNDARY_GRADIENTS, BOUNDARY_VECTORS
from fedweave.comm.wire import Message
from fedweave.data.cross_edges import Border, list_edges, reconcile
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.features.nodes.scores import SCORE_SUMS, STEPS
from fedweave.nn import GNN, NodeFormer
from fedweave.nn.layers import SAGELSTMLayer
from fedweave.settings.base import Settings
from fedweave.settings.networks import beyond_plain
from fedweave.store.result import TOGETHER, Finding
from fedweave.tasks.classification import Classification
from fedweave.training.plan import WEIGHTS

_MOST_ROWS = 2000
_BY_OWN_FEATURES = "the features of its own nodes next to them"
_BY_OWN_LABELS = "the labels, known or predicted, of its own nodes next to them"
_ROUNDS = 3
_STEPS = 300
_GAP = 0.01
_MOST_FEATURES = 10_000


def _beside(border: Border, senders: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For some of the peer's nodes, the mean of `values` over the own nodes that they point at.

    `values` has a row for each of the border's receivers.
    """
    edges = border.incoming.T.tocsr()[senders]
    return (edges @ values) / np.maximum(edges.sum(axis=1), 1e-300)[:, None]


def _own_beliefs(scene: Scene, attacker: str) -> np.ndarray:
    """For each of the attacker's nodes, its label as one-hot if it trains or validates, else its own model's scores."""
    data = scene.parties[attacker]
    width = scene.config.task.width
    alone = scene.scores_alone(attacker, attacker)
    beliefs = np.full((len(data.ids), width), 1 / width) if alone is None else alone.copy()
    known = data.rows(TRAIN) | data.rows(VAL)
    beliefs[known] = np.eye(width)[scene.labels(attacker)[known, 0].astype(int)]
    return beliefs


def _borders(scene: Scene, attacker: str, victim: str) -> tuple[Border, Border]:
    """Their common edges, as each of the two knows them."""
    own = scene.parties[attacker]
    other = scene.parties[victim]
    here = list_edges(own.edges.cross, own.ids, scene.matches[attacker][victim])
    there = list_edges(other.edges.cross, other.ids, scene.matches[victim][attacker])
    return reconcile(here, there, own.ids), reconcile(there, here, other.ids)


def _require_plain_graph(scene: Scene) -> None:
    reason = beyond_plain(scene.job)
    if reason:
        raise NotApplicableError(f"it cannot read the messages of a job with {reason}")


def _require_boundary_vectors(scene: Scene) -> None:
    if scene.job.cross_edges != "exact":
        raise NotApplicableError('it is for node tasks under privacy.cross_edges = "exact"')
    if scene.job.spec.network.attends:
        raise NotApplicableError("it has no attack on NodeFormer's, which are as raw as any other model's")
    _require_plain_graph(scene)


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


def _attack_attention(scene: Scene) -> Iterator[Finding]:
    """Under global attention: other parties' nodes, from the sums of keys and values.

    One node often outweighs all others in such a sum, which then shows its hidden vector. The attacker knows the
    weights, and so can search for features that give this vector. It does not learn whose they are.
    """
    if not scene.job.shares_attention:
        raise NotApplicableError('only privacy.attention = "global" sends them')
    _require_plain_graph(scene)
    scene.require_coordinator()
    attacker = scene.by_size[0]
    own = scene.features(attacker, scene.sample(np.arange(len(scene.parties[attacker].ids)), 5 * _MOST_ROWS))
    guesses = []
    for order, messages in list(scene.recording.rounds(attacker, WEIGHTS))[:_ROUNDS]:
        hidden = None if order["final"] else _hidden_vectors(messages, scene.job.model.hidden)
        if hidden is None:
            continue
        model = scene.model_at(order)
        if isinstance(model, NodeFormer):
            guesses.append(_decoded(model, hidden, own, scene.job.model.dropout or 0.0))
    if not sum(map(len, guesses)):
        return
    found = np.vstack(guesses)
    centre = own.mean(axis=0)
    unaided = own[scene.sample(np.arange(len(own)), len(found))]
    others = [name for name in scene.parties if name != attacker]
    rows = (scene.sample(np.arange(len(scene.parties[name].ids)), 20 * _MOST_ROWS // len(others)) for name in others)
    truth = np.vstack(list(map(scene.features, others, rows)))
    yield Finding(
        attack="feature recovery",
        source=ATTENTION_SUMS,
        role=attacker,
        victim=others[0] if len(others) == 1 else TOGETHER,
        baseline_is="its own nodes, offered as guesses",
        **recovered(best_cosines(found, truth, centre), best_cosines(unaided, truth, centre)),
    )


def _equations(scene: Scene, attacker: str, victim: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each round, W and the victim's first vectors. Those of a validation pass have no dropout."""
    validates = any(sizes.val for sizes in scene.trained[attacker].layout.sizes.values())
    for order, messages in scene.recording.rounds(attacker, WEIGHTS):
        vectors = (one.payload["rows"] for sender, one in messages if (sender, one.tag) == (victim, BOUNDARY_VECTORS))
        first = next(vectors, None)
        if first is not None and not order["final"] and (order["round"] or not validates):
            model = scene.model_at(order)
            if not isinstance(model, GNN):
                return
            layer = "narrow" if isinstance(model.layers[0], SAGELSTMLayer) else "project"
            weight = model.get_parameter(f"layers.0.{layer}.weight").detach().cpu().double().numpy()
            if len(weight) == first.shape[1]:
                yield weight, first


def _solved_features(scene: Scene, attacker: str, victim: str) -> Iterator[Finding]:
    here, there = _borders(scene, attacker, victim)
    equations = list(_equations(scene, attacker, victim))
    if not equations:
        return
    senders = scene.sample(np.arange(len(there.senders)), _MOST_ROWS)
    weights = np.vstack([weight for weight, _ in equations])
    vectors = np.vstack([rows[senders].T for _, rows in equations]).astype(float)
    guesses = np.linalg.lstsq(weights, vectors, rcond=1e-7)[0].T
    own = scene.features(attacker, here.receivers)
    truth = scene.features(victim, there.senders[senders])
    # A GCN scales by the node's degree. Features are centred, or else sum to 1, so the factor hides nothing.
    if scene.schema.features.mostly_sparse:
        guesses /= np.maximum(np.abs(guesses).sum(axis=1, keepdims=True), 1e-300)
    centre = own.mean(axis=0) if scene.schema.features.mostly_sparse else np.zeros(own.shape[1])
    yield Finding(
        attack="feature recovery",
        source=BOUNDARY_VECTORS,
        role=attacker,
        victim=victim,
        baseline_is=_BY_OWN_FEATURES,
        **recovered(cosines(guesses, truth, centre), cosines(_beside(here, senders, own), truth, centre)),
    )


def _attack_boundary_vectors(scene: Scene) -> Iterator[Finding]:
    """Under `exact`: the features of foreign neighbours, from the vectors that cross the border.

    A first layer sends xW for each such node, up to a factor, and every party knows W. Each round adds equations, until
    they settle x.
    """
    _require_boundary_vectors(scene)
    scene.require_coordinator()
    if scene.job.model.aggregator == "pool":
        raise NotApplicableError("it has no attack on the pool aggregator's, which are as raw as any other model's")
    if scene.schema.features.width > _MOST_FEATURES:
        raise NotApplicableError(f"it solves for {_MOST_FEATURES:,} features at most")
    for attacker, victim in scene.pairs():
        yield from _solved_features(scene, attacker, victim)


def _labels_from_gradients(scene: Scene, attacker: str, victim: str) -> Iterator[Finding]:
    here, there = _borders(scene, attacker, victim)
    task = scene.config.task
    gradients = scene.recording.payloads(attacker, BOUNDARY_GRADIENTS, victim)
    if not (gradients and gradients[0]["rows"].shape[1] == task.width):
        return
    trains = scene.parties[victim].rows(TRAIN)[there.receivers]
    truth = scene.labels(victim)[there.receivers, 0]
    if len(set(truth[trains])) < 2:
        return
    # Each row sums over the victim's nodes that one own node points at, so they are told apart by least squares.
    edges = here.outgoing.T
    columns = gradients[0]["rows"].astype(float).T
    parts = [scipy.sparse.linalg.lsqr(edges, column, atol=1e-10, btol=1e-10)[0] for column in columns]
    guesses = -np.column_stack(parts)
    votes = here.outgoing @ _own_beliefs(scene, attacker)[here.senders]
    unaided = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-300)
    yield Finding(
        attack="label inference",
        source=BOUNDARY_GRADIENTS,
        role=attacker,
        victim=victim,
        baseline_is=_BY_OWN_LABELS,
        **class_marks(guesses[trains], truth[trains], unaided[trains]),
    )


def _attack_boundary_gradients(scene: Scene) -> Iterator[Finding]:
    """Under `exact`: the labels of foreign neighbours.

    The last layer's gradient for one is negative in its class alone.
    """
    _require_boundary_vectors(scene)
    if not isinstance(scene.config.task, Classification):
        raise NotApplicableError("it needs one column of classes")
    for attacker, victim in scene.pairs():
        yield from _labels_from_gradients(scene, attacker, victim)


def _likeness(scores: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Correlation. With one or two outputs that is always ±1, so there the distance serves."""
    if scores.shape[1] <= 2:
        return -np.abs(scores[pairs[0]] - scores[pairs[1]]).sum(axis=1)
    centred = unit_rows(scores - scores.mean(axis=1, keepdims=True))
    return np.sum(centred[pairs[0]] * centred[pairs[1]], axis=1)


def _steal_links(scene: Scene) -> Iterator[Finding]:
    """Are these two nodes linked? A GNN makes the predictions of neighbours alike (He et al., 2021).

    The attacker is taken to have got hold of the victim's predictions, and asks about edges inside that party. Like
    features alone predict links, so the baseline is the same attack on a model that saw no edge.
    """
    _require_plain_graph(scene)
    for attacker, victim in scene.pairs():
        pairs = scene.edges_and_others(scene.parties[victim].edges.adjacency)
        if not pairs:
            continue
        edges, others = pairs
        value, baseline = (
            auc(_likeness(scores, edges), _likeness(scores, others))
            for scores in (scene.scores(victim), scene.pooled_scores("mlp")[victim])
        )
        yield Finding(
            attack="link stealing",
            source="the victim's predictions, if it had them",
            role=attacker,
            victim=victim,
            baseline_is="the predictions of an MLP that saw no edge" if baseline > 0.5 else "a coin",
            **auc_marks(value, edges.shape[1], others.shape[1], baseline),
        )


def _single_scores(border: Border, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions among the peer's senders of the nodes that are alone in some sum, and their scores."""
    edges = border.incoming
    rows = np.flatnonzero((np.diff(edges.indptr) == 1) & (sums[:, -1] > 0))
    senders, first = np.unique(edges.indices[edges.indptr[rows]], return_index=True)
    return senders, sums[rows[first], :-1] / sums[rows[first], -1:]


def _features_from_scores(scene: Scene, attacker: str, victim: str, senders: np.ndarray, scores: np.ndarray) -> Finding:
    here, there = _borders(scene, attacker, victim)
    taught = scene.sample(np.arange(len(scene.parties[attacker].ids)), 5 * _MOST_ROWS)
    own = scene.features(attacker, taught)
    own_scores = scene.scores(attacker)[taught]
    centre = own.mean(axis=0)
    edges = scene.parties[attacker].edges.adjacency[taught][:, taught].tocoo()
    decode = ridge(own_scores, own)
    nearby = _beside(here, senders, scene.features(attacker, here.receivers))
    # How much of what scores do not explain is shared along an edge, among the attacker's own nodes.
    pairs = scene.sample(np.arange(edges.nnz), _MOST_ROWS)
    left = (own - decode(own_scores))[edges.row[pairs]]
    right = own[edges.col[pairs]] - centre
    shared = np.sum(left * right) / max(np.sum(right * right), 1e-300)
    truth = scene.features(victim, there.senders[senders])
    guesses = decode(scores) + shared * (nearby - centre)
    return Finding(
        attack="feature recovery",
        source=SCORE_SUMS,
        role=attacker,
        victim=victim,
        baseline_is=_BY_OWN_FEATURES,
        **recovered(cosines(guesses, truth, centre), cosines(nearby, truth, centre)),
    )


def _labels_from_scores(
    scene: Scene, attacker: str, victim: str, senders: np.ndarray, scores: np.ndarray
) -> Iterator[Finding]:
    here, there = _borders(scene, attacker, victim)
    data = scene.parties[victim]
    rows = there.senders[senders]
    truth = scene.labels(victim)[rows, 0]
    trains = data.rows(TRAIN)[rows]
    tests = data.rows(TEST)[rows]
    if len(set(truth[trains])) < 2:
        return
    unaided = _beside(here, senders, _own_beliefs(scene, attacker)[here.receivers])
    tests = tests & (truth < scores.shape[1])
    more = {}
    if len(set(truth[tests])) > 1:
        more["the same for nodes that never trained"] = class_marks(scores[tests], truth[tests])["value"]
    yield Finding(
        attack="label inference",
        source=SCORE_SUMS,
        role=attacker,
        victim=victim,
        baseline_is=_BY_OWN_LABELS,
        more=more,
        **class_marks(scores[trains], truth[trains], unaided[trains]),
    )


def _attack_scores(scene: Scene) -> Iterator[Finding]:
    """Under `scores`: the features and labels of foreign neighbours, from the sums that they send.

    Many sums have a single term, and so show one node's score. Its mean over the steps is a guess of the label, and a
    map from the first scores to features can be learned on the attacker's own nodes.
    """
    if scene.job.cross_edges != "scores":
        raise NotApplicableError('it is for node tasks under privacy.cross_edges = "scores"')
    _require_plain_graph(scene)
    for attacker, victim in scene.pairs():
        messages = scene.recording.payloads(attacker, SCORE_SUMS, victim)
        if not messages:
            continue
        border = _borders(scene, attacker, victim)[0]
        senders, scores = _single_scores(border, messages[0]["sums"])
        chosen = scene.sample(np.arange(len(senders)), _MOST_ROWS)
        if len(chosen):
            yield _features_from_scores(scene, attacker, victim, senders[chosen], scores[chosen])
            if isinstance(scene.config.task, Classification):
                spread = _single_scores(border, np.sum([one["sums"] for one in messages[:STEPS]], axis=0))
                yield from _labels_from_scores(scene, attacker, victim, *spread)


def _attack_updates(scene: Scene) -> Iterator[Finding]:
    updates.require_updates(scene)
    _require_plain_graph(scene)
    return updates.invert_updates(scene)


def attacks(job: Settings) -> Attacks:
    return {
        "Features from attention sums": _attack_attention,
        "Features from boundary vectors": _attack_boundary_vectors,
        "Labels from boundary gradients": _attack_boundary_gradients,
        "Link stealing from predictions": _steal_links,
        membership.TITLE: membership.attack,
        "Features and labels from neighbours' scores": _attack_scores,
        updates.TITLE: _attack_updates,
    }
