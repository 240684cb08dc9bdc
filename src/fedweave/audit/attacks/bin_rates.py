"""A holder's labels from a scorecard's weights of evidence, which tell each bin's count of bad rows.

The attacker is taken to know the share of bad rows overall. It takes the shortest labels that give all those counts.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import scipy.special

from fedweave.audit.overlaps import guessed_labels, own_part, providers_and_labels, training_mask
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.features.vertical_linear.evidence import Evidence
from fedweave.store.audit import Finding

TITLE = "Labels from weights of evidence"
SETTING = "vertical"
MODELS = ("linear",)


def attack(scene: Scene) -> Iterator[Finding]:
    if not scene.job.model.scorecard:
        raise NotApplicableError("only a scorecard has them")
    for party, holder, y in providers_and_labels(scene):
        holding, arrays = own_part(scene, party, holder)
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
