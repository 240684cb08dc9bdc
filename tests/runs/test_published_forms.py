"""Files in the forms of the field's well-known data sets and libraries: `init` writes their job, and it reads them."""

import gzip
import json

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave import InputError
from fedweave.errors import Problems
from fedweave.progress import quiet
from fedweave.runs.check import read_parties

COUNT = 60
RNG = np.random.default_rng(0)
PAIRS = np.unique(np.sort(RNG.integers(COUNT, size=(150, 2))), axis=0)
PAIRS = PAIRS[PAIRS[:, 0] != PAIRS[:, 1]].tolist()
CODES = RNG.choice(np.arange(10**6, 2 * 10**6), COUNT, replace=False).tolist()
X = RNG.normal(size=(COUNT, 3)).round(3)
Y = (X[:, 0] > 0).astype(int)
SPLIT = np.array(["train", "train", "val", "test"])[np.arange(COUNT) % 4]
FAST = {"model.name": "sage", "training.rounds": 2}


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def guess(root, files, **overrides):
    """The job that `init` writes, its notes, and the first party's data."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    folders = sorted({root / name.partition("/")[0] for name in files})
    notes = fedweave.init(folders, root / "job.toml", overrides=overrides)
    job = fedweave.load_job(root / "job.toml")
    problems = Problems()
    parties, _ = read_parties(job, problems, quiet)
    problems.raise_errors()
    return job, "\n".join(notes), next(iter(parties.values()))


def features(data):
    return np.column_stack([one.dense(COUNT) for name, one in data.columns.numbers.items() if "derived" not in name])


@pytest.mark.parametrize(("name", "delimiter"), [("u.data", "\t"), ("ratings.dat", "::")])
def test_ratings_without_a_header(tmp_path, name, delimiter):
    rows = [[user, item, 1 + (user + item) % 5, 880_000_000 + row] for row, (user, item) in enumerate(PAIRS)]
    job, notes, data = guess(tmp_path, {f"a/{name}": lines(rows, delimiter), "a/README": "Films"})
    assert job.task == "rating" and "does not read README" in notes
    assert data.content.values.tolist() == [row[2] for row in rows]


@pytest.mark.parametrize(
    ("text", "count", "directed"),
    [
        ("# Directed graph: votes, 2008\n# FromNodeId\tToNodeId\n" + lines(PAIRS, "\t"), len(PAIRS), True),
        ("% sym unweighted\n" + lines(PAIRS, " "), len(PAIRS), False),
        (
            lines([*pair, -3, 1.3e9 + row] for row, pair in enumerate([*PAIRS, *(one[::-1] for one in PAIRS[:60])])),
            len(PAIRS) + 60,
            True,
        ),
    ],
    ids=["snap", "konect", "trust"],
)
def test_lists_of_edges(tmp_path, text, count, directed):
    job, notes, _ = guess(tmp_path, {"a/network.txt.gz": text})
    assert (job.task, job.data.directed, "Nothing shows" in notes) == ("link-prediction", directed, False)
    assert fedweave.check(job).counts["a"].edges == count


def test_a_table_whose_test_file_has_a_title_and_spells_its_classes_otherwise(tmp_path):
    rows = [[20 + 7 * row % 30, ("Private", "?", "State")[row % 3], ("<=50K", ">50K")[Y[row]]] for row in range(COUNT)]
    files = {
        "a/pay.data": lines(rows[:40], ", "),
        "a/pay.test": "|1x3 Held out\n" + lines(rows[40:], ", ").replace("K", "K."),
    }
    found = fedweave.check(guess(tmp_path, files)[0])
    assert (found.counts["a"].nodes, found.counts["a"].test) == (COUNT, 20)
    assert (found.layout.classes, found.layout.categories) == ([["<=50K", ">50K"]], {"column_2": ["Private", "State"]})


def test_features_without_a_header_beside_classes_that_are_mostly_unknown(tmp_path):
    files = {
        "a/txs_features.csv": lines([code, *row] for code, row in zip(CODES, X, strict=True)),
        "a/txs_classes.csv": lines(
            [["txId", "class"], *([code, (1, 2, "unknown")[row % 3]] for row, code in enumerate(CODES))]
        ),
        "a/txs_edgelist.csv": lines([["txId1", "txId2"], *([CODES[one], CODES[other]] for one, other in PAIRS)]),
    }
    job, notes, data = guess(tmp_path, files)
    assert job.data.unlabelled == ["unknown"] and "Nothing shows whether edges have a direction" in notes
    assert (data.labels[0].counts().tolist(), data.edges.count) == ([20, 20], len(PAIRS))
    np.testing.assert_array_equal(features(data), X)


def test_the_id_that_the_edges_use_and_features_as_json(tmp_path):
    files = {
        "a/en_target.csv": lines([["id", "label", "new_id"], *zip(CODES, Y, range(COUNT), strict=True)]),
        "a/en_edges.csv": lines([["from", "to"], *PAIRS]),
        "a/en_features.json": json.dumps({row: list(range(1 + row % 3)) for row in range(COUNT)}),
    }
    job, _, data = guess(tmp_path, files)
    assert (job.data.id, job.data.ignore, data.edges.count) == (["new_id"], ["id"], len(PAIRS))
    assert data.columns.listed.matrix.sum() == 2 * COUNT


NODES = pd.DataFrame({"id": range(COUNT), "label": Y})
MASKS = {f"{name}_mask": name == SPLIT for name in ("train", "val", "test")}
VECTORS = [", ".join(map(str, row)) for row in X]
LIBRARIES = {
    "dgl": {
        "a/nodes.csv": NODES.rename(columns={"id": "node_id"}).assign(**MASKS, feat=VECTORS).to_csv(index=False),
        "a/edges.csv": lines([["src_id", "dst_id"], *PAIRS]),
    },
    "pandas": {
        "a/nodes.csv": NODES[["label"]].assign(split=SPLIT, x=list(map(str, X))).to_csv(),
        "a/edges.csv": lines([["source", "target"], *PAIRS]),
    },
    "ogb": {
        "a/raw/node-feat.csv.gz": lines(X),
        "a/raw/node-label.csv.gz": lines(Y[:, None]),
        "a/raw/edge.csv.gz": lines(PAIRS),
        **{
            f"a/split/time/{name}.csv.gz": lines(np.argwhere(name.removesuffix("id") == SPLIT))
            for name in ("train", "valid", "test")
        },
    },
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("plain") / "run"
    nodes = NODES.assign(split=SPLIT, x0=X[:, 0], x1=X[:, 1], x2=X[:, 2])
    party = {"nodes": nodes, "edges": pd.DataFrame(PAIRS, columns=["src", "dst"])}
    fedweave.run({"task": "node-classification", "parties": {"a": party}}, out, overrides=FAST)
    return kit.scores(out)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_graph_librarys_files_train_predict_and_split_as_plain_ones(tmp_path, plain, library):
    job, _, _ = guess(tmp_path, LIBRARIES[library])
    fedweave.run(job, tmp_path / "run", overrides=FAST)
    fedweave.predict(tmp_path / "run", job, tmp_path / "scores")
    for folder in ("run", "scores"):
        np.testing.assert_allclose(kit.scores(tmp_path / folder), plain, atol=1e-6)
    parts = fedweave.check(fedweave.split(job, tmp_path / "parts", parties=2).job).counts.values()
    assert [sum(getattr(one, name) for one in parts) for name in ("train", "val", "test")] == [30, 15, 15]


def test_masks_that_overlap_and_labels_that_do_not_line_up_are_refused(tmp_path):
    nodes = NODES.assign(**MASKS | {"test_mask": True})
    with pytest.raises(InputError, match="row 1: 'train and test'"):
        fedweave.check({"task": "node-classification", "parties": {"a": {"nodes": nodes}}})
    with pytest.raises(InputError, match="has no ids, and 59 rows for the 60"):
        guess(tmp_path, LIBRARIES["ogb"] | {"a/raw/node-label.csv.gz": lines(Y[1:, None])})


def test_payments_between_accounts_at_banks_keep_their_ids(tmp_path):
    header = ["txn_id", "From Bank", "Account", "To Bank", "Account", "Amount", "Is Laundering"]
    rows = [
        [f"T{row}", one % 2, one // 2, other % 2, other // 2, row / 4, row % 2]
        for row, (one, other) in enumerate(PAIRS)
    ]
    job, notes, _ = guess(tmp_path, {"a/trans.csv": lines([header, *rows]), "a/patterns.txt": "a,b\nc,d\n1,2,3,4\n"})
    assert (job.data.source, job.data.target) == (["From Bank", "Account"], ["To Bank", "Account.1"])
    assert "does not read patterns.txt" in notes
    by_id = fedweave.load_job(job, {"data.edge_id": None, "data.id": "txn_id"})
    for name, keys in (("edge_id", job), ("id", by_id)):
        result = fedweave.run(keys, tmp_path / name, overrides=FAST)
        assert result.parties["a"].counts.nodes == len(np.unique(PAIRS))
        assert pd.read_csv(tmp_path / name / "parties/a/predictions.csv").txn_id.tolist() == [row[0] for row in rows]
    assert len(fedweave.check(fedweave.split(job, tmp_path / "parts", parties=2).job).counts) == 2


def test_free_text_is_no_relation(tmp_path):
    job, _, _ = guess(
        tmp_path,
        {"a/edges.csv": lines([["src", "dst", "relation"], *([*one, f"met {row}"] for row, one in enumerate(PAIRS))])},
    )
    assert job.data.edge_type is None
    found = fedweave.check(fedweave.load_job(job, {"data.edge_type": "relation", "model.name": "rgcn"}))
    assert "too few edges each" in "".join(found.warnings)


def test_a_list_of_reported_accounts(tmp_path):
    files = {
        "a/nodes.csv": lines([["id", "x"], *zip(range(COUNT), X[:, 0], strict=True)]),
        "a/edges.csv": lines([["src", "dst"], *PAIRS]),
        "a/filings.csv": lines([["id", "filed_on"], *([row, "2024-05-28"] for row in range(0, COUNT, 5))]),
    }
    label = guess(tmp_path, files)[2].labels[0]
    assert label.names.take(label.codes).to_pylist() == [str(int(row % 5 == 0)) for row in range(COUNT)]


def test_parties_that_number_their_own_columns_of_the_same_rows_are_vertical(tmp_path):
    guest = lines([["id", "y", "x0", "x1"], *zip(range(COUNT), Y, X[:, 0], X[:, 1], strict=True)])
    host = lines([["id", "x0", "x1"], *zip(range(COUNT), X[:, 2], X[:, 2] ** 2, strict=True)])
    job, _, _ = guess(tmp_path, {"guest/rows.csv": guest, "host/rows.csv": host})
    assert job.setting == "vertical"
    (tmp_path / "host/rows.csv").write_text("Host,of,2024\n" + host.replace(",", ";").replace(".", ","))
    keys = {"parties.host.header_row": 2, "parties.host.decimal": ",", "parties.host.dates": "day-first"}
    data = read_parties(fedweave.load_job(job, keys), Problems(), quiet)[0]["host"]
    np.testing.assert_array_equal(data.columns.numbers["x0"].dense(COUNT), X[:, 2])


def test_devices_read_a_sheet_and_a_notation(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for sheet in (1, 2):
            ratings = pd.DataFrame(PAIRS, columns=["user", "item"]).assign(rating=sheet)
            ratings.to_excel(book, sheet_name=f"year {sheet}", index=False, startrow=2)
    keys = {"task": "rating", "devices": {"ratings": tmp_path / "a.xlsx", "sheet": "year 2", "header_row": 3}}
    assert set(read_parties(fedweave.load_job(keys), Problems(), quiet)[0]["devices"].content.values) == {2}
    months = pd.date_range("2015-01-01", periods=COUNT, freq="MS")
    (tmp_path / "a.csv").write_text("step;a\n" + lines(([f"{one:%d/%m/%Y}", "1,500"] for one in months), ";"))
    keys = {"task": "forecasting", "devices": {"series": tmp_path / "a.csv", "decimal": ",", "dates": "day-first"}}
    series = read_parties(fedweave.load_job(keys), Problems(), quiet)[0]["devices"].content
    assert (series.span.clock.unit, series.readings.max()) == ("month", 1.5)


def test_times_in_other_units_get_their_keys(tmp_path):
    moments = 1_600_000_000 + 9_000 * np.arange(COUNT)
    files = {
        f"{party}/rows.csv": lines([["joined", "x", "label"], *zip(moments[::-1] * size, X[:, 1], Y, strict=True)])
        for party, size in (("a", 1), ("b", 1000))
    }
    job, _, data = guess(tmp_path, files)
    assert [job.party(name).times for name in "ab"] == [{"joined": "seconds"}, {"joined": "milliseconds"}]
    np.testing.assert_allclose(data.columns.numbers["joined"].values, moments[::-1] / 86_400)
