"""Each command locks its output from the start, and replaces only what fedweave wrote."""

import shutil
from pathlib import Path

import kit
import pytest

import fedweave
from fedweave import InputError
from fedweave.runs.federation.submit import submit
from fedweave.store.folder import locked
from fedweave.store.ownership import files_in

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
JOB = STORED / "nodes" / "job.toml"
RUN = STORED / "nodes" / "run"
WRITERS = {
    "run": lambda out, **options: fedweave.run(JOB, out, **options),
    "predict": lambda out, **options: fedweave.predict(RUN, JOB, out, **options),
    "explain": lambda out, **options: fedweave.explain(RUN, JOB, out, id="n0", **options),
    "split": lambda out, **options: fedweave.split(kit.job(kit.toy(60, 1).parties()), out, parties=2, **options),
    "sweep": lambda out, **options: fedweave.sweep(JOB, out, seeds=1, **options),
    "generate": lambda out, **options: fedweave.generate(STORED / "generation" / "run", out, count=2, **options),
    "align": lambda out, **options: fedweave.align(STORED / "vertical" / "job.toml", out, **options),
}
OTHERS = {
    "demo": lambda out: fedweave.demo(out=out),
    "init": lambda out: fedweave.init([STORED / "nodes" / "a"], out),
    "submit": lambda out: submit(JOB, "no kit", "name", out),
}


@pytest.mark.parametrize("command", [*WRITERS, *OTHERS])
def test_an_output_in_use_is_refused(command, tmp_path):
    with locked(tmp_path / "out"), pytest.raises(InputError, match="is in use by another fedweave command"):
        (WRITERS | OTHERS)[command](tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_run_holds_its_folder_from_reading_to_measuring(tmp_path):
    stages = []

    def second_run(stage, done, total):
        stages.append(stage)
        with pytest.raises(InputError, match="is in use"):
            fedweave.run(JOB, tmp_path / "out", overwrite=True)

    result = fedweave.run(JOB, tmp_path / "out", progress=second_run)
    assert {"reading", "training", "measuring"} <= set(stages)
    assert kit.result(tmp_path / "out")["model_version"] == result.model_version


def add_notes(out):
    """One in each folder, at every depth."""
    notes = {path.parent / "notes.txt" for path in files_in(out)}
    for path in notes:
        path.write_text("mine")
    return notes


@pytest.mark.parametrize("command", WRITERS)
def test_overwriting_keeps_the_users_files_and_no_others(command, tmp_path):
    WRITERS[command](tmp_path / "out")
    notes = add_notes(tmp_path / "out")
    WRITERS["generate"](tmp_path / "new")
    WRITERS["generate"](tmp_path / "out", overwrite=True)
    new = {tmp_path / "out" / path.name for path in files_in(tmp_path / "new")}
    assert set(files_in(tmp_path / "out")) == notes | new
    assert {path.read_text() for path in notes} == {"mine"}


@pytest.mark.parametrize(("folder", "option"), [("run", "overwrite"), ("stopped", "overwrite"), ("stopped", "resume")])
def test_so_does_a_private_run_in_a_folder_of_the_released_version(folder, option, tmp_path):
    out = shutil.copytree(STORED / "private-table" / folder, tmp_path / "out")
    notes = add_notes(out)
    fedweave.run(STORED / "private-table" / "job.toml", out, **{option: True})
    assert {path.read_text() for path in notes} == {"mine"}
    assert not [*out.glob("checkpoint*"), *out.glob("budget/*.json")]


def test_init_replaces_only_a_job_that_it_wrote(tmp_path):
    (tmp_path / "job.toml").write_text("mine")
    with pytest.raises(InputError, match="did not write it"):
        fedweave.init([STORED / "nodes" / "a"], tmp_path / "job.toml", overwrite=True)
    assert (tmp_path / "job.toml").read_text() == "mine"


@pytest.mark.parametrize("damage", [lambda text: text.replace("0", "1", 1), lambda text: text.replace("checksum", "x")])
def test_a_damaged_profile_is_refused_and_may_be_removed(tmp_path, damage):
    fedweave.run(JOB, tmp_path / "run")
    profile = tmp_path / "run/parties/a/model/profile.json"
    profile.write_text(damage(profile.read_text()))
    with pytest.raises(InputError, match=r"profile\.json: is damaged"):
        fedweave.predict(tmp_path / "run", JOB, tmp_path / "out")
    profile.unlink()
    assert fedweave.predict(tmp_path / "run", JOB, tmp_path / "out").parties["a"].drift == {}
