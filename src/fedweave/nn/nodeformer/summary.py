"""All that a query needs to know of the keys, in a size that does not depend on their number."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from fedweave.nn.context import Context


@dataclass(frozen=True)
class Summary:
    """For each head, sample and random feature: the keys' total weight, and the mean under it.

    Attributes:
        means: `[heads, samples, features, width]`: the weighted mean of the nodes' vectors.
        log_totals: `[heads, rows, features]`. The first `samples` rows belong to `means`. The last
            row has no Gumbel noise: in training it is an extra row, in evaluation the only one.
    """

    means: Tensor
    log_totals: Tensor

    @property
    def samples(self) -> int:
        return self.means.shape[1]

    def merged(self, other: Summary) -> Summary:
        """The summary of both sets of nodes."""
        log_totals = torch.logaddexp(self.log_totals, other.log_totals)
        share = (other.log_totals - log_totals)[:, : self.samples, :, None].exp()
        return Summary(torch.lerp(self.means, other.means, share), log_totals)

    def across_parties(self, context: Context) -> Summary:
        """The summary of all parties' nodes, from one `maximum` and one `secure_sum`.

        Each total is measured against the largest that any party has for the same head, sample and
        feature. Every summed total then lies between 1 and the number of parties, however many
        nodes there are and however small their weights: it suits fixed point in range and precision.
        """
        peak = context.maximum(self.log_totals.detach())
        totals = (self.log_totals - peak).exp()
        sums = self.means * totals[:, : self.samples, :, None]
        summed = context.secure_sum(torch.cat([sums.flatten(), totals.flatten()]))
        totals = summed[sums.numel() :].view_as(totals)
        sums = summed[: sums.numel()].view_as(sums)
        return Summary(sums / totals[:, : self.samples, :, None], totals.log() + peak)
