"""Output appears whole or not at all, one command writes it at a time, and a user's files in it are never lost."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fedweave.errors import FedweaveError, InputError
from fedweave.store.folder import CHECKPOINT, check_target, locked, new_folder, renew, write_text
from fedweave.store.ownership import MANIFEST, files_in, our_files

FAULTS = [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), FedweaveError)]
STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
RELEASED = sorted([*STORED.glob("*/run"), *STORED.glob("*/stopped")])
MINE = {"notes.txt": "mine", "parties/a/notes.txt": "mine too", "plots/deep/auc.svg": "plot"}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files_in(folder) if path.name != MANIFEST}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(out, files, overwrite=True):
    with locked(out):
        check_target(out, overwrite=overwrite)
        with new_folder(out, overwrite=overwrite) as folder:
            fill(folder, files)


@pytest.fixture
def run(tmp_path):
    write(tmp_path / "run", {"result.json": "old", "parties/a/predictions.csv": "old"})
    return tmp_path / "run"


@pytest.mark.parametrize(("fault", "raised"), FAULTS)
def test_an_interrupted_write_leaves_the_old_file(run, monkeypatch, fault, raised):
    def fail(descriptor):
        raise fault

    before = contents(run)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_text(run / "result.json", "new")
    assert contents(run) == before


@pytest.mark.parametrize(("fault", "raised"), FAULTS)
@pytest.mark.parametrize("renames", [None, 0, 1])
def test_an_interrupted_folder_leaves_the_old_one(run, monkeypatch, fault, raised, renames):
    before, rename, done = contents(run.parent), Path.rename, []

    def flaky(path, target):
        done.append(path)
        if len(done) - 1 == renames:
            raise fault
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(raised), new_folder(run, overwrite=True) as folder:
        (folder / "result.json").write_text("new")
        if renames is None:
            raise fault
    assert contents(run.parent) == before


def test_a_kill_at_any_step_is_cleared_away_and_loses_no_file_of_the_user(run, tmp_path_factory, monkeypatch):
    fill(run, MINE)
    old = contents(run)
    kills = []
    disks = tmp_path_factory.mktemp("killed")

    def after_a_copy(step):
        def copying(path, *arguments, **options):
            kills.append(shutil.copytree(run.parent, disks / str(len(kills))))
            return step(path, *arguments, **options)

        return copying

    with monkeypatch.context() as patch:
        for name in ("rename", "unlink", "rmdir"):
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        write(run, {"result.json": "new", "parties/a/links.csv": "new"})
    new = contents(run)
    assert new == MINE | {"result.json": "new", "parties/a/links.csv": "new"}
    found = []
    for disk in kills:
        with locked(disk / "run"):
            found.append(contents(disk / "run"))
        assert names(disk) == ["run"]
    assert len(found) > 10
    assert found == [old] * 3 + [new] * (len(found) - 3)


def test_a_folder_is_replaced_whole_and_only_when_asked(run):
    with pytest.raises(InputError, match="--overwrite"):
        write(run, {"predicted.json": "new"}, overwrite=False)
    assert contents(run.parent) == {"run/result.json": "old", "run/parties/a/predictions.csv": "old"}
    write(run, {"predicted.json": "new"})
    assert names(run) == [MANIFEST, "predicted.json"]
    assert names(run.parent) == ["run"]


def test_links_empty_folders_and_the_folders_mode_are_kept(run, tmp_path, caplog):
    fill(tmp_path, {"elsewhere/data.csv": "mine"})
    (run / "link").symlink_to(tmp_path / "elsewhere")
    (run / "empty").mkdir()
    run.chmod(0o700)
    write(run, {"result.json": "new"})
    assert (run / "link" / "data.csv").read_text() == "mine"
    assert (run / "empty").is_dir()
    assert run.stat().st_mode & 0o777 == 0o700
    assert "to delete: link" in caplog.text


@pytest.mark.parametrize("name", ["parties/a/predictions.csv", "report.html", CHECKPOINT])
def test_an_edited_file_or_one_in_the_way_is_refused_by_name(run, name):
    fill(run, {name: "mine"})
    with pytest.raises(InputError, match=f"did not write {name}"):
        check_target(run, overwrite=True)


@pytest.mark.parametrize("name", ["alone/predictions.csv", "alone"])
def test_a_clash_that_shows_at_the_end_loses_neither_side(run, name):
    fill(run, {name: "mine"})
    before = contents(run)
    with pytest.raises(InputError, match="holds the new output instead"):
        write(run, {"alone/predictions.csv": "new"})
    assert contents(run) == before
    assert [contents(path) for path in run.parent.glob("run-new-*")] == [{"alone/predictions.csv": "new"}]


@pytest.mark.parametrize("name", ["result.json", CHECKPOINT, "budget/0.json"])
def test_a_folder_is_not_ours_by_the_name_of_a_file(tmp_path, name):
    fill(tmp_path, {name: '{"format": 1}'})
    with pytest.raises(InputError, match=rf"did not write \({name}\)"):
        check_target(tmp_path, overwrite=True)


def test_inputs_and_files_are_never_replaced(run):
    with pytest.raises(InputError, match="holds the input"):
        check_target(run, overwrite=True, inputs=[run / "nodes.csv"])
    with pytest.raises(InputError, match="a file, where a folder"):
        check_target(run / "result.json" / "inner", overwrite=True)


@pytest.mark.parametrize("stored", RELEASED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_in_a_folder_of_the_released_version_just_its_own_files_are_ours(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    written = set(files_in(run))
    fill(run, MINE | dict.fromkeys(["parties/a/model/best.safetensors", "parties/a/predictions.xlsx"], "mine"))
    fill(run, dict.fromkeys(["pooled/parties/a/predictions.csv", "data/job.toml", "budget/2026.json"], "mine"))
    assert our_files(run) == written


def test_renewed_files_stay_ours_until_they_are_edited(run):
    renew(run, {"result.json": "second"})
    renew(run, {"result.json": "third"})
    assert run / "result.json" in our_files(run)
    fill(run, {"result.json": "mine"})
    with pytest.raises(InputError, match=r"did not write result\.json"):
        renew(run, {"result.json": "fourth"})


def test_what_a_killed_first_save_left_does_not_block_the_folder(tmp_path):
    fill(tmp_path / "run", {f".{CHECKPOINT}.partial-new": "half"})
    write(tmp_path / "run", {"result.json": "new"}, overwrite=False)
    assert contents(tmp_path / "run") == {"result.json": "new"}


def test_what_the_released_version_left_may_be_a_users_folder_and_so_is_only_named(run, caplog):
    fill(run.parent, {".run.partial-0a1b2c3d/notes.txt": "mine"})
    write(run, {"result.json": "new"})
    assert ".run.partial-0a1b2c3d: a killed command left this" in caplog.text
    assert (run.parent / ".run.partial-0a1b2c3d" / "notes.txt").exists()


def test_the_lock_dies_with_its_process(tmp_path):
    holding = (
        "import pathlib, sys; from fedweave.store.folder import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    command = [sys.executable, "-c", holding, tmp_path / "run"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="is in use"):
            write(tmp_path / "run", {"result.json": "new"})
        holder.kill()
    write(tmp_path / "run", {"result.json": "new"})
    assert names(tmp_path) == ["run"]


def test_long_names_that_start_alike_have_locks_of_their_own(tmp_path):
    with locked(tmp_path / ("é" * 120 + "a")):
        write(tmp_path / ("é" * 120 + "b"), {"result.json": "new"})
    assert names(tmp_path) == ["é" * 120 + "b"]
