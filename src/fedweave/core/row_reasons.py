"""The reasons for the score of a table's row or of a whole graph, under a model that one party holds whole."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fedweave.comm.link import Link
from fedweave.core.attribution.base import Attributing, Attribution, on_scale
from fedweave.core.attribution.words import Wording
from fedweave.core.play import Predictor
from fedweave.core.reasons import Explainer, Reasons, Subject
from fedweave.core.roles import Roles
from fedweave.core.row_inputs import RowRoles
from fedweave.core.tree_roles import TreeRoles
from fedweave.core.whole_models import attribution_of
from fedweave.errors import InputError
from fedweave.store.explanation import FeatureReason, Sum


def _effects(found: Attribution, score: float, margin: float) -> np.ndarray:
    """Parts that do not add up are what the margin loses without each column. These are what the score loses."""
    (parts,) = found.parts
    return score - expit(margin - parts) if found.base is None and found.scale == "log-odds" else parts


def _scores(link: Link, subject: Subject) -> np.ndarray:
    """`[1, width]`. The holder of a scorecard has its own points, and needs no alignment to add them up."""
    model, config, roles, data, _, row = subject
    found = roles.attribution(link, config, data, model, np.array([row]), 1) if isinstance(roles, Attributing) else None
    if found and found.base is not None:
        return expit((found.base + found.parts.sum()) * np.array([[-1, 1]]))
    return roles.score(link, config, data, model).scores[[row]]


class RowExplainer(Explainer):
    def for_roles(self, roles: Roles) -> Explainer | None:
        return self if isinstance(roles, TreeRoles | RowRoles | Attributing) else None

    def question(self, task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
        if node is None or row is not None or pair:
            raise InputError(f"{task} predicts for rows with an id; name one with --id, and give no --row or --pair")
        return {"id": str(node)}

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        model, config, roles, data, unbounded, row = subject
        scores = _scores(link, subject)
        if np.isnan(scores).any():
            raise InputError(f"{data.source}: that row has no score, and so no reasons; `fedweave check` says why")
        chosen = int(scores.argmax()) if column is None else column
        found = attribution_of(link, Predictor(model, config, roles), data, np.array([row]), chosen)
        if found is None or not (found.names or found.base is not None):
            raise InputError("explain has no reasons for this model, which shows no column's part in a score")
        margin = on_scale(config, scores, chosen)
        found = replace(found, rest=None) if found.scale == "logit" else found.with_rest(margin)
        wording = Wording(unbounded, found.values, config.model.fingerprint or 0)
        features = []
        for name, effect in zip(found.names, _effects(found, scores[0, chosen], margin[0]).tolist(), strict=True):
            said = wording.of(name, row)
            features.append(
                FeatureReason(
                    feature=said.title, of="row", value=said.value, date=said.date, text=str(said), effect=effect
                )
            )
        whole = None
        if found.base is not None:
            whole = Sum(scale=found.scale, base=found.base, unlisted=0, total=found.base + found.parts.sum())
        return Reasons(scores[0], chosen, features, [], 0, whole, found.only)
