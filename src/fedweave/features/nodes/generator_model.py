"""FedSage+'s generator (Zhang et al., 2021): how many neighbours a node lacks, and their features."""

import torch
from torch import Tensor, nn

from fedweave.nn.features import Features
from fedweave.nn.gnn import GNN
from fedweave.nn.graph import Graph
from fedweave.nn.layers import SAGELayer


class NeighbourGenerator(nn.Module):
    """Args:
    most: the most neighbours that a node gets.
    scale: the usual size of one feature, in which the decoder works.
    """

    def __init__(self, in_channels: int, hidden: int, most: int, scale: float = 1.0) -> None:
        super().__init__()
        self.most = most
        self.scale = scale
        self.encoder = GNN([SAGELayer(width, hidden, root_weight=True) for width in (in_channels, hidden)])
        self.count = nn.Linear(hidden + 1, 1)
        self.slots = nn.Linear(hidden, most * hidden)
        self.decoder = nn.Linear(hidden, in_channels)

    def forward(self, x: Features, graph: Graph) -> tuple[Tensor, Tensor]:
        """Each node's embedding, and the number of neighbours that it lacks, not rounded."""
        z = self.encoder(x, graph).tanh()
        # A mean does not show how many neighbours it is over.
        degree = graph.adjacency.pattern.offsets.diff().to(z).log1p()
        return z, self.count(torch.cat([z, degree[:, None]], dim=1))[:, 0]

    def features(self, z: Tensor) -> Tensor:
        """`[len(z), most, in_channels]`. The noise is for training only, so that predictions repeat."""
        noisy = z + 0.3 * torch.randn_like(z) if self.training else z
        return self.decoder(self.slots(noisy).relu().unflatten(1, (self.most, -1))) * self.scale

    def feature_loss(self, z: Tensor, hidden: Tensor, counts: Tensor) -> Tensor:
        """Summed over the first `counts` generated vectors: the mean squared gap to the nearest hidden neighbour.

        Args:
            hidden: `[len(z), most, in_channels]`, of which the first `counts` are real.
        """
        made = self.features(z) / self.scale
        real = hidden / self.scale
        gaps = made.square().sum(2)[:, :, None] - 2 * made @ real.mT + real.square().sum(2)[:, None]
        used = torch.arange(self.most, device=z.device) < counts[:, None]
        return gaps.masked_fill(~used[:, None], torch.inf).amin(2)[used].sum() / hidden.shape[2]
