"""`predict` counts the rows that it leaves empty, and says why."""

import json

import graph_kit
import kit
import pytest
import small_keys
import views

import fedweave
from fedweave.errors import InputError


def recorded(folder, party="a"):
    """The count and the warnings of `predicted.json`, once the count is found to be that of the empty rows."""
    predicted = json.loads((folder / "predicted.json").read_text(encoding="utf-8"))
    count = predicted["parties"][party]["unscored"]
    assert count == (kit.predictions(folder).prediction == "").sum()
    return count, "\n".join(predicted["warnings"])


@pytest.mark.parametrize("model", ["mlp", pytest.param("boosted-trees", marks=pytest.mark.slow)])
def test_customers_that_a_partner_lacks(tmp_path, monkeypatch, model):
    small_keys.use(monkeypatch)
    parties, _ = views.table_views(200)
    keys = views.job(parties, "classification", training={"rounds": 1}) | {"model": {"name": model}}
    fedweave.run(keys, tmp_path / "run")
    lacking = parties["b"]["table"].id[:30]
    parties["b"]["table"] = parties["b"]["table"][30:]
    fedweave.predict(tmp_path / "run", keys, tmp_path / "some")
    count, warnings = recorded(tmp_path / "some")
    assert count == 30
    assert "30 of 200 rows have no score, since b or c does not hold their ids" in warnings
    assert warnings.count("no score") == 1

    parties["a"]["table"] = parties["a"]["table"].query("id in @lacking", local_dict={"lacking": lacking})
    with pytest.raises(InputError, match="may not hold these customers"):
        fedweave.predict(tmp_path / "run", keys, tmp_path / "none")


def test_graphs_without_nodes(tmp_path):
    keys = kit.job(graph_kit.ring_parties(10), "graph-classification", training={"rounds": 1})
    fedweave.run(keys, tmp_path / "run")
    assert not any("no score" in one for one in fedweave.predict(tmp_path / "run", keys, tmp_path / "all").warnings)
    tables = keys["parties"]["a"]
    for part in ("nodes", "edges"):
        tables[part] = tables[part][~tables[part].graph_id.isin(tables["graphs"].graph_id[:2])]
    fedweave.predict(tmp_path / "run", keys, tmp_path / "some")
    count, warnings = recorded(tmp_path / "some")
    assert count == 2
    assert "2 of 10 rows have no score, since they have no nodes" in warnings
