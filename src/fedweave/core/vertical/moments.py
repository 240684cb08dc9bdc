"""Under `data.as_of`, the label holder tells the other members at which moments it judges their common ids."""

from dataclasses import replace

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.entity_moments import (
    SEVERAL_HOLDERS,
    Asked,
    as_asked,
    as_holder,
    asked_of,
    has_edges,
    id_keys,
    needs_moments,
    takes_part,
)
from fedweave.data.party import PartyData
from fedweave.errors import RefusalError
from fedweave.protocols.alignment import align, no_overlap
from fedweave.settings.base import Settings
from fedweave.settings.moments import has_moments
from fedweave.training.fit import Prediction

_PARTS = "who has the labels, and who needs their moments"
_MOMENTS = "the moments of the common ids"


def meet(link: Link, job: Settings, data: PartyData, *, holds: bool) -> PartyData:
    """Every party calls this at once, and gets its rows at the holder's moments. A baseline has them already."""
    if not (data.keys.as_of and link.peers):
        return data
    own = {"holds": holds, "takes part": takes_part(data), "needs": needs_moments(data), "edges": has_edges(data)}
    told = {link.name: own}
    for peer in link.peers:
        link.send(peer, Kind.SCHEMA, _PARTS, own)
    told |= {peer: link.recv(peer, _PARTS) for peer in link.peers}
    holders = [name for name in link.parties if told[name]["holds"]]
    if len(holders) > 1:
        raise RefusalError(SEVERAL_HOLDERS.format(" and ".join(holders)))
    members = [*holders, *(name for name in link.parties if told[name]["takes part"] and name not in holders)]
    if not holders or link.name not in members:
        return data
    data = as_holder(data, on_graph=any(one["edges"] for one in told.values())) if holds else data
    only_ecdh = job.privacy.alignment == "ecdh-only"
    shared = align(link, id_keys(data), members, matcher=False, only_ecdh=only_ecdh, cores=job.training.threads)
    if not len(shared):
        raise no_overlap(members, f", and those of {link.name} look like {cells.show_id(data.history.ids, 0)}")
    if not holds:
        message = link.recv(members[0], _MOMENTS)
        asked = Asked(*(message[name] for name in Asked._fields))
        return as_asked(data, shared, asked._replace(learns_until=float(message["learns_until"][0])))
    for other in members[1:]:
        asked = asked_of(data, shared, with_times=told[other]["needs"])
        link.send(other, Kind.OVERLAP, _MOMENTS, asked._asdict() | {"learns_until": np.array([asked.learns_until])})
    return data


def trains_first(job: Settings) -> bool:
    """Whether the model is trained without the rows of the test period, and is then applied to all.

    Under Paillier there is no need: every member is told which rows train, and fits nothing on the others.
    """
    return has_moments(job) and (job.on_shares or not job.spec.can_seal)


def for_own_rows(data: PartyData, prediction: Prediction) -> Prediction:
    """Without the scores of the context that `meet` has added."""
    return replace(prediction, scores=prediction.scores[: len(data.ids) - data.context])
