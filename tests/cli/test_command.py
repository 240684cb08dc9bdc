"""The installed command, as a user meets it."""

import kit
import pandas as pd
import pytest

import fedweave
import fedweave.cli


def test_from_folders_to_predictions_without_overwriting_anything(tmp_path):
    kit.write_job(tmp_path, kit.job(kit.toy(parties=2).parties())).unlink()
    assert kit.command("init", "a", "b", cwd=tmp_path).returncode == 0
    first = kit.command("run", "job.toml", "--out", "run", "--set", "training.rounds=3", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert len(kit.predictions(tmp_path / "run")) == 180

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    for arguments in (["init", "a", "b"], ["run", "job.toml", "--out", "run"]):
        again = kit.command(*arguments, cwd=tmp_path)
        assert again.returncode == 2
        assert "already exists" in again.stderr
        assert "--overwrite" in again.stderr
    assert files() == before


def test_bad_input_exits_with_2_and_lists_every_problem(tmp_path):
    parties = kit.toy().parties()
    parties["a"]["nodes"].loc[[3, 4], "id"] = "[bold]twin"
    parties["b"]["nodes"] = parties["b"]["nodes"].drop(columns="x2")
    parties["c"]["edges"] = "c/lost.csv"
    done = kit.command("run", kit.write_job(tmp_path, kit.job(parties)), "--out", tmp_path / "run")
    assert done.returncode == 2
    for problem in ("row 6: the id '[bold]twin' repeats row 5", "b has no column 'x2'", "lost.csv: no such file"):
        assert problem in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("group", [[], ["federation"], ["federation", "kit"]])
def test_help_cuts_no_description_short(group, capsys):
    fedweave.cli.app([*group, "--help"], standalone_mode=False)
    listed = capsys.readouterr().out.partition("Commands:")[2]
    assert listed.rstrip().endswith(".")
    assert "..." not in listed


def test_check_shows_dates_as_dates(tmp_path):
    opened = ["31.01.2024", "", "24.12.1965", "15.03.2024"]
    table = pd.DataFrame({"opened": opened, "seen": "2024-05-02 18:30", "age": [19, 20, 30, 74], "label": [0, 1] * 2})
    job = {"task": "classification", "parties": {"a": {"table": table.assign(split="train")}}}
    found = {one.column: (one.part, one.values) for one in fedweave.check(job).readings}
    assert found["opened"] == ("dates", "1965-12-24 to 2024-03-15; 1 empty")
    assert found["seen"] == ("dates", "2024-05-02 to 2024-05-02")
    assert found["age"] == ("numbers", "19 to 74")
