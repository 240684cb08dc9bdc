"""`run --audit`: gives the attacks the models that they compare with, and stores what was recorded."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from fedweave.audit.runner import own_attacks, run_attacks, usual_attacks
from fedweave.audit.scene import Recording, Scene
from fedweave.comm import wire
from fedweave.comm.disclosure import Kind
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Predictor
from fedweave.data.layout import Layout, Sizes
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.engines.local import run_local
from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of, part_of
from fedweave.names import COORDINATOR
from fedweave.progress import Progress
from fedweave.runs.baselines import alone_terms, train_as_one
from fedweave.runs.federation.recording import recorder
from fedweave.runs.predict import prediction_roles, without_others
from fedweave.settings.base import Settings
from fedweave.settings.moments import has_moments
from fedweave.store.model import StoredModel
from fedweave.store.result import Audit
from fedweave.training.fit import PartyFit

_WARNING = """\
SENSITIVE. Each file here holds messages as one role received them, already decrypted. Together they show
more than any one party was allowed to see. Guard them as you would the parties' data, or delete this folder:
the report and the models do not need it.
"""


class _Scene(Scene):
    def __init__(
        self, run: RunOutcome, matches: Mapping[str, Holders], recording: Recording, progress: Progress
    ) -> None:
        super().__init__(run.as_trained(), run.trained, matches, feature_of(run.job).roles, recording)
        self._run = run
        self._progress = lambda _, done, total: progress("training an attacker's model", done, total)
        self._alone = cache(self._train_alone)
        self._pooled = cache(self._train_pooled)

    def _train_alone(self, name: str) -> tuple[Settings, Layout, Schema, PartyFit] | None:
        terms = alone_terms(self._run, name) if name in self.parties else None
        if not terms:
            return None
        fits = self._run.baselines.get("alone", {})
        return *terms, fits.get(name) or train_as_one(*terms, self.parties[name], self._progress)[0]

    def scores_alone(self, attacker: str, of: str) -> np.ndarray | None:
        found = self._alone(attacker)
        if not found:
            return None
        job, layout, schema, fit = found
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

    def local_scores(self, party: str) -> np.ndarray:
        trained = self.trained[party]
        predictor = Predictor(without_others(trained.model), trained.config, self.roles)
        role, coordinator = prediction_roles(predictor, self.parties[party])
        return run_local({party: role, COORDINATOR: coordinator}, [Kind.SEALED]).results[party].scores

    def _train_pooled(self, model: str) -> Mapping[str, np.ndarray]:
        run = self._run
        feature = feature_of(run.job)
        whole = feature.pool(self.parties, self.matches)
        training = {"device": run.job.training.device}
        parties = {whole.name: {run.job.spec.files().one_of[0]: ""}}
        job = Job(task=run.job.task, seed=run.job.seed, parties=parties, model=model, training=training)
        sizes = Sizes(nodes=len(whole.ids), train=int(whole.rows(TRAIN).sum()), val=int(whole.rows(VAL).sum()))
        layout = run.ending.layout.model_copy(update={"sizes": {whole.name: sizes}})
        fit, _ = train_as_one(job, layout, self.schema, whole, self._progress)
        return feature.unpool(run.parties, whole, fit.prediction.scores)

    def pooled_scores(self, model: str) -> Mapping[str, np.ndarray]:
        return self._pooled(model)


def new_recording(job: Settings) -> Recording:
    return getattr(part_of(job.spec, "attacks"), "RECORDING", Recording)(len(job.parties) + 1)


def audit(run: RunOutcome, matches: Mapping[str, Holders], recording: Recording, progress: Progress) -> Audit:
    part = part_of(run.job.spec, "attacks")
    built_in = part.attacks(run.job) if part else usual_attacks(run.job)
    unfit = {}
    if has_moments(run.job) and (run.job.spec.aligns_rows or run.job.spec.mode):
        unfit = dict.fromkeys(built_in, "it cannot tell which id and moment a message is of; audit without data.as_of")
        built_in = {}
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        found = run_attacks({**built_in, **own_attacks(run.job)}, _Scene(run, matches, recording, progress), progress)
    choice = run.job.choice
    tried = choice.validation.keys() - {choice.model} if choice else ()
    spared = {
        f"Attacks on the trial of {model}": "only the kept model is attacked; name the other to audit it"
        for model in tried
    }
    return found.model_copy(update={"not_run": found.not_run | unfit | spared})


def write_recordings(recording: Recording, run_folder: Path) -> None:
    """In a folder that only its owner can open."""
    folder = run_folder / "sensitive-recordings"
    folder.mkdir(mode=0o700)
    (folder / "README.txt").write_text(_WARNING, encoding="utf-8")
    for role, messages in recording.received.items():
        record = recorder(folder / f"{role}.frames")
        for sender, message in messages:
            record(sender, role, wire.encode(message.kind, message.tag, message.payload))
