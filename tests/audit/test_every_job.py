"""Every attack either marks its guesses or says why it does not apply, whatever the job."""

import kit
import pytest
from federation.kinds import small_jobs

import fedweave
from fedweave.audit import membership
from fedweave.audit.runner import FAILED


@pytest.mark.slow
@pytest.mark.parametrize("name", small_jobs())
def test_no_attack_fails_on_any_kind_of_job(name):
    audit = fedweave.run(small_jobs()[name].keys(), audit=True).details["audit"]
    assert not {title: why for title, why in audit["not_run"].items() if why.startswith(FAILED)}


def test_a_failing_attack_is_reported_and_the_run_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(membership, "attack", lambda scene: [1 / 0])
    result = fedweave.run(kit.job(kit.toy(60).parties(), training={"rounds": 2}), tmp_path, audit=True)
    assert result.details["audit"]["not_run"][membership.TITLE].startswith(f"{FAILED} (ZeroDivisionError")
    assert (tmp_path / "parties/a/predictions.csv").exists()
