"""A run whose parties have processes of their own writes what a run on threads does."""

import os
import sys

import dealt
import pytest
import resume_kit
import small_keys
from resume_kit import Stop, assert_alike, resumed_run, shorten_keys
from support import forms

import fedweave
from fedweave.errors import DivergenceError, Problems
from fedweave.progress import quiet
from fedweave.runs import playing
from fedweave.runs.check import examine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

QUICK = {"horizontal classification boosted-trees", "vertical regression mlp", "scaffold among two of three"}
WITH_STATE = {
    name: job
    for name, job in (resume_kit.JOBS | resume_kit.LED_BY_THE_COORDINATOR).items()
    if not any(word in name for word in ("peers", "gossip", "devices", "local parameters"))
}


@pytest.fixture
def fork(monkeypatch):
    """Once it is called, even tiny jobs get two cores. It returns a list of the groups of each run that forked."""

    def switch():
        played = []
        engine = playing.run_in_processes

        def noting(roles, groups, *rest, **options):
            played.append(groups)
            return engine(roles, groups, *rest, **options)

        monkeypatch.setattr(playing, "run_in_processes", noting)
        monkeypatch.setattr(playing, "_WORTH_PROCESSES", 0)
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
        return played

    return switch


def figures(result):
    """All but the times, and the name of a vertical model, which each run draws."""
    return result.model_dump(exclude={"seconds", "model_version"})


def every_form():
    for (form, model), job in forms.accepted().items():
        name = " ".join(filter(None, [*form, model])).replace("`", "")
        if not job.simulates_devices:
            yield pytest.param(form, model, id=name, marks=[pytest.mark.slow] * (name not in QUICK))


def with_state():
    for name, job in WITH_STATE.items():
        marks = [pytest.mark.needs(job.feature), *[pytest.mark.slow] * (name not in QUICK)]
        yield pytest.param(job.keys, id=name, marks=marks)


@pytest.mark.parametrize(("form", "model"), list(every_form()))
def test_every_form_ends_as_on_threads(form, model, tmp_path, monkeypatch, fork):
    small_keys.use(monkeypatch)
    keys = forms.job(form, model)
    expected = fedweave.run(keys, tmp_path / "threads")
    played = fork()
    result = fedweave.run(keys, tmp_path / "processes")
    assert played
    assert_alike(tmp_path / "processes", tmp_path / "threads")
    assert figures(result) == figures(expected)


@pytest.mark.parametrize("keys", list(with_state()))
def test_stopped_and_resumed_in_processes(keys, tmp_path, monkeypatch, fork):
    def stop(title, done, total):
        if (done, total) == (5, resume_kit.ROUNDS):
            raise Stop

    shorten_keys(keys(), monkeypatch)
    unbroken = fedweave.run(keys(), tmp_path / "unbroken")
    played = fork()
    with pytest.raises(Stop):
        fedweave.run(keys(), tmp_path / "run", progress=stop)
    result, rounds = resumed_run(keys(), tmp_path / "run")
    assert len(played) == 2
    assert rounds[0] >= 2
    assert (result.curves, result.warnings) == (unbroken.curves, unbroken.warnings)
    assert_alike(tmp_path / "run", tmp_path / "unbroken")


def table_job(**tables):
    return dealt.job(dealt.table(150), **({"model": {"name": "mlp"}, "training": {"rounds": 3}} | tables))


def test_a_model_is_trained_further_as_on_threads(tmp_path, fork):
    keys = table_job(training={"rounds": 3, "fine_tune": 1}, report={"alert_budget": 0.1})
    fedweave.run(keys, tmp_path / "first")
    expected = fedweave.run(keys, tmp_path / "threads", start_from=tmp_path / "first", compare=True)
    played = fork()
    result = fedweave.run(keys, tmp_path / "processes", start_from=tmp_path / "first", compare=True)
    assert played
    assert_alike(tmp_path / "processes", tmp_path / "threads")
    assert figures(result) == figures(expected)


def test_a_run_that_diverges_says_so_and_leaves_nothing(tmp_path, fork):
    played = fork()
    with pytest.raises(DivergenceError, match="training diverged in round"):
        fedweave.run(table_job(training={"strategy": "fedavg", "learning_rate": 1e9}), tmp_path / "run")
    assert played
    assert not (tmp_path / "run").exists()


def groups(keys):
    examined = examine(fedweave.load_job(keys), Problems(), quiet)
    return [list(group.parties) for group in playing.groups_for(examined.job, examined.parties.values())]


def test_a_small_job_stays_on_threads():
    assert groups(table_job(training={"threads": 2})) == []


@pytest.mark.parametrize(
    "tables",
    [
        {"training": {"threads": 1}},
        {"training": {"deadline": 5.0}, "privacy": {"min_parties": 2}},
        {"simulation": {"latency": 0.1}},
        {"privacy": {"epsilon": 8.0}},
        {"topology": "peers"},
        {"model": {"name": resume_kit.with_local_bias}},
    ],
    ids=["one thread", "a deadline", "a simulation", "noise", "peers", "a function"],
)
def test_what_needs_one_process_stays_in_it(tables, fork):
    fork()
    assert groups(table_job())
    assert groups(table_job(**tables)) == []


def test_a_machine_with_an_accelerator_does_not_fork(fork, monkeypatch):
    fork()
    keys = table_job(training={"device": "cpu"})
    assert groups(keys)
    monkeypatch.setattr("torch.accelerator.is_available", lambda: True)
    assert groups(keys) == []


def test_fewer_threads_than_cores_limit_the_processes(fork, monkeypatch):
    fork()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    limited = groups(table_job(training={"threads": 2}))
    assert len(limited) == 2
    assert sorted(name for group in limited for name in group) == sorted(table_job()["parties"])
