"""The jobs that the audit, FLARE and the record of behaviour are tried on."""

from federation.kinds import small_jobs

import fedweave
from fedweave.features import FEATURES


def test_every_feature_has_a_small_job():
    specs = {type(fedweave.load_job(job.keys()).spec) for job in small_jobs().values()}
    assert {spec.__module__.split(".")[2] for spec in specs} == set(FEATURES)
