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


@pytest.mark.parametrize("name", ["Customer No", "account_number", "Kundennummer", "ClientRef", "customer"])
def test_customer_numbers_in_any_order_are_ids_and_show_a_vertical_job(name, tmp_path):
    bank = NODES.assign(id=7 * NODES.id + 1000).rename(columns={"id": name})
    agency = bank[[name]].assign(arrears=NODES.id % 5)[::-1]
    job, _ = guess(tmp_path, {"bank": {"loans.csv": bank}, "agency": {"bureau.csv": agency}})
    assert (job.setting, job.data.id) == ("vertical", [name])


@pytest.mark.parametrize(
    "column",
    [{"Reynolds number": NODES.x + 0.5}, {"number of visits": NODES.id**2}, {"Branch No": NODES.id % 3}],
    ids=["fractions", "a count", "repeats"],
)
def test_other_numbers_are_no_ids(column, tmp_path):
    job, _ = guess(tmp_path, {"a": {"rows.csv": NODES.drop(columns="id").assign(**column)}})
    assert "id" not in job.party("a").given()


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
