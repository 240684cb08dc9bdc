"""The validation metric of a local run's final scores, by which a sweep compares models.

What training opens would not do: on shares it is only a loss, and elsewhere a metric over merged bins.
"""

from dataclasses import replace

import numpy as np

from fedweave.core.outcome import RunOutcome
from fedweave.data.splits import NONE, TEST, VAL
from fedweave.job.registry import feature_of

VALIDATION = "validation_metric"


def validated(run: RunOutcome) -> dict[str, float]:
    """For the result's details. Like the test figures, it takes a machine that holds every party's rows."""
    job = run.job
    if not job.spec.labels_rows or job.spec.own_labels or job.privacy.epsilon is not None:
        return {}
    parties = {
        name: replace(
            data, split=np.select([data.rows(VAL), data.rows(TEST)], [TEST, NONE], data.split).astype(np.int8)
        )
        for name, data in run.parties.items()
    }
    measured = feature_of(job).measure(replace(run, parties=parties, scores={}, curves={}))
    metric = measured.overall.test["federated"][run.ending.config.task.metric]
    return {} if metric is None else {VALIDATION: metric}
