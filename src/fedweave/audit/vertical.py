"""Attacks on a vertical job on shares. As in `results`, each attacker knows the truth for half of the rows."""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import class_marks, cosines, recovered
from fedweave.audit.results import SharesRecording, as_margins, guesses_by_halves, varied, with_telling
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import Scene, common_rows, plan_in, providers_and_labels, training_mask
from fedweave.core.vertical.members import under
from fedweave.core.vertical.parts import prefix_for
from fedweave.core.vertical.sealed.own import Own
from fedweave.core.vertical.sealed.sources import own_codes
from fedweave.store.result import Finding
from fedweave.trees.bins import Bins

WITH_RESULTS = "from its own columns and its results"
_MOST_ROWS = 6000
_FEWEST_ROWS = 20
_MOST_SPLITS = 100


def _own_columns(scene: Scene, party: str, rows: np.ndarray) -> np.ndarray:
    has_columns = party in plan_in(scene).providers
    return varied(scene.features(party, rows)) if has_columns else np.zeros((len(rows), 0))


def _shares(scene: Scene, party: str, count: int, chosen: np.ndarray) -> np.ndarray:
    recording = scene.recording
    assert isinstance(recording, SharesRecording)
    arrays = (one[:, chosen] for one in recording.by_node.get(party, ()) if one.shape[1] == count)
    return np.vstack([np.zeros((0, len(chosen))), *arrays]).T


def _sides(scene: Scene, party: str, holder: str, rows: np.ndarray) -> np.ndarray:
    """Of these rows, under the splits that were opened to the party, the earliest first."""
    model = scene.trained[party].model
    kept = under(model.own, prefix_for(holder))
    if "choices" not in kept:
        return np.zeros((len(rows), 0))
    codes = own_codes(
        Own(len(rows), [(scene.parties[party], model.schema.features, rows)]).values(), Bins.from_arrays(kept)
    )
    choices = [
        (column, cut) for column, cut in dict.fromkeys(map(tuple, kept["choices"].T)) if cut and column < len(codes)
    ]
    return np.array([codes[column] < cut for column, cut in choices[:_MOST_SPLITS]], float).reshape(-1, len(rows)).T


def _attack_labels(scene: Scene) -> Iterator[Finding]:
    for party, holder, y in providers_and_labels(scene):
        chosen = scene.sample(np.flatnonzero(training_mask(scene, holder) & ~np.isnan(y)), _MOST_ROWS)
        if len(chosen) < _FEWEST_ROWS or len(set(y[chosen])) < 2:
            continue
        rows = common_rows(scene, holder, party)[chosen]
        own = _own_columns(scene, party, rows)
        everything = with_telling(
            np.hstack([own, _sides(scene, party, holder, rows)]), _shares(scene, party, len(y), chosen)
        )
        truth = (y[chosen, None] == np.arange(np.nanmax(y) + 1)).astype(float)
        half = scene.rng.permutation(len(chosen)) % 2 == 0
        unaided, aided = (guesses_by_halves(scene, x, truth, half) for x in (own, everything))
        yield Finding(
            attack="label inference",
            source="its own splits and its shares",
            role=party,
            victim=holder,
            baseline_is="its own columns",
            **class_marks(aided, y[chosen], unaided),
        )


def _attack_columns(scene: Scene) -> Iterator[Finding]:
    plan = plan_in(scene)
    for holder, victim in ((one, party) for one in plan.holders for party in plan.members(one)[1:]):
        common = common_rows(scene, holder, holder)
        chosen = scene.sample(np.arange(len(common)), _MOST_ROWS)
        truth = varied(scene.features(victim, common_rows(scene, holder, victim)[chosen]))
        if len(chosen) < _FEWEST_ROWS or not truth.any():
            continue
        own = _own_columns(scene, holder, common[chosen])
        has_classes = scene.trained[holder].config.task.has_classes
        with_results = np.hstack([own, as_margins(scene.scores(holder)[common[chosen]], has_classes=has_classes)])
        half = scene.rng.permutation(len(chosen)) % 2 == 0
        unaided, by_results, by_all = (
            cosines(guesses_by_halves(scene, x, truth, half), truth, np.zeros(truth.shape[1]))
            for x in (own, with_results, with_telling(with_results, _shares(scene, holder, len(common), chosen)))
        )
        yield Finding(
            attack="feature recovery",
            source="its results and its shares",
            role=holder,
            victim=victim,
            baseline_is="its own columns",
            **recovered(by_all, unaided),
            more={WITH_RESULTS: float(by_results.mean())},
        )


ON_SHARES: Attacks = {
    "Labels from a party's splits and shares": _attack_labels,
    "Columns from the holder's results and shares": _attack_columns,
}
