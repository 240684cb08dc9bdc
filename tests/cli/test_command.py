"""The installed command, as a user meets it."""

import kit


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
