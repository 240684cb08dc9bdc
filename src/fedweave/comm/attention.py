"""The coordinator's side of the collectives: it adds up and compares arrays, and needs no model."""

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum

ATTENTION_SUMS = "attention sums"
MAXIMA = "attention maxima"


def attention_sum(link: Link, masked: bool) -> SecureSum:
    return SecureSum(ATTENTION_SUMS, link.parties, masked=masked, kind=Kind.ATTENTION)


def serve_collectives(link: Link, *, masked: bool = True) -> None:
    """Coordinator: from now on, answer the parties' sums and maxima while waiting for anything else."""

    def share_maximum() -> None:
        peak = np.asarray(np.max([link.recv(party, MAXIMA)["values"] for party in link.parties], axis=0))
        for party in link.parties:
            link.send(party, Kind.ATTENTION, MAXIMA, {"values": peak})

    sums = attention_sum(link, masked)
    link.serve(sums.tag, lambda: sums.share(link))
    link.serve(MAXIMA, share_maximum)
