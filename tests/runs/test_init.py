"""`init` guesses right, or says what it could not tell."""

import pandas as pd
import pytest
from init_kit import COUNT, EDGES, NODES, guess

import fedweave


def test_a_lone_table_is_pointed_out(tmp_path):
    tree = pd.DataFrame({"child": list("bcd"), "parent": list("aab"), "label": [0, 1, 0]})
    assert "no edge table was found" in guess(tmp_path, {"a": {"tree.csv": tree}})[1]


def test_a_note_that_holds_for_all_parties_comes_once(tmp_path):
    _, notes = guess(tmp_path, {"a": {"loans.csv": NODES}, "b": {"clients.csv": NODES.assign(id=NODES.id + COUNT)}})
    assert notes.count("no edge table was found") == 1


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({"a": {"edges.csv": EDGES + COUNT}, "b": {"nodes.csv": NODES, "edges.csv": EDGES}}, "a: found no node table"),
        ({"a": {"nodes.csv": NODES.rename(columns={"label": "y"})}}, "which column to predict"),
        ({"a": {"nodes.csv": NODES.rename(columns={"label": "is_business"})}}, "which column to predict"),
        (
            {"a": {"nodes.csv": NODES.assign(churn=0)}, "b": {"nodes.csv": NODES[["id", "x"]].assign(churn=0)}},
            "whether to predict 'churn', as at b, or 'label', as at a",
        ),
        ({"a": {}}, "not a folder"),
    ],
)
def test_what_cannot_be_told_is_refused(tmp_path, folders, message):
    with pytest.raises(fedweave.InputError, match=message):
        guess(tmp_path, folders)
    assert not (tmp_path / "job.toml").exists()
