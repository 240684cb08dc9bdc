"""Sites refuse what a run on one machine refuses, before anything is trained."""

import pytest
from federation.memory import deploy
from privacy.test_same_meaning import job

from fedweave.errors import InputError


def test_an_epsilon_that_hides_the_positive_class_is_refused(federation):
    with pytest.raises(InputError, match=r"set data\.positive"):
        federation.train(deploy(federation, job({"unit": "record", "epsilon": 3.0})))


def test_a_key_that_nothing_reads_is_refused(federation):
    with pytest.raises(InputError, match=r"model\.temperature"):
        federation.train(deploy(federation, job({}, model={"temperature": 0.5})))
