"""Jobs that compute on shares: who holds them, who must not collude, and what such a job cannot do."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from fedweave.settings import keys
from fedweave.settings.base import Settings
from fedweave.settings.horizontal import Horizontal
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.messages import suggestion
from fedweave.settings.section import Effect

SEALED = 'privacy.cross_edges = "sealed"'
GROWTH = dotted(model="depth leaf_rows bins l2", training="patience learning_rate")
ON_SHARES = "privacy.sealed = true"
COMPUTING = dotted(privacy="computing")
RESULTS_TELL = (
    "A row's result says something of its neighbours at other parties, as it would if the data were pooled. "
    "Where neighbours mostly share a class, it says a lot."
)
SCORES_TELL = "A row's score tells its label holder something of the others' columns, as it would if they were pooled."
LEAST_RIDGE = 0.001
USUAL_RIDGE = 0.2
_USUALLY_COMPUTING = 3
_DEEPEST = 8
_MOST_ROUNDS = 10_000


def computing_among(parties: Sequence[str], named: Sequence[str] | None) -> list[str]:
    """In the order of the job."""
    return [party for party in parties if party in named] if named else list(parties[:_USUALLY_COMPUTING])


def computing(job: Settings) -> list[str]:
    return computing_among(list(job.parties), job.privacy.computing)


def collusion(holders: Sequence[str]) -> str:
    names = f"{', '.join(holders[:-1])} and {holders[-1]}"
    everyone = "both" if len(holders) == 2 else "all of them"
    return (
        f"{names} hold the shares. Every party's inputs are exposed if {everyone} collude, or if the coordinator "
        "colludes with any one party."
    )


def conflicts(job: Settings, setting: str) -> Iterator[str]:
    """`setting` is what asks for shares."""
    named = job.privacy.computing or []
    for name in (name for name in named if name not in job.parties):
        yield f"privacy.computing: the job has no party {name!r}{suggestion(name, job.parties)}"
    if named and len(set(named)) < 2:
        yield "privacy.computing: one party would hold every value whole; name two or more"
    if job.topology == "peers":
        yield f'{setting} needs an independent coordinator as its dealer; remove topology = "peers"'
    if (job.model.depth or 0) > _DEEPEST:
        yield f"model.depth: on shares every level doubles the cost; use at most {_DEEPEST}"
    if (job.training.learning_rate or 0) > 1:
        yield "training.learning_rate: on shares it must be at most 1, or a leaf could overflow"
    if job.training.rounds > _MOST_ROUNDS:
        yield f"training.rounds: on shares use at most {_MOST_ROUNDS:,}, or a margin could overflow"


def sealing_keys(job: Settings) -> Keys:
    """Of a job that can run on shares or without."""
    return dotted(privacy="sealed") | (frozenset() if job.privacy.sealed is False else COMPUTING)


class SealedGraph(Horizontal):
    """Goes before the class for a form of graph, whose keys it keeps but for those of a network."""

    title = SEALED
    mode = "sealed"
    takes_own_model = False
    models: ClassVar[tuple[str, ...]]

    def keys(self) -> Keys:
        of_networks = keys.ROUNDS | keys.NETWORK | keys.DROPOUT | dotted(model="knn")
        own = dotted(model="l2", training="patience checkpoint_every")
        return (super().keys() - of_networks) | own | COMPUTING | keys.TYPES | keys.TIME

    def default_model(self) -> str:
        return self.models[0]

    def units(self) -> tuple[str, ...]:
        return ()

    def own_code_obstacle(self, key: str) -> str | None:
        return f"{SEALED}, which has its own losses and protocols"

    def bounds_obstacle(self) -> str | None:
        return f"under {SEALED} every label counts as exact"

    def conflicts(self) -> Iterator[str]:
        yield from conflicts(self.job, SEALED)
        yield from super().conflicts()

    def cross_effects(self) -> Iterator[Effect]:
        if len(self.job.parties) > 1:
            yield Effect(SEALED, ("schema", "totals", "overlap", "results"), needs_everyone=True, joint=True)

    def trust(self) -> list[str]:
        if len(self.job.parties) == 1:
            return []
        return [collusion(computing(self.job)), RESULTS_TELL]

    def baseline(self) -> dict[str, Any]:
        return super().baseline() | {"privacy.computing": None}


def ridge_conflicts(job: Settings) -> Iterator[str]:
    if job.model.l2 is not None and job.model.l2 < LEAST_RIDGE:
        yield f"model.l2: on shares it must be at least {LEAST_RIDGE}, which bounds the weights"


class SealedGraphLinear(SealedGraph):
    title = f'model.name = "linear" under {SEALED}'
    models: ClassVar[tuple[str, ...]] = ("linear",)

    def defaults(self) -> dict[str, Any]:
        return {"training.rounds": 40, "training.patience": 2}

    def conflicts(self) -> Iterator[str]:
        yield from ridge_conflicts(self.job)
        yield from super().conflicts()


class SealedGraphTrees(SealedGraph):
    models: ClassVar[tuple[str, ...]] = ("boosted-trees",)
    preferred = True

    def keys(self) -> Keys:
        return super().keys() | GROWTH

    def defaults(self) -> dict[str, Any]:
        return {"training.rounds": 150, "training.patience": 12}
