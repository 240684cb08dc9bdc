"""A run that is stopped and resumed ends as an unbroken one does."""

import os

import kit
import numpy as np
import pytest
from torch import nn

import fedweave
from fedweave import FedweaveError, InputError
from fedweave.cli.terminal import working
from fedweave.comm.link import SESSION_KEYS
from fedweave.store.folder import CHECKPOINT


class Stop(BaseException):
    pass


def small_job(**tables):
    keys = kit.job(kit.toy(60).parties(), **tables)
    keys["training"] |= {"rounds": 6, "checkpoint_every": 2}
    return keys


def stop(keys, out, stage="training", at=3, *, killed=False, **options):
    """If `killed`, the checkpoint is left as it was on the disk at that moment."""
    snapshot = []

    def progress(title, done, total):
        if title.startswith(stage) and done == at:
            snapshot.append((out / CHECKPOINT).read_bytes())
            raise Stop

    with pytest.raises(Stop):
        fedweave.run(keys, out, progress=progress, **options)
    if killed:
        (out / CHECKPOINT).write_bytes(snapshot[0])


def resume_and_compare(keys, out):
    """The stages and rounds that the resumed run went through."""
    steps = []
    resumed = fedweave.run(keys, out, resume=True, progress=lambda title, done, total: steps.append((title, done)))
    unbroken = fedweave.run(keys, out.with_name("unbroken"))
    assert (resumed.model_version, resumed.curves) == (unbroken.model_version, unbroken.curves)
    assert np.array_equal(kit.scores(out), kit.scores(out.with_name("unbroken")))
    assert not (out / CHECKPOINT).exists()
    return steps


def normalised(in_channels, out_channels):
    return nn.Sequential(nn.BatchNorm1d(in_channels), nn.Dropout(), nn.Linear(in_channels, out_channels))


@pytest.mark.parametrize(
    ("tables", "killed"),
    [
        ({}, False),
        ({}, True),
        ({"model": {"name": normalised}, "training": {"local_steps": 2}}, True),
        ({"privacy": {"cross_edges": "exact"}}, True),
        ({"model": {"name": "nodeformer"}, "training": {"batch_size": 10}, "privacy": {"attention": "global"}}, False),
    ],
)
def test_stopped_in_round_three_of_six(tmp_path, tables, killed):
    keys = small_job(**tables)
    stop(keys, tmp_path / "run", killed=killed)
    steps = resume_and_compare(keys, tmp_path / "run")
    assert min(done for title, done in steps if title == "training") == (2 if killed else 3)


def test_stopped_in_the_middle_of_a_save(tmp_path, monkeypatch):
    def fail(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError("the disk is gone")

    def progress(title, done, total):
        if (title, done) == ("training", 3):
            monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(FedweaveError, match="cannot be written"):
        fedweave.run(small_job(), tmp_path / "run", progress=progress)
    monkeypatch.undo()
    assert [path.name for path in (tmp_path / "run").iterdir()] == [CHECKPOINT]
    assert ("training", 1) not in resume_and_compare(small_job(), tmp_path / "run")


@pytest.mark.parametrize("stage", ["out-of-fold scores, 2", "refit"])
def test_stopped_in_a_later_stage_of_scores(tmp_path, stage):
    keys = small_job(privacy={"cross_edges": "scores", "folds": 2})
    stop(keys, tmp_path / "run", stage, 1, killed=True)
    titles = {title for title, _ in resume_and_compare(keys, tmp_path / "run")}
    assert "refit" in titles and not titles & {"training", "out-of-fold scores, 1 of 2"}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped") / "run"
    stop(small_job(), out)
    return out


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [("nodes", "x0", 0.5), ("nodes", "label", 9), ("nodes", "split", ""), ("edges", "dst", "elsewhere")],
)
def test_changed_data_is_refused(stopped, table, column, value):
    keys = small_job()
    keys["parties"]["b"][table].loc[0, column] = value
    with pytest.raises(InputError, match="the data of b has changed"):
        fedweave.run(keys, stopped, resume=True)


def test_changed_settings_are_refused_together(stopped):
    with pytest.raises(InputError) as caught:
        fedweave.run(small_job(), stopped, resume=True, overrides={"seed": 1, "model.hidden": 4, "training.threads": 1})
    assert [problem.split()[1] for problem in caught.value.problems] == ["seed", "model.hidden"]


def test_an_unfinished_run_is_not_replaced_unasked(stopped):
    with pytest.raises(InputError, match="add --resume"):
        fedweave.run(small_job(), stopped)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"overrides": {"training.strategy": "fedbuff"}}, "no checkpoint holds the whole state"),
        ({"overrides": {"seed": 1}}, "seed has changed"),
        ({"audit": True}, "--audit needs"),
    ],
)
def test_resuming_is_not_advised_where_it_would_be_refused(stopped, options, reason):
    with pytest.raises(InputError, match=f"{reason}.*add --overwrite") as caught:
        fedweave.run(small_job(), stopped, **options)
    assert "--resume" not in str(caught.value)


@pytest.mark.parametrize("overrides", [{}, {"training.strategy": "fedbuff"}])
def test_only_a_job_that_can_resume_leaves_a_checkpoint_and_points_to_it(tmp_path, overrides):
    def interrupt(title, done, total):
        if (title, done) == ("training", 3):
            raise KeyboardInterrupt

    with pytest.raises(FedweaveError, match="interrupted") as caught, working(resumable=True):
        fedweave.run(small_job(), tmp_path / "run", overrides=overrides, progress=interrupt)
    left = [path.name for path in tmp_path.rglob("*")]
    assert left == ([] if overrides else ["run", CHECKPOINT])
    assert ("--resume" in str(caught.value)) == bool(left)


def test_a_damaged_checkpoint_is_named(stopped, tmp_path):
    (tmp_path / CHECKPOINT).write_bytes((stopped / CHECKPOINT).read_bytes()[:-9])
    with pytest.raises(InputError, match="the checkpoint is damaged"):
        fedweave.run(small_job(), tmp_path, resume=True)


@pytest.mark.parametrize("killed", [False, True])
def test_keys_and_masks_are_fresh_and_the_ledger_carries_over(tmp_path, killed):
    messages = []

    def keep(receiver, sender, message):
        messages.append((sender, receiver, message))

    stop(small_job(), tmp_path / "run", killed=killed, observer=keep)
    stopped_at = len(messages)
    result = fedweave.run(small_job(), tmp_path / "run", resume=True, observer=keep)
    keys = [one.payload["key"] for sender, to, one in messages if (sender, to, one.tag) == ("a", "b", SESSION_KEYS)]
    words = np.concatenate([one.payload["vector"] for *_, one in messages if "vector" in one.payload])
    assert len(set(keys)) == 2 and len(np.unique(words)) == len(words)
    assert "column statistics" not in {one.tag for *_, one in messages[stopped_at:]}
    (entry,) = (one for one in result.parties["a"].disclosed if (one.kind, one.to) == ("totals", "coordinator"))
    assert "column statistics" in entry.topics
    sums = sum(
        (sender, to) == ("a", "coordinator") and bool({"vector", "share"} & one.payload.keys())
        for sender, to, one in messages
    )
    # A killed run loses the count of its last round, which came after its last save.
    assert entry.messages == sums - 2 * killed
