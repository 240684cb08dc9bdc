"""The rules that span a job's tables. Each refuses a setting whose promise could not be kept."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedweave.job.job import Job

COORDINATOR = "coordinator"
"""The name of the role that sums, which no party may take."""

_EXACT = 'privacy.cross_edges = "exact"'


def name_problem(name: str) -> str | None:
    """Why this text cannot name a party, if so. A party's name is also that of its folder."""
    if name.casefold() == COORDINATOR:
        return "is the name of the role that sums the updates"
    if not 0 < len(name.encode(errors="replace")) <= 200 or name != name.strip() or name.startswith("."):
        return "must be 1 to 200 bytes long, and neither start with a dot nor start or end with a space"
    if any(character in "/\\" or not character.isprintable() for character in name):
        return "must hold no slash and no control character, since it also names a folder"
    return None


def _parties(job: "Job") -> Iterator[str]:
    folded: dict[str, str] = {}
    parties = {name: job.party(name) for name in job.parties}
    for name, party in parties.items():
        if problem := name_problem(name):
            yield f"parties: the name {name!r} {problem}; rename the party"
        if (twin := folded.setdefault(name.casefold(), name)) != name:
            yield f"parties: {twin!r} and {name!r} differ only in case and could share a folder; rename one"
        if party.edges is not None and not len(party.id) == len(party.source) == len(party.target):
            yield f"parties.{name}: id, source and target must each name the same number of columns"
        if len(set(party.label)) < len(party.label) or set(party.label) & set(party.id):
            yield f"parties.{name}: label must name each column once, and no id column"
    if len({len(party.label) for party in parties.values()}) > 1:
        yield "label: every party must name the same number of label columns, in the same order"
    places = {(name, place) for party in parties.values() for place, name in enumerate(party.label)}
    if len(places) > len({name for name, _ in places}):
        yield "label: the parties' label columns are matched by position, so list them in the same order"
    if len({party.directed for party in parties.values()}) > 1:
        yield "directed: an edge between two parties has a direction for both or for neither; set it once, under [data]"
    if len({party.positive for party in parties.values()}) > 1:
        yield "positive: every party must name the same class; set it once, under [data]"


def _training(job: "Job") -> Iterator[str]:
    training, model = job.training, job.model
    if training.strategy_name == "gradient" and (training.local_steps or 1) > 1:
        yield 'training.local_steps: the "gradient" strategy takes none; set training.strategy = "fedavg"'
    if training.validation + training.test >= 1:
        yield "training.validation and training.test leave no rows to train on; make their sum less than 1"
    if training.metric and (training.metric in ("rmse", "mae")) != (job.task == "node-regression"):
        yield f"training.metric: {training.metric} does not measure {job.task}; remove the key"
    if training.batch_size and model.name != "nodeformer":
        yield 'training.batch_size: only model.name = "nodeformer" trains in mini-batches; remove the key'
    if model.name == "gat" and model.heads and model.hidden % model.heads:
        yield f"model.heads: {model.heads} must divide model.hidden, which is {model.hidden}"
    if model.learned_edges and not (model.name == "nodeformer" and model.attention):
        yield 'model.learned_edges: only model.name = "nodeformer" with attention learns a graph; remove the key'
    if job.shares_attention and training.strategy_name != "gradient":
        yield (
            'privacy.attention = "global" needs the same weights at all parties, and local steps let them differ; '
            'use "local", or training.strategy = "gradient"'
        )


def _exactness(job: "Job") -> Iterator[str]:
    model, nodeformer = job.model, job.model.name == "nodeformer"
    obstacles = {
        "local steps let the parties' weights differ": job.training.strategy_name != "gradient",
        "a user's own model exchanges no vectors along edges": not model.built_in,
        "mini-batches leave edges out (training.batch_size)": job.training.batch_size,
        "nearest neighbours are found inside each party only (model.knn)": model.knn,
        'attention stays inside each party unless privacy.attention = "global"': (
            nodeformer and model.attention and not job.shares_attention
        ),
        "only first-order bias crosses between parties (model.orders)": nodeformer and (model.orders or 0) > 1,
    }
    for obstacle, holds in obstacles.items():
        if holds and job.cross_edges == "exact":
            yield f'{_EXACT} would not equal pooled training, since {obstacle}; change that, or use "scores"'


def _dropouts(job: "Job") -> Iterator[str]:
    fewest, count = job.privacy.min_parties, len(job.parties)
    if fewest is None or fewest == count:
        return
    if not count / 2 < fewest < count:
        yield (
            f"privacy.min_parties: must be over half of the {count} parties and at most all, "
            "or the coordinator could gather enough shares to unmask one"
        )
    elif job.needs_everyone:
        yield f"privacy.min_parties: {job.needs_everyone} needs every party in every round; remove the key"


def _peers(job: "Job") -> Iterator[str]:
    pairs, gossips = job.training.peer_graph, job.training.strategy_name == "gossip"
    if gossips != bool(pairs) or (gossips and job.topology != "peers"):
        yield 'gossip needs topology = "peers", no other strategy, and training.peer_graph, as in [["a", "b"]]'
    elif odd := [pair for pair in pairs if len(set(pair) & job.parties.keys()) < 2]:
        yield f"training.peer_graph: {odd[0]} must name two different parties of the job"
    elif gossips:
        reached = set(pairs[0])
        while more := {name for pair in pairs if reached & set(pair) for name in pair} - reached:
            reached |= more
        if apart := [name for name in job.parties if name not in reached]:
            yield f"training.peer_graph: no path leads from {pairs[0][0]} to {', '.join(apart)}; add a pair"


def conflicts_in(job: "Job") -> Iterator[str]:
    for rule in (_parties, _training, _exactness, _dropouts, _peers):
        yield from rule(job)
