"""Which rows of an upload are real? A real row says much the same in every round, and a pseudo row does not.

The coordinator averages each row over the rounds. Simulated devices send no single messages, so for some of them the
uploads are made again: from the recorded models, with the same pseudo items and fresh noise.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from fedweave.audit.marks import auc, auc_marks, found_at
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.data.splits import TRAIN
from fedweave.features.rating import scoring
from fedweave.features.rating.clear_uploads import Rows
from fedweave.features.rating.model import Batch, Graphs
from fedweave.features.rating.roles import MODEL, terms_of
from fedweave.features.rating.uploads import ROWS
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.store.result import Finding
from fedweave.training.weights import as_tensors

_DEVICES = 100
_FEWEST = 5


class _Seen(NamedTuple):
    """One sender's uploads."""

    items: np.ndarray
    rows: np.ndarray
    """`[num_rounds, width, num_items]`."""
    real: np.ndarray


def _recorded(scene: Scene, victim: str, catalogue: np.ndarray) -> Iterator[_Seen]:
    data = scene.parties[victim]
    uploads = scene.recording.payloads(COORDINATOR, ROWS, victim)
    if uploads:
        items = uploads[0]["items"]
        rows = np.stack([one["rows"].T for one in uploads])
        yield _Seen(items, rows, np.isin(catalogue[items], data.content.items.by_row[data.rows(TRAIN)]))


def _replayed(scene: Scene, victim: str, catalogue: np.ndarray) -> Iterator[_Seen]:
    trained = scene.trained[victim]
    data = scene.parties[victim]
    history = scoring.History.of(data, data.split)
    model = trained.model
    raters = history.devices(scene.config, catalogue, history.trains).raters
    chosen = scene.sample(np.concatenate([batch.users for batch in raters]), _DEVICES)
    batches = []
    for batch in raters:
        rows = np.isin(batch.users, chosen)
        if rows.any():
            whole = batch.graphs
            parts = (
                part[torch.from_numpy(rows)] for part in (whole.items, whole.ratings, whole.present, whole.spreads)
            )
            batches.append(Batch(batch.users[rows], Graphs(*parts)))
    uploads = Rows(terms_of(scene.config, trained.layout, catalogue, data))
    uploads.count(batches)
    uploads.prepare(batches, model.weights["counts"].astype(float)[:-1])
    models = [
        scoring.shared_of(
            scene.job, {**as_tensors(model.weights), **{key: torch.tensor(order[key]) for key in scoring.TRAINED}}
        )
        for order in scene.recording.payloads(victim, MODEL)
        if order.get("train")
    ]
    for batch, slots in zip(batches, uploads.slots, strict=True):
        gradients = (one.network.gradients(one.weights, one.items, batch.graphs).rows for one in models)
        sent = torch.stack([uploads.protected(slots, rows) for rows in gradients], dim=1).numpy()
        for device, shown in enumerate(uploads.sent(slots).numpy()):
            items = slots.items[device].numpy()[shown]
            yield _Seen(items, sent[device][..., shown], np.arange(len(items)) < int(slots.real[device].sum()))


def _standing_out(rows: np.ndarray) -> np.ndarray:
    """For each item, how far its mean lies from that of all items, beside how much it varies."""
    apart = np.square(rows.mean(axis=0, dtype=float) - rows.mean(axis=(0, 2), dtype=float)[:, None])
    if len(rows) < _FEWEST:
        return (apart / (apart.mean(axis=1, keepdims=True) + 1e-30)).sum(axis=0)
    return (apart / (rows.var(axis=0, dtype=float) + 1e-30)).sum(axis=0)


def _marks(seen: list[_Seen], counts: np.ndarray) -> dict[str, Any]:
    real = np.concatenate([one.real for one in seen])
    if (~real).sum() < _FEWEST:  # The list itself is the answer.
        popular = np.argsort(-counts, kind="stable")
        luck = float(np.concatenate([np.isin(popular[: len(one.items)], one.items) for one in seen]).mean())
        return {
            "measure": "share of guessed items that were rated",
            "value": float(real.mean()),
            "baseline": luck,
            "margin": 1.96 * (luck * (1 - luck) / len(real)) ** 0.5,
            "cases": len(real),
        }
    scores = np.concatenate([_standing_out(one.rows) for one in seen])
    once = np.concatenate([_standing_out(one.rows[-1:]) for one in seen])
    popularity = np.concatenate([counts[one.items] for one in seen])
    unaided = auc(popularity[real], popularity[~real])
    return auc_marks(auc(scores[real], scores[~real]), int(real.sum()), int((~real).sum()), unaided) | {
        "measure": "AUC of real against pseudo rows",
        "more": {
            "from one upload": auc(once[real], once[~real]),
            "real rows found at 1% false alarms": found_at(scores[real], scores[~real], 0.01),
            "share of rows that are real": float(real.mean()),
        },
    }


def _attack(scene: Scene) -> Iterator[Finding]:
    if scene.job.privacy.secure_aggregation:
        raise NotApplicableError("every upload is the whole table under masks, which names no item")
    for victim in (name for name in scene.victims if scene.parties[name].rows(TRAIN).any()):
        weights = as_tensors(scene.trained[victim].model.weights)
        replays = scene.job.simulates_devices
        seen = list((_replayed if replays else _recorded)(scene, victim, scoring.as_digests(weights["items"])))
        if sum(one.real.sum() for one in seen) >= _FEWEST:
            yield Finding(
                attack="link stealing",
                source=f"{len(seen[0].rows):,} rounds of "
                + (f"{len(seen)} devices' uploads, replayed" if replays else "uploads"),
                role=COORDINATOR,
                victim=victim,
                baseline_is="the items' popularity",
                **_marks(seen, weights["counts"].numpy()[:-1]),
            )


def attacks(job: Settings) -> Attacks:
    return {"Real items among pseudo items": _attack}
