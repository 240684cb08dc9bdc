"""The job's keys and rules, by topic. `sections` gathers the keys into the tables of a job file.

Beside its keys, a topic's module may have:

- `SETTINGS`: the settings to which its functions apply, if not just "horizontal".
- `MODEL_NAMES`: the models that it adds.
- `KEPT`: the dotted keys outside `[model]` and `[data]` that prediction takes from the trained model.
- `defaults(job)`: by dotted key, defaults that depend on other keys.
- `conflicts(job)`: why the job cannot run.
- `unsendable(job)`: why it may not be sent to other machines.
- `effects(job)`: an `Effect` for each setting that has one.
- `baseline(job)`: by dotted key, what changes when one party trains by itself, alone or on the pooled data.
"""

from collections.abc import Iterator
from typing import Any

from fedweave.features.detection import settings as detection
from fedweave.features.few_labels import settings as few_labels
from fedweave.features.forecasting import settings as forecasting
from fedweave.features.graphs import settings as graphs
from fedweave.features.links import settings as links
from fedweave.features.nodes import settings as nodes
from fedweave.features.rating import settings as rating
from fedweave.features.rows import settings as rows
from fedweave.features.transfer import settings as transfer
from fedweave.features.vertical_linear import settings
from fedweave.settings import aggregation, devices, dp, extensions, networks, rounds, sfl, vertical

_TOPICS = (
    nodes,
    networks,
    links,
    graphs,
    rows,
    detection,
    rounds,
    sfl,
    aggregation,
    dp,
    few_labels,
    vertical,
    settings,
    transfer,
    devices,
    forecasting,
    rating,
    extensions,
)


def gathered(name: str, setting: str | None = None) -> Iterator[Any]:
    """What each topic that has this name holds under it: of one setting, or of all."""
    topics = (topic for topic in _TOPICS if setting in (None, *getattr(topic, "SETTINGS", ("horizontal",))))
    return (getattr(topic, name) for topic in topics if hasattr(topic, name))
