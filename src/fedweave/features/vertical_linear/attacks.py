"""Attacks on a holder's labels, from what a party keeps of a linear model."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import scipy.special

from fedweave.audit.results import SharesRecording
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import (
    NotApplicableError,
    Scene,
    common_rows,
    guessed_labels,
    providers_and_labels,
    training_mask,
)
from fedweave.audit.vertical import ON_SHARES
from fedweave.core.vertical.members import under
from fedweave.core.vertical.parts import prefix_for
from fedweave.core.vertical.session import Holding
from fedweave.features.vertical_linear.evidence import Evidence
from fedweave.features.vertical_linear.least_squares import Fenced
from fedweave.settings.base import Settings
from fedweave.store.result import Finding


def _own_part(scene: Scene, party: str, holder: str) -> tuple[Holding, dict[str, np.ndarray]]:
    """A party's columns, and what it keeps of a holder's encrypted model."""
    model = scene.trained[party].model
    holding = Holding.of(scene.parties[party], model.schema.features, common_rows(scene, holder, party))
    return holding, under(model.own, prefix_for(holder))


def _attack_evidence(scene: Scene) -> Iterator[Finding]:
    """A holder's labels from a scorecard's weights of evidence, which tell each bin's count of bad rows.

    The attacker is taken to know the share of bad rows overall. It takes the shortest labels that give all those
    counts.
    """
    if not scene.job.model.scorecard:
        raise NotApplicableError("only a scorecard has them")
    for party, holder, y in providers_and_labels(scene):
        holding, arrays = _own_part(scene, party, holder)
        evidence = Evidence.from_arrays(arrays)
        train = training_mask(scene, holder)
        groups = evidence.groups(holding)
        told = np.flatnonzero(evidence.weights)
        share = y[train].mean()
        starts = np.arange(len(groups) + 1) * groups.shape[1]
        bins = scipy.sparse.csr_array((groups.ravel() >= 0, groups.ravel().clip(0), starts), dtype=float)[:, told]
        excess = evidence.sizes[told] * (
            scipy.special.expit(evidence.weights[told] + scipy.special.logit(share)) - share
        )
        weights = np.linalg.pinv((bins[train].T @ bins[train]).toarray(), 1e-9, hermitian=True) @ excess
        yield from guessed_labels(scene, party, holder, "its bins' weights of evidence", bins @ weights[:, None], y)


def _attack_gradient(scene: Scene) -> Iterator[Finding]:
    """A holder's labels from the first gradient of a linear model, which is Xᵀy (Tan et al., 2022).

    The best linear guess is the projection of y on the attacker's own columns. With as many columns as rows it is y
    itself.
    """
    if scene.job.model.scorecard:
        raise NotApplicableError("a scorecard's weights of evidence tell the same and more")
    for party, holder, y in providers_and_labels(scene):
        holding, arrays = _own_part(scene, party, holder)
        x = Fenced.from_arrays(arrays).matrix(holding.numbers, holding.categories)
        yield from guessed_labels(scene, party, holder, "its own gradient", x @ arrays["first step"], y)


RECORDING = SharesRecording


def attacks(job: Settings) -> Attacks:
    if job.privacy.sealed:
        return {**ON_SHARES, **({"Labels from weights of evidence": _attack_evidence} if job.model.scorecard else {})}
    return {
        "Labels from weights of evidence": _attack_evidence,
        "Labels from a party's own gradient": _attack_gradient,
    }
