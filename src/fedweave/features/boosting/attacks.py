"""A holder's labels from the sets of rows that it names while trees grow: rows in one node mostly share a label.

The attacker knows a few labels, and fits the others to the nodes that each row has been in.
"""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import ridge
from fedweave.audit.results import SharesRecording
from fedweave.audit.runner import Attacks, usual_attacks
from fedweave.audit.scene import Scene, common_rows, guessed_labels, providers_and_labels, training_mask
from fedweave.audit.vertical import ON_SHARES
from fedweave.features.boosting.branches import ORDERS, unpacked
from fedweave.settings.base import Settings
from fedweave.store.result import Finding

_KNOWN = 100
_MOST_NODES = 500
_MOST_ROWS = 20_000
_MOST_FEATURES = 2000


def _nodes(scene: Scene, party: str, holder: str, count: int) -> Iterator[np.ndarray]:
    """Over the common rows. A row outside a tree's sample gets each node's share of that sample."""
    for order in scene.recording.payloads(party, ORDERS, holder):
        if order["do"] == "begin":
            sample = order["sample"]
        elif order["do"] == "sum":
            for members in unpacked(order["sets"], len(sample)):
                node = np.full(count, members.mean(), np.float32)
                node[sample] = members
                yield node
        elif order["do"] == "ask":
            yield from unpacked(order["sets"], count)


def _attack(scene: Scene) -> Iterator[Finding]:
    for party, holder, y in providers_and_labels(scene):
        train = scene.rng.permutation(np.flatnonzero(training_mask(scene, holder)))[:_MOST_ROWS]
        count = min(_KNOWN, len(train) // 2)
        own = scene.features(party, common_rows(scene, holder, party)[train])[:, :_MOST_FEATURES]
        nodes = [node[train] for node, _ in zip(_nodes(scene, party, holder, len(y)), range(_MOST_NODES), strict=False)]
        if not (nodes and count):
            continue
        width = int(np.nanmax(y)) + 1
        classes = y[train[:count], None] == (np.arange(width) if width > 2 else 1)
        guesses, without = np.full((2, len(y), classes.shape[1]), np.nan)
        for scores, x in ((guesses, np.column_stack(nodes).astype(float)), (without, own)):
            scores[train[count:]] = ridge(x[:count], classes.astype(float), penalty=1)(x[count:])
        source = f"the rows at each node, and {count} known labels"
        yield from guessed_labels(scene, party, holder, source, guesses, y, without)


RECORDING = SharesRecording


def attacks(job: Settings) -> Attacks:
    if not job.spec.aligns_rows:
        return usual_attacks(job)
    return ON_SHARES if job.privacy.sealed else {"Labels from the rows at each node": _attack}
