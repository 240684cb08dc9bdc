"""The traffic that a ticket expects."""

import pytest
import views
from federation.kinds import small_jobs

import fedweave
from fedweave.errors import Problems
from fedweave.job.registry import feature_of
from fedweave.runs.federation.cost import MARGIN, estimate

pytestmark = pytest.mark.slow


def expected(job):
    return estimate(job, feature_of(job).open(next(iter(job.parties)), Problems()))


def test_every_horizontal_and_vertical_job_has_an_estimate():
    for name, small in small_jobs().items():
        job = fedweave.load_job(small.keys())
        for one in [job.naming(model) for model in job.candidates] or [job]:
            found = expected(one)
            assert found.each_round > 0 if job.setting in ("horizontal", "vertical") else found is None, name


@pytest.mark.needs("boosting")
def test_a_site_sends_about_what_its_ticket_expects():
    keys = views.credit_job(2000)[0] | {"model": {"name": "boosted-trees"}, "training": {"rounds": 5, "patience": 0}}
    sent = fedweave.run(keys).parties["a"].bytes_sent
    assert sent / MARGIN < expected(fedweave.load_job(keys)).sent(5) < sent * MARGIN
