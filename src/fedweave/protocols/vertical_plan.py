"""What the roles of a vertical job tell each other before they start."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import InputError, RefusalError
from fedweave.names import COORDINATOR

OFFERS = "what each party brings"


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
