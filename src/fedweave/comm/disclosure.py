"""The gate that everything leaving a role passes, and the ledger that it writes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from fedweave.errors import DisclosureError


class Kind(StrEnum):
    """What a message tells its receiver, roughly from least to most."""

    SEALED = "sealed"
    SCHEMA = "schema"
    TOTALS = "totals"
    OVERLAP = "overlap"
    RESULTS = "results"
    UPDATE = "update"
    BRANCHES = "branches"
    SCORES = "scores"
    EMBEDDINGS = "embeddings"
    ATTENTION = "attention"
    RAW = "raw"


Learner = tuple[Kind, str]
"""What a role learns, and that role."""

MEANING = {
    Kind.SEALED: "only sizes: the content is encrypted or masked",
    Kind.SCHEMA: "column, category and class names, and row counts",
    Kind.TOTALS: "sums over several parties: model updates, column statistics and metrics",
    Kind.OVERLAP: (
        "who holds each id asked about, how many ids each holds, the edges between the two parties, and the split "
        "of a node that both hold"
    ),
    Kind.RESULTS: (
        "the finished model's rounded output for the receiver's own rows, which says something of their neighbours "
        "and of their columns at other parties"
    ),
    Kind.UPDATE: "one party's own model update or statistics, not hidden among those of others",
    Kind.BRANCHES: "which single rows reach each node of a tree, and which way they go at its split",
    Kind.SCORES: "predicted scores of single nodes or rows",
    Kind.EMBEDDINGS: (
        "hidden vectors of single nodes or rows, or their gradients, from which columns and labels can often be rebuilt"
    ),
    Kind.ATTENTION: "sums of attention keys and values, which often show one node's hidden vector",
    Kind.RAW: (
        "enough to solve for the features and training labels of nodes with a cross-party edge, or for the readings "
        "of sensors"
    ),
}


def kind_of_sum(contributors: Collection[str], receiver: str, kind: Kind = Kind.TOTALS) -> Kind:
    """What a sum tells a receiver that can take its own part away."""
    others = len(contributors) - (receiver in contributors)
    return Kind.UPDATE if kind is Kind.TOTALS and others == 1 else kind


@dataclass
class Entry:
    """All that one role told another under one kind."""

    bytes: int = 0
    messages: int = 0
    topics: set[str] = field(default_factory=set)


class Gate:
    """Holds one role to its policy, and keeps that role's ledger."""

    def __init__(self, role: str, allowed: Iterable[Kind]) -> None:
        self.role = role
        self.allowed = frozenset(allowed)
        self.ledger: dict[Learner, Entry] = {}
        self.bytes_sent = 0
        self.on_entry: Callable[[], None] = lambda: None
        """Called after each entry and before its message leaves, so that the ledger can be kept on disk."""

    def admit(self, learners: Collection[Learner], topic: str, size: int, *, sent: bool = True) -> None:
        """Enter one message, under each kind that some role learns from it, or refuse it whole.

        Args:
            sent: False where the bytes have left before, and are now being opened.
        """
        for kind, _ in learners:
            if kind not in self.allowed:
                kind, receiver = min(one for one in learners if one[0] not in self.allowed)
                raise DisclosureError(
                    f"{self.role} may not disclose '{kind}' ({MEANING[kind]}) to {receiver}, "
                    f"as {topic} would; nothing of it was revealed"
                )
        if sent:
            self.bytes_sent += size
        for learner in learners:
            entry = self.ledger.get(learner) or self.ledger.setdefault(learner, Entry())
            entry.bytes += size
            entry.messages += 1
            entry.topics.add(topic)
        self.on_entry()


def hosted_dealer(hosts: Sequence[str]) -> str:
    return (
        f"the coordinator sits at {', '.join(hosts)}, but as the dealer of a sealed job it could then unmask every "
        "party's inputs; run it where no party can see it"
    )
