"""Vertical jobs whose model is a split network or VFGNN."""

from typing import Any

from fedweave.core.roles import Roles
from fedweave.core.vertical.feature import Vertical
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.schema import Schema
from fedweave.errors import Problems
from fedweave.features.split_network.roles import SplitRoles
from fedweave.features.split_network.settings import has_noise
from fedweave.features.split_network.steps import returns_gradients
from fedweave.privacy.accounting import require_accountant
from fedweave.tasks import Task


class SplitNetwork(Vertical):
    @property
    def unit(self) -> str:  # type: ignore[override]
        return "nodes" if self.job.task.startswith("node") else "rows"

    @property
    def roles(self) -> Roles:
        return SplitRoles()

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        if has_noise(self.job):
            with problems.gathering():
                require_accountant()
        return super().read(files, problems, known, labelled=labelled)

    def label_leak(self) -> str | None:
        privacy = self.job.privacy
        if not returns_gradients(self.job) or (has_noise(self.job) and privacy.noise_on != "embeddings"):
            return None
        receivers = "the coordinator" if privacy.release_once else "the coordinator and the other parties"
        return f"the gradients that a label holder returns show its labels to {receivers}"

    def column_leak(self) -> str | None:
        if has_noise(self.job) and self.job.privacy.noise_on != "gradients":
            return None
        return (
            "the coordinator and the label holder can read the other parties' embeddings, and rebuild much of their "
            "columns for every common row, above all if they know a few rows; privacy.total_epsilon bounds that"
        )

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        job = self.job
        on_graphs = self.job.model.name == "vfgnn"
        # Words on a graph of like neighbours mostly come with few labels, and tell each party much the same.
        words = bool(schema.facts.get("words"))
        # Layers that learn from randomised labels would narrow away what the holder's own head could still use.
        once = job.privacy.release_once
        unspoilt = job.privacy.unit == "label"
        return {
            "model.combine": "mean" if words and not once else "concat",
            "model.middle_layers": 0 if words or once or unspoilt else 1,
            "model.agreement": float(words and not has_noise(job)),
            "model.dropout": 0.5 if words else None,
            "model.embedding": 2 if once else job.model.hidden if on_graphs or unspoilt else 16,
            "training.batch_size": None if on_graphs else 256,
            "training.learning_rate": (0.01 if on_graphs else 0.003) if job.training.optimizer == "adam" else 0.1,
            "training.weight_decay": 5e-4 if schema.facts.get("sparse") else 0.0,
            "training.metric": None,  # Each holder's task has its own.
        }
