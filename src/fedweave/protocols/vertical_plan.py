"""What the roles of a vertical job tell each other before they start, and the messages of a step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import InputError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.privacy.accounting import noise_for
from fedweave.privacy.releases import RowMechanism
from fedweave.settings.base import Settings
from fedweave.settings.tables import Training

OFFERS = "what each party brings"
ORDERS = "which rows train, validate or are scored"
EMBEDDINGS = "embeddings"
EMBEDDING_GRADIENTS = "gradients of embeddings"
HIDDEN = "the server's hidden vectors"
HIDDEN_GRADIENTS = "gradients of the server's hidden vectors"
MIDDLE = "the server's layers"

Action = Literal["train", "score", "value", "keep", "restore", "end"]


class Offer(BaseModel, frozen=True):
    """What one party brings. It is all of the kind `schema`."""

    rows: int
    features: int
    edges: bool
    labels: bool
    words: bool
    """Whether the features are mostly sparse."""


@dataclass(frozen=True)
class Plan:
    offers: Mapping[str, Offer]

    def __post_init__(self) -> None:
        if not self.holders:
            raise RefusalError("no party has the label column; name the right one as data.label")
        if not self.providers:
            raise RefusalError("no party has a feature column or an edge; there is nothing to learn from")

    @property
    def holders(self) -> list[str]:
        return [name for name, offer in self.offers.items() if offer.labels]

    @property
    def providers(self) -> list[str]:
        return [name for name, offer in self.offers.items() if offer.features or offer.edges]

    @property
    def has_edges(self) -> bool:
        return any(offer.edges for offer in self.offers.values())

    @property
    def on_words(self) -> bool:
        return all(self.offers[name].words and self.offers[name].edges for name in self.providers)

    def members(self, holder: str) -> list[str]:
        """Those who take part in one holder's model, with the holder first."""
        return [holder, *(name for name in self.providers if name != holder)]

    def joint_rows(self, order: Mapping[str, Any]) -> Any:
        """The rows for which the secret-shared layer runs in one step."""
        return slice(None) if self.has_edges or order["all"] else order["rows"]

    def joint_widths(self, job: Settings) -> dict[str, int] | None:
        """The members of the secret-shared layer, if there is one."""
        if job.model.initial != "joint":
            return None
        widths = {name: self.offers[name].features for name in self.providers}
        if len(widths) < 2 or not any(widths.values()):
            raise RefusalError('model.initial = "joint" needs two parties with columns or edges; use "own"')
        return widths


def refuse_hosted_server(link: Link) -> None:
    if link.hosts and len(link.parties) > 1:
        raise RefusalError(
            f"the coordinator sits at {', '.join(link.hosts)}, but this vertical job needs it to be independent: as "
            "the server it sees every party's embeddings, and as the dealer, matcher or key holder it must not hold a "
            "party's secrets"
        )


def offer_party(link: Link, offer: Offer) -> Plan:
    link.send(COORDINATOR, Kind.SCHEMA, OFFERS, offer.model_dump(), onward=[(Kind.SCHEMA, peer) for peer in link.peers])
    return Plan({name: Offer.model_validate(one) for name, one in link.recv(COORDINATOR, OFFERS)["offers"]})


def offer_coordinator(link: Link) -> Plan:
    offers = {name: Offer.model_validate(link.recv(name, OFFERS)) for name in link.parties}
    for name in link.parties:
        link.send(name, Kind.SCHEMA, OFFERS, {"offers": [[party, one.model_dump()] for party, one in offers.items()]})
    return Plan(offers)


def no_overlap(members: Iterable[str], example: str = "") -> InputError:
    return InputError(
        f"{', '.join(members)} have 0 ids in common{example}; see that all write their ids alike, as 7 is not 007 or "
        "7.0, or declare how to treat them under data.normalise; if they do, a partner may not hold these customers"
    )


def optimiser_for(parameters: Iterable[Tensor], training: Training) -> torch.optim.Optimizer:
    assert training.learning_rate is not None and training.weight_decay is not None
    kind = torch.optim.Adam if training.optimizer == "adam" else torch.optim.SGD
    # A network may have no weights at all, such as a server that only concatenates.
    return kind([{"params": list(parameters)}], lr=training.learning_rate, weight_decay=training.weight_decay)


def mechanism_for(job: Settings, what: str, rows: int, most: int, noise: float | None = None) -> RowMechanism | None:
    """For "embeddings" or "gradients", if the job puts noise on them.

    Args:
        most: how often one row can be released.
        noise: that of training, which prediction keeps to.
    """
    privacy = job.privacy
    epsilon = privacy.total_epsilon or privacy.release_epsilon
    if not epsilon or privacy.noise_on not in ("both", what):
        return None
    noise = noise or noise_for(epsilon, privacy.delta, steps=most if privacy.total_epsilon else 1)
    return RowMechanism(rows, privacy.clip, noise, most, shrink=privacy.mechanism == "james-stein")


def returns_gradients(job: Settings) -> bool:
    """Not where no other role has a weight to train."""
    return not job.privacy.release_once or bool(job.model.middle_layers) or job.model.combine == "regression"
