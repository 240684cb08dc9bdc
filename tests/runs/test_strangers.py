"""What `check` tells a newcomer, and what no name or accident may do."""

import errno
import pathlib

import kit
import numpy as np
import openpyxl
import pandas as pd
import pytest

import fedweave
from fedweave import FedweaveError, InputError


def table(count=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    split = np.resize(["train", "train", "val", "test"], count)
    return pd.DataFrame(
        {"x": x, "y2": rng.normal(size=count), "label": (x + rng.normal(size=count) > 0) * 1, "split": split}
    )


def job(*tables, task="classification", **keys):
    return kit.job({name: {"table": one} for name, one in zip("abcd", tables, strict=False)}, task, **keys)


def warnings(*tables, **keys):
    return "\n".join(fedweave.check(job(*tables, **keys)).warnings)


def test_sound_tables_get_no_warning():
    assert warnings(*(table(seed=seed) for seed in range(3))) == ""


def test_check_shows_how_each_column_was_understood(tmp_path):
    rows = table().assign(price=["€1.000,50", "€2,25", ""] * 20, city=["Oslo", "Rome"] * 30, note="-")
    rows[["x", "y2"]] = rows[["x", "y2"]].round().astype(int)
    path = kit.write_job(tmp_path, job(rows, data={"ignore": ["note"]}))
    lines = [" ".join(line.split()) for line in kit.command("check", path).stdout.splitlines()]
    expected = ["price numbers all 2.25 to 1000.5; 20 empty", "city categories all 'Oslo', 'Rome'", "note ignored all"]
    assert {*expected, "label label, as classes all '0', '1'", "split split all"} <= set(lines)
    assert any(line.endswith("table.csv: decimal commas") for line in lines)


def test_a_column_that_gives_the_label_away_is_named():
    rows = table()
    assert "follows from the column 'refund'" in warnings(rows.assign(refund=rows.label * 50 + rows.x))
    logged = warnings(rows.assign(log=np.exp(rows.y2)), task="regression", data={"label": "y2"})
    assert "follows from the column 'log'" in logged and "'x'" not in logged


def test_a_stray_word_among_numbered_classes_is_named():
    (rows := table().astype({"label": str})).loc[0, "label"] = "tbd"
    assert "'tbd' is read as a class" in warnings(rows)


def test_test_rows_that_train_elsewhere_are_counted():
    first, second = table(), table(seed=1)
    second.loc[[3, 7], ["x", "y2"]] = first.loc[[0, 1], ["x", "y2"]].to_numpy()
    assert "2 of 15 test rows, such as '3', have the content of a row that trains" in warnings(first, second)


def test_parties_too_small_for_a_sum_are_named():
    assert "c: under 10 training rows" in warnings(table(), table(seed=1), table(8, 2))
    assert "once b takes its own part away, 98%" in warnings(table(2000), table(200, 1), table(40, 2))


@pytest.mark.parametrize(("name", "column"), [("bitcoin-otc", "rating"), ("bace", "pIC50")])
def test_the_known_giveaways_of_public_data(real_data, tmp_path, name, column):
    fedweave.init([real_data / name], tmp_path / "job.toml")
    assert not [one for one in fedweave.check(tmp_path / "job.toml").warnings if "follows from" in one]
    found = fedweave.check(fedweave.load_job(tmp_path / "job.toml", {"data.ignore": []})).warnings
    assert any(f"follows from the column {column!r}" in one for one in found)


def test_markup_stays_text_in_the_report_and_a_formula_in_the_workbook(tmp_path):
    ids = ['=HYPERLINK("x")', "007", "-1+1", "@a", "<img src=x>", "a\nb", *map(str, range(100, 154))]
    rows = table().assign(id=ids, label=["<script>a", "=1+1"] * 30)
    keys = kit.job({"<b>a&": {"table": rows}}, "classification")
    fedweave.run(keys, tmp_path / "run", excel=True, compare=True)
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;a&amp;" in page and not any(tag in page for tag in ("<script", "<img", "<b>a"))
    fedweave.predict(tmp_path / "run", keys, tmp_path / "scores", excel=True)
    for folder in ("run", "scores"):
        exact = pd.read_csv(tmp_path / folder / "parties/<b>a&/predictions.csv", dtype={"id": str})
        header, *cells = openpyxl.load_workbook(tmp_path / folder / "parties/<b>a&/predictions.xlsx").active.rows
        assert [row[0].value for row in cells] == exact.id.tolist() == ids
        assert {cell.data_type for row in cells for cell in row[:3]} | {cell.data_type for cell in header} == {"s"}
        assert [row[3].value for row in cells] == pytest.approx(exact.iloc[:, 3].tolist())


@pytest.mark.parametrize("name", ["..", "../x", "/tmp/x", "a\\..\\b", "a\0", ".hidden"])
def test_no_name_leads_out_of_a_folder(tmp_path, name):
    with pytest.raises(InputError, match="rename the party"):
        fedweave.run(kit.job({name: {"table": table()}}, "classification"), tmp_path / "run")
    division = fedweave.split(job(table().assign(bank=[name, "b"] * 30)), tmp_path / "deep/parts", by="column:bank")
    assert list(division.nodes) == ["party1", "party2"] and [one.name for one in tmp_path.iterdir()] == ["deep"]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interruption_at_the_end_loses_no_round_and_no_earlier_run(tmp_path, monkeypatch, fault):
    def fail(*arguments, **options):
        raise fault

    keys, rounds = job(table(), table(seed=1)), []
    earlier = fedweave.run(keys, tmp_path / "old", overrides={"seed": 1})
    with monkeypatch.context() as patch:
        patch.setattr(pathlib.Path, "write_text", fail)
        for out in ("new", "old"):
            with pytest.raises((FedweaveError, KeyboardInterrupt), match=r"No space left|^$"):
                fedweave.run(keys, tmp_path / out, overwrite=True)
    assert sorted(one.name for one in tmp_path.iterdir()) == ["new", "old"]
    assert kit.result(tmp_path / "old")["model_version"] == earlier.model_version
    resumed = fedweave.run(keys, tmp_path / "new", resume=True, progress=lambda stage, *_: rounds.append(stage))
    assert "training" not in rounds and resumed.model_version == fedweave.run(keys).model_version
