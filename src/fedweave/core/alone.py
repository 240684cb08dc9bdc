"""What a party would use alone: the job's model or a standard one, whichever is better on its validation rows."""

import numpy as np

from fedweave.core.evaluation import TestRows
from fedweave.core.outcome import AloneChoice, RunOutcome
from fedweave.core.standard_inputs import StandardInputs
from fedweave.core.standard_models import limited_to, standard_models
from fedweave.data.splits import TRAIN, VAL
from fedweave.store.result import JOB_MODEL


def choose_alone(run: RunOutcome, name: str, inputs: StandardInputs) -> AloneChoice:
    """The job's model is kept where the validation rows do not define the metric.

    Otherwise it must lead by a standard error, since those rows have already chosen its round, and so flatter it.
    """
    data = run.parties[name]
    task = run.trained[name].config.task
    own = run.scores["alone"][name]
    scored = ~np.isnan(own).any(axis=1)
    y = run.trained[name].model.schema.labels.targets(data)
    train, val = (np.flatnonzero(data.rows(split) & scored) for split in (TRAIN, VAL))
    threads = run.job.training.threads or 1
    validation = {JOB_MODEL: task.metrics(own[val], y[val])[task.metric]}

    def merit(model: str) -> float:
        figure = validation[model]
        return -np.inf if figure is None else task.sign * figure

    with limited_to(threads):
        best = None
        for model in standard_models(task, inputs, train, y[train], run.job.seed, threads):
            validation[model.name] = task.metrics(model.scores(val), y[val])[task.metric]
            best = model if best is None or merit(model.name) > merit(best.name) else best
            if validation[model.name] is None:
                break
        assert best is not None
        standard = np.full(own.shape, np.nan)
        standard[scored] = best.scores(np.flatnonzero(scored))
    luck = 0.0
    if merit(JOB_MODEL) >= merit(best.name) > -np.inf:
        draws = TestRows(y[val], {"federated": own[val], "alone": standard[val]}).resampled(task, run.job.seed).draws
        luck = float(np.nanstd(draws))
    chosen = best.name if merit(best.name) > merit(JOB_MODEL) - luck else JOB_MODEL
    return AloneChoice(chosen, best.name, validation, {"job": own, "standard": standard})
