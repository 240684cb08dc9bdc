"""Tables in memory, PyG graphs and a user's own model, through `fedweave.run`."""

import kit
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from data.reading import read, refusal, texts
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

import fedweave


def as_data(nodes, edges):
    row = pd.Series(range(len(nodes)), nodes.id)
    inside = edges[edges.src.isin(row.index) & edges.dst.isin(row.index)]
    one_way = torch.tensor(np.stack([row[inside.src], row[inside.dst]]))
    return Data(
        x=torch.tensor(nodes.filter(like="x").to_numpy().copy()),
        y=torch.tensor(nodes.label.to_numpy()),
        edge_index=torch.cat([one_way, one_way.flip(0)], dim=1),
        node_id=nodes.id.tolist(),
        **{f"{part}_mask": torch.tensor((nodes.split == part).to_numpy()) for part in ("train", "val", "test")},
    )


def test_files_pandas_arrow_and_pyg_give_the_same_model(tmp_path):
    parties = kit.toy().parties()
    fedweave.run(kit.write_job(tmp_path, kit.job(parties)), tmp_path / "files")
    forms = {
        "pandas": lambda nodes, edges: {"nodes": nodes.set_index("id"), "edges": edges.astype("category")},
        "arrow": lambda nodes, edges: {"nodes": pa.table(nodes), "edges": pa.table(edges)},
        "pyg": as_data,
    }
    for name, form in forms.items():
        job = fedweave.Job(**kit.job({party: form(**tables) for party, tables in parties.items()}))
        fedweave.run(job, tmp_path / name)
        pd.testing.assert_frame_equal(kit.predictions(tmp_path / name), kit.predictions(tmp_path / "files"), atol=1e-6)


def test_a_pyg_graph_takes_its_cross_edges_from_a_table(tmp_path):
    parties, graphs = kit.toy().parties(), {}
    for name, tables in parties.items():
        crossing = ~tables["edges"].isin(tables["nodes"].id.tolist()).all(axis=1)
        graphs[name] = {"nodes": as_data(**tables), "edges": tables["edges"][crossing]}
    for name, given in (("tables", parties), ("graphs", graphs)):
        fedweave.run(kit.job(given, privacy={"cross_edges": "exact"}), tmp_path / name)
    np.testing.assert_allclose(kit.scores(tmp_path / "graphs"), kit.scores(tmp_path / "tables"), atol=1e-6)


def test_the_parts_of_a_pyg_graph():
    x, edge_index = torch.tensor([[0, 2.0], [0, 0], [3, 0]]), torch.tensor([[0, 1, 2], [1, 0, 2]])
    graph = Data(x.to_sparse(), edge_index, y=torch.tensor([0, -1, 1]), edge_weight=torch.tensor([0.5, 0.5, 4]))
    data = read(graph)
    assert data.ids.to_pylist() == ["0", "1", "2"]
    assert data.columns.listed.select(["0", "1"]).toarray().tolist() == x.tolist()
    assert data.edges.adjacency.toarray().tolist() == [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 4]]
    assert texts(data.labels[0]) == ["0", None, "1"]
    assert read(graph, "node-regression").labels[0].tolist() == [0, -1, 1]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"y": torch.zeros(2)}, "y must have a row for each"),
        ({"edge_index": torch.tensor([[0], [3]])}, "outside 0 to 2"),
        ({"edge_index": torch.tensor([[0], [1]]), "edge_weight": torch.ones(2)}, "one value for each"),
        ({"train_mask": torch.ones(3).bool(), "test_mask": torch.ones(3).bool()}, "overlaps"),
    ],
)
def test_a_faulty_pyg_graph_is_refused(attributes, message):
    assert message in refusal(Data(torch.ones(3, 1), **attributes))


class Network(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.convolution = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.convolution(x, edge_index)


def test_a_model_function_trains_and_predicts(tmp_path):
    job = kit.job(kit.toy().parties(), training={"rounds": 30, "learning_rate": 0.1})
    result = fedweave.run(job, tmp_path / "run", model=Network)
    assert result.test["federated"]["accuracy"] > 0.6  # Guessing gives a third.
    fedweave.predict(tmp_path / "run", job, tmp_path / "again", model=Network)
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-6)


def test_a_model_function_with_the_wrong_output_is_refused():
    with pytest.raises(fedweave.InputError, match=r"model\.name"):
        fedweave.run(kit.job(kit.toy().parties()), model=lambda inputs, outputs: Network(inputs, outputs + 1))
