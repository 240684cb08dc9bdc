"""A cluster's reasons."""

import json

import kit
import pandas as pd
import pytest
from explain_kit import NODE, trained

import fedweave


def test_a_clusters_score_is_the_cosine_with_its_centre(tmp_path):
    keys = trained(tmp_path, "node-clustering", model={"clusters": 3})
    found, own = fedweave.explain(tmp_path / "run", keys, id=NODE), tmp_path / "run" / "parties" / "a"
    cluster = int(kit.predictions(tmp_path / "run").prediction[NODE])
    centre = json.loads((own / "model" / "model.json").read_text())["notes"]["centres"][cluster]
    assert found.prediction == f"cluster {cluster}" and found.features and found.edges
    assert found.score == pytest.approx(pd.read_csv(own / "embeddings.csv", index_col="id").loc[NODE] @ centre)
