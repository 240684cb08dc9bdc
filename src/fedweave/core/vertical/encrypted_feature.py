"""What vertical jobs under Paillier share."""

from dataclasses import replace

import numpy as np

from fedweave.core.evaluation import Measured
from fedweave.core.outcome import RunOutcome
from fedweave.core.vertical.feature import Vertical
from fedweave.data.splits import TRAIN
from fedweave.tasks.credit import risk_table


class EncryptedTables(Vertical):
    def measure(self, run: RunOutcome) -> Measured:
        """Adds what a risk team expects, for the first holder."""
        measured = super().measure(run)
        for name, rows in list(self.test_rows(run)[0].items())[:1]:
            task = run.trained[name].config.task
            y = rows.y[:, 0]
            if "auc" in task.metric_names and task.label_count == 1 and {0, 1} <= set(y):
                trained = run.scores["federated"][name][run.parties[name].rows(TRAIN), 1]
                table = risk_table(rows.scores["federated"][y < 2, 1], y[y < 2], trained[~np.isnan(trained)])
                return replace(measured, details=measured.details | {"risk": table})
        return measured
