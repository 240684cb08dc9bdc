"""Output appears whole or not at all."""

import errno
import os
from pathlib import Path

import pytest

from fedweave.errors import FedweaveError, InputError
from fedweave.store.folder import CHECKPOINT, check_target, new_folder, write_text

FAULTS = [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), FedweaveError)]


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


@pytest.fixture
def run(tmp_path):
    write_text(tmp_path / "run" / "result.json", "old")
    return tmp_path / "run"


@pytest.mark.parametrize(("fault", "raised"), FAULTS)
def test_an_interrupted_write_leaves_the_old_file(run, monkeypatch, fault, raised):
    def fail(descriptor):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_text(run / "result.json", "new")
    assert contents(run) == {"result.json": "old"}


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


def test_a_folder_is_replaced_whole_and_only_when_asked(run):
    with pytest.raises(InputError, match="--overwrite"), new_folder(run, overwrite=False) as folder:
        (folder / "predicted.json").write_text("new")
    assert contents(run.parent) == {"run": False, "run/result.json": "old"}
    with new_folder(run, overwrite=True) as folder:
        (folder / "predicted.json").write_text("new")
    assert contents(run.parent) == {"run": False, "run/predicted.json": "new"}


def test_other_files_and_inputs_are_never_replaced(run):
    with pytest.raises(InputError, match="did not write"):
        check_target(run.parent, overwrite=True)
    with pytest.raises(InputError, match="delete the input"):
        check_target(run, overwrite=True, inputs=[run / "nodes.csv"])
    with pytest.raises(InputError, match="a file, where a folder"):
        check_target(run / "result.json" / "inner", overwrite=True)


def test_what_a_killed_first_save_left_does_not_block_the_folder(tmp_path):
    write_text(tmp_path / "run" / f".{CHECKPOINT}.partial-0", "half")
    with new_folder(tmp_path / "run", overwrite=False) as folder:
        (folder / "result.json").write_text("new")
    assert contents(tmp_path / "run") == {"result.json": "new"}
