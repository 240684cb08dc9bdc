"""Jobs whose parties keep state of their own end, after a kill and a resume, as unbroken ones do."""

import pytest
from resume_kit import JOBS, assert_alike, killed_run, moments, resumed_run, shorten_keys

import fedweave
from fedweave.runs.resume import BEGAN_AGAIN

QUICK = {"local parameters with their own optimiser", "sealed trees", "split network"}
UNPACED = {"forecasting among peers", "forecasting on devices as peers"}
"""No role of these reports the rounds in step with the parties."""


def cases(names, quick=()):
    for name in names:
        job = JOBS[name]
        marks = [pytest.mark.needs(job.feature), *[pytest.mark.slow] * (name not in quick)]
        yield pytest.param(job.keys, id=name, marks=marks)


@pytest.mark.parametrize("keys", list(cases([name for name in JOBS if name not in UNPACED], QUICK)))
def test_killed_in_round_five_of_seven(tmp_path, monkeypatch, keys):
    shorten_keys(keys(), monkeypatch)
    unbroken = fedweave.run(keys(), tmp_path / "unbroken")
    killed_run(keys(), tmp_path / "run", 5)
    result, rounds = resumed_run(keys(), tmp_path / "run")
    assert rounds[0] == 4
    assert (result.curves, result.warnings) == (unbroken.curves, unbroken.warnings)
    assert_alike(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize("keys", list(cases(JOBS)))
def test_killed_while_any_file_is_written(tmp_path, monkeypatch, keys):
    shorten_keys(keys(), monkeypatch)
    copies = moments(keys(), tmp_path / "unbroken", monkeypatch)
    assert len(copies) > 6
    for copy in copies[:: len(copies) // 6]:
        result = fedweave.run(keys(), copy, resume=True)
        assert_alike(copy, tmp_path / "unbroken")
    assert BEGAN_AGAIN not in result.warnings
