"""`run --audit`: gives the attacks the models that they compare with, and stores what was recorded."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from fedweave.audit.attacks import run_attacks
from fedweave.audit.recording import Recording
from fedweave.audit.scene import Scene
from fedweave.comm import wire
from fedweave.comm.disclosure import Kind
from fedweave.core.outcome import RunOutcome
from fedweave.core.predictor import Predictor
from fedweave.data.layout import Sizes
from fedweave.data.pooling import Holders
from fedweave.data.splits import TRAIN, VAL
from fedweave.engines.local import run_local
from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import Progress
from fedweave.runs.baselines import alone_terms, train_as_one
from fedweave.runs.federation.recording import recorder
from fedweave.runs.predict import prediction_roles
from fedweave.store.audit import Audit
from fedweave.store.model import StoredModel

_WARNING = """\
SENSITIVE. Each file here holds messages as one role received them, already decrypted. Together they show
more than any one party was allowed to see. Guard them as you would the parties' data, or delete this folder:
the report and the models do not need it.
"""


class _Scene(Scene):
    def __init__(
        self, run: RunOutcome, matches: Mapping[str, Holders], recording: Recording, progress: Progress
    ) -> None:
        super().__init__(run.parties, run.trained, matches, feature_of(run.job).roles, recording)
        self._run = run
        self._progress = lambda _, done, total: progress("training an attacker's model", done, total)
        self._alone = cache(self._train_alone)
        self._without_edges: Mapping[str, np.ndarray] = {}

    def _train_alone(self, name: str) -> tuple | None:
        if name not in self.parties or not (terms := alone_terms(self._run, name)):
            return None
        fits = self._run.baselines.get("alone", {})
        return terms, fits.get(name) or train_as_one(*terms, self.parties[name], self._progress)[0]

    def scores_alone(self, attacker: str, of: str) -> np.ndarray | None:
        found = self._alone(attacker)
        if not found:
            return None
        (job, layout, schema), fit = found
        if of == attacker:
            return fit.prediction.scores
        config = feature_of(job).config(schema, layout.sizes[attacker].train)
        stored = partial(StoredModel, own=fit.own, notes=fit.notes, own_notes=fit.own_notes)
        model = stored(attacker, [attacker], config.job.settings(), schema, fit.weights)
        party, coordinator = prediction_roles(Predictor(model, config, feature_of(job).roles), self.parties[of])
        try:
            return run_local({attacker: party, COORDINATOR: coordinator}, list(Kind)).results[attacker].scores
        except InputError:  # Such a model scores none but the rows that it was trained with.
            return None

    def scores_without_edges(self) -> Mapping[str, np.ndarray]:
        if not self._without_edges:
            run = self._run
            feature = feature_of(self._run.job)
            whole = feature.pool(run.parties, self.matches)
            training = {"device": run.job.training.device}
            parties = {whole.name: {"nodes": ""}}
            job = Job(task=run.job.task, seed=run.job.seed, parties=parties, model="mlp", training=training)
            train, val = (int(whole.rows(split).sum()) for split in (TRAIN, VAL))
            sizes = {whole.name: Sizes(nodes=len(whole.ids), train=train, val=val)}
            layout = run.ending.layout.model_copy(update={"sizes": sizes})
            fit, _ = train_as_one(job, layout, self.schema, whole, self._progress)
            self._without_edges = feature.unpool(run.parties, whole, fit.prediction.scores)
        return self._without_edges


def audit(run: RunOutcome, matches: Mapping[str, Holders], recording: Recording, progress: Progress) -> Audit:
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        return run_attacks(_Scene(run, matches, recording, progress), progress)


def write_recordings(recording: Recording, run_folder: Path) -> None:
    """In a folder that only its owner can open."""
    folder = run_folder / "sensitive-recordings"
    folder.mkdir(mode=0o700)
    (folder / "README.txt").write_text(_WARNING, encoding="utf-8")
    for role, messages in recording.received.items():
        record = recorder(folder / f"{role}.frames")
        for sender, message in messages:
            record(sender, role, wire.encode(message.kind, message.tag, message.payload))
