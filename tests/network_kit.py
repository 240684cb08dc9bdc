"""Small typed graphs and transaction graphs for tests."""

import kit
import numpy as np
import pandas as pd


def library(papers=90, seed=0):
    """Ids count from 0 in every type. A paper's class shows only in the `field` of its authors."""
    rng = np.random.default_rng(seed)
    label, field = rng.integers(2, size=papers), np.arange(30) % 2
    nodes = {
        "paper": pd.DataFrame({"id": np.arange(papers), "label": label, "pages": rng.normal(size=papers)}),
        "author": pd.DataFrame({"id": np.arange(30), "field": field + rng.normal(size=30) / 10}),
        "venue": pd.DataFrame({"id": np.arange(4)}),
    }
    nodes["paper"]["split"] = rng.choice(["train", "val", "test"], papers)
    cited = np.arange(papers - 1)
    edges = {
        "author_paper": pd.DataFrame({"src": np.arange(papers) % 15 * 2 + label, "dst": np.arange(papers)}),
        "paper_venue": pd.DataFrame({"src": np.arange(papers), "dst": np.arange(papers) % 4}),
        "paper_cites_paper": pd.DataFrame({"src": cited, "dst": cited + 1}),
    }
    return {"nodes": nodes, "edges": edges}


def library_parties():
    whole, parties = library(), {}
    for number, name in enumerate("abc"):
        papers = whole["nodes"]["paper"][number::3]
        wrote, shown, cites = whole["edges"].values()
        edges = [wrote[wrote.dst.isin(papers.id)], shown[shown.src.isin(papers.id)]]
        edges.append(cites[cites.src.isin(papers.id) | cites.dst.isin(papers.id)])
        authors = whole["nodes"]["author"]
        nodes = whole["nodes"] | {"paper": papers, "author": authors[authors.id.isin(edges[0].src)]}
        parties[name] = {"nodes": nodes, "edges": dict(zip(whole["edges"], edges, strict=True))}
    return parties


def with_type_columns(party):
    """The same graph in one node table and one edge table."""
    nodes = pd.concat([table.assign(type=kind) for kind, table in party["nodes"].items()], ignore_index=True)
    edges = pd.concat([table.assign(relation=kind) for kind, table in party["edges"].items()], ignore_index=True)
    return {"nodes": nodes.astype({"label": "Int64"}), "edges": edges, "node_type": "type", "edge_type": "relation"}


def payments(accounts=150, seed=0):
    """Accounts without features. The flagged ones pay small amounts."""
    rng = np.random.default_rng(seed)
    label, ids = (rng.random(accounts) < 0.3).astype(int), np.array([f"n{number}" for number in range(accounts)])
    source, target = np.arange(accounts * 5) % accounts, rng.integers(accounts, size=accounts * 5)
    amount = np.exp(rng.normal(size=len(source)) + np.where(label[source], 2, 7))
    edges = pd.DataFrame({"src": ids[source], "dst": ids[target], "amount": amount})
    return kit.Toy(pd.DataFrame({"id": ids, "label": label}), edges, np.array(list("abc"))[np.arange(accounts) % 3])


def dated_payments(*, nodes_too):
    """Account i appears on day i, and pays within 30 days."""
    toy, rng = payments(), np.random.default_rng(1)
    opened = pd.Series(np.arange(len(toy.nodes)), toy.nodes.id)
    payer = opened[toy.edges.src].to_numpy()
    toy.edges["dst"] = toy.nodes.id.to_numpy()[np.maximum(payer - rng.integers(1, 20, len(payer)), 0)]
    toy.edges["day"] = payer + rng.integers(30, size=len(payer))
    toy.nodes["balance"], toy.nodes["city"] = rng.normal(size=len(opened)), rng.choice(["x", "y"], len(opened))
    if nodes_too:
        toy.nodes["day"] = opened.to_numpy() + 25
    return toy
