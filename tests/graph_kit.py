"""Small collections of molecules and of graphs."""

import itertools

import networkx
import numpy as np
import pandas as pd

_CORES = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CC1", "C1CCNCC1", "c1ccoc1", "C1CCC1", "CC"]
_TAILS = ["", "O", "N", "Cl", "OC", "NC", "F", "OCC", "ClC", "CC", "NCC", "FC"]


def molecules(seed=0):
    """120 molecules. `label` says whether one has oxygen, `nitrogen` has gaps, and `size` is a quantity."""
    rng = np.random.default_rng(seed)
    smiles = rng.permutation([tail + core for core, tail in itertools.product(_CORES, _TAILS)])
    table = pd.DataFrame({"id": [f"m{number}" for number in range(len(smiles))], "smiles": smiles})
    table["label"] = table.smiles.str.contains("O|o").astype(int)
    table["nitrogen"] = table.smiles.str.contains("N|n").astype(float).mask(rng.random(len(table)) < 0.2)
    table["size"] = table.smiles.str.count("[A-Zcnos]") + 0.5
    return table


def molecule_parties(*labels, table=None):
    """Three parties with these label columns."""
    table = (molecules() if table is None else table)[["id", "smiles", *(labels or ["label"])]]
    return {name: {"table": table.iloc[index::3].reset_index(drop=True)} for index, name in enumerate("abc")}


def rings(count=60, seed=0, start=0):
    """Rings with a tail. Only the kind of the tail's edge tells the label. Node ids repeat from graph to graph."""
    rng, graphs, nodes, edges = np.random.default_rng(seed), [], [], []
    for number in range(start, start + count):
        size, label, name = int(rng.integers(5, 7)), int(rng.integers(2)), f"g{number}"
        graphs.append((name, label))
        nodes += [(name, node, "tip" if node == size else "ring") for node in range(size + 1)]
        edges += [(name, *ends, "plain") for ends in networkx.cycle_graph(size).edges]
        edges.append((name, 0, size, ("weak", "strong")[label]))
    return {
        "graphs": pd.DataFrame(graphs, columns=["graph_id", "label"]),
        "nodes": pd.DataFrame(nodes, columns=["graph_id", "id", "role"]),
        "edges": pd.DataFrame(edges, columns=["graph_id", "src", "dst", "tie"]),
    }


def ring_parties(count=30):
    return {name: rings(count, index, count * index) for index, name in enumerate("abc")}


def own_label_parties():
    """Each has other assays, under names and classes that nothing else in a run could spell."""
    table = molecules()
    table["hidden_zq_oxygen"] = table.label.map({0: "hidden_zq_dull", 1: "hidden_zq_keen"})
    table["hidden_zq_nitrogen"], table["hidden_zq_long"] = table.nitrogen, (table["size"] > 7).astype(int)
    table["hidden_zq_halogen"] = np.select(
        [table.smiles.str.contains(one) for one in ("Cl", "F")], ["hidden_zq_cl", "hidden_zq_f"], "hidden_zq_no"
    )
    labels = {"a": ["hidden_zq_oxygen"], "b": ["hidden_zq_nitrogen", "hidden_zq_long"], "c": ["hidden_zq_halogen"]}
    return {name: {"table": table[["id", "smiles", *columns]]} for name, columns in labels.items()}
