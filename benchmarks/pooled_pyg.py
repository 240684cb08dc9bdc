"""A plain PyG script with fedweave's default model for cora. It shares no code with fedweave."""

import sys

import pandas as pd
import torch
from torch.nn import functional
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected


class GCN(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first, self.second = GCNConv(features, 64, cached=True), GCNConv(64, classes, cached=True)

    def forward(self, x, edge_index):
        h = self.first(functional.dropout(x, 0.5 if DROP_INPUTS else 0, self.training), edge_index).relu()
        return self.second(functional.dropout(h, 0.5, self.training), edge_index)


folder, steps, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
DROP_INPUTS = "--no-input-dropout" not in sys.argv
torch.manual_seed(seed)
nodes = pd.read_parquet(f"{folder}/nodes.parquet")
edges = pd.read_csv(f"{folder}/edges.csv.gz")
row = pd.Index(nodes.id.astype(int))
edge_index = to_undirected(torch.stack([torch.tensor(row.get_indexer(edges[end])) for end in ("src", "dst")]))
x = functional.normalize(torch.tensor(nodes.drop(columns=["id", "label", "split"]).to_numpy("float32")), p=1)
y = torch.tensor(nodes.label.to_numpy("int64"))
train, val, test = (
    torch.tensor((nodes.split == name).to_numpy(bool, na_value=False)) for name in ("train", "val", "test")
)

model = GCN(x.shape[1], int(y.max()) + 1)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
best = (0.0, 0.0)
for _ in range(steps):
    optimiser.zero_grad()
    functional.cross_entropy(model.train()(x, edge_index)[train], y[train]).backward()
    optimiser.step()
    with torch.no_grad():
        right = (model.eval()(x, edge_index).argmax(1) == y).float()
    if right[val].mean() > best[0]:
        best = right[val].mean().item(), right[test].mean().item()
print(best[1])
