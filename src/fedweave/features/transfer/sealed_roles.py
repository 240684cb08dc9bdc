"""The roles of a transfer job on shares. The coordinator is the dealer."""

from collections.abc import Mapping

import numpy as np

from fedweave import mpc as shares
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.session import follow_steps
from fedweave.data.party import PartyData
from fedweave.data.splits import TEST
from fedweave.features.transfer import model as ridge
from fedweave.features.transfer.answers import answers, measured, opened_to
from fedweave.features.transfer.holder import Syllabus
from fedweave.features.transfer.roles import Party, TransferRoles, encoded, holder_and_learner
from fedweave.features.transfer.sealed import MOST_ROWS, Lessons, Teaching
from fedweave.mpc import Mpc
from fedweave.names import COORDINATOR
from fedweave.progress import Progress
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import Prediction
from fedweave.training.resuming import Resumption

SHARE = "share of the layer"
_SHARED_ROWS = "the number of shared rows"
_TERMS = "the shape of the layer, and the digits of an answer"


def rows_on_shares(count: int) -> np.ndarray:
    """Those of the shared rows that may teach. They are spread out, since ids may follow classes."""
    return np.linspace(0, count, min(count, MOST_ROWS), endpoint=False).astype(int)


def _join(link: Link) -> Mpc:
    return shares.join(link, link.parties, repeats=True)


def _play(
    lessons: Lessons, digits: int, shared: int | None, codes: np.ndarray | None = None, tested: np.ndarray | None = None
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """A party's share of the layer, and its scores. The learner's `codes` begin with those of the shared rows."""
    mpc = lessons.mpc
    layer = lessons.layer()
    (shared,) = mpc.announce(_SHARED_ROWS, None if shared is None else [shared])[lessons.holder]
    answered = answers(mpc, layer, lessons.learner, codes, digits)
    at_holder = measured(mpc, lessons.holder, answered[:, :shared], tested, digits)
    at_learner = opened_to(mpc, lessons.learner, answered, digits)
    return {SHARE: layer.parts[0].view(np.int64)}, at_holder if at_learner is None else at_learner


class _SealedParty(Party):
    needs_server = True

    def hold(self, codes: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        link = self.link
        known = self.knowledge(codes, shared)
        places = rows_on_shares(len(shared))
        teaches = places[known.teaching[places]]
        rng = self.noise_source(known.y, shared[teaches])
        syllabus = Syllabus.exact(known.y[shared[teaches]], known.beliefs[teaches], known.prior, rng)
        weights = np.where(known.teaching, self.data.row_weights()[shared], 0)[places]
        teaching = Teaching.of(syllabus, weights, known.prior, self.job.privacy.min_count, rng)
        with _join(link) as mpc:
            lessons = Lessons(mpc, link.name, link.peers[0], teaching=teaching)
            state, found = _play(
                lessons, self.job.privacy.score_digits, len(shared), tested=self.data.rows(TEST)[shared]
            )
        picked = lessons.picked
        self.config.findings["taught"] = picked is not None
        self.config.findings["gain_from_solving"] = picked.gain if picked else 0.0
        self.config.findings["components"] = lessons.widths[picked.lesson] if picked else 0
        scores = np.full((len(known.y), len(known.prior)), np.nan)
        scores[shared] = found
        self.fit["prediction"] = Prediction(scores)
        return state

    def learn(self, codes: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        link = self.link
        order = np.concatenate([shared, np.setdiff1d(np.arange(len(codes)), shared)])
        with _join(link) as mpc:
            lessons = Lessons(mpc, link.peers[0], link.name, codes=codes[shared[rows_on_shares(len(shared))]])
            state, found = _play(lessons, self.job.privacy.score_digits, len(shared), codes=codes[order])
        assert found is not None
        self.fit["prediction"] = Prediction(found[np.argsort(order)])
        return state


def _answer(
    link: Link, terms: Mapping, share: np.ndarray | None = None, codes: np.ndarray | None = None
) -> np.ndarray | None:
    with _join(link) as mpc:
        layer = mpc.held(share, tuple(terms["shape"]))
        answered = answers(mpc, layer, terms["learner"], codes, terms["digits"])
        return opened_to(mpc, terms["learner"], answered, terms["digits"])


class SealedTransferRoles(TransferRoles):
    member = _SealedParty

    def serve_layers(
        self, link: Link, job: Settings, plan: Plan, holder: str, progress: Progress, resumption: Resumption
    ) -> None:
        progress("teaching on shares", 0, 1)
        with _join(link) as mpc:
            _play(Lessons(mpc, *holder_and_learner(plan)), job.privacy.score_digits, None)
        follow_steps(link, job, holder, progress)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        """No ids are matched: the holder is told only how many rows there are."""
        stored = dict(model.own)
        learns = model.own_notes["learns"]
        terms = {
            "shape": list(stored[SHARE].shape[1:]),
            "learner": link.name if learns else link.peers[0],
            "digits": config.job.privacy.score_digits,
        }
        if link.name == link.parties[0]:
            link.send(COORDINATOR, Kind.SCHEMA, _TERMS, terms)
        codes = None
        if learns:
            codes = encoded(config.job, config.schema.features, data, ridge.part_from(ridge.Encoder, stored))[1]
        found = _answer(link, terms, stored[SHARE], codes)
        return Prediction(np.full((len(data.ids), config.task.width), np.nan) if found is None else found)

    def serve(self, link: Link, job: Settings) -> None:
        link.serve(_TERMS, lambda: _answer(link, link.recv(link.parties[0], _TERMS)))
