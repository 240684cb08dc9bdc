"""What a feature declares about the jobs that it runs. Reading a job needs only this, and so loads no torch."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from fedweave.settings.keys import Keys
from fedweave.settings.models import OTHER, Network
from fedweave.settings.section import Effect, Section

J = TypeVar("J")

CLASS_METRICS = ("accuracy", "macro_f1", "auc", "average_precision", "ks")
NUMBER_METRICS = ("rmse", "mae")


class Files(NamedTuple):
    """Each party must name one of the tables in `one_of`, and none but those and the `optional` ones."""

    one_of: tuple[str, ...]
    optional: tuple[str, ...] = ()


class Spec(Generic[J]):
    """A feature's `settings.py` lists its subclasses in `SPECS`. Each is built from one job.

    A job goes to the first one with its setting, task and model. If it names no model, or a user's own, it goes to
    the first with its setting and task, unless a later one is `preferred`.
    """

    title: ClassVar[str]
    """What leads to this feature, as a user writes it, such as `task = "detection"`."""
    setting: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]]
    rows: ClassVar[str] = "rows"
    """What a party's main table lists, for messages."""
    regression: ClassVar[tuple[str, ...]] = ()
    """Those of the tasks that predict numbers."""
    extensible: ClassVar[tuple[str, ...]] = ()
    """Those of the tasks whose files a task from another package can read."""
    models: ClassVar[tuple[str, ...]]
    mode: ClassVar[str | None] = None
    """The `privacy.cross_edges` for which it has models of its own. It then takes just the jobs with that mode."""
    can_seal: ClassVar[bool] = False
    """It reads `privacy.sealed`, and runs without shares where there is no independent coordinator."""
    takes_own_model: ClassVar[bool] = False
    preferred: ClassVar[bool] = False
    """A job that names no model comes here, where its keys allow that and `Feature.suits` its data."""
    metrics: ClassVar[tuple[str, ...] | None] = None
    """Those that `training.metric` may name, if not the usual ones for classes or for numbers."""
    tables: ClassVar[Mapping[str, type[Section]]] = {}
    """The keys that no other feature reads, by table: "data", "files", "model", "training" or "privacy"."""
    kept: ClassVar[tuple[str, ...]] = ()
    """Those of its keys outside `[model]` and `[data]` that prediction takes from the trained model."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The keys of `[model]` that a job may set anew for prediction."""
    paths: ClassVar[tuple[str, ...]] = ()
    """The keys of `[model]` that name a file."""
    written: ClassVar[Keys] = frozenset()
    """The keys of `[data]` that name columns of the files that it writes, whatever it reads."""

    shares_model: ClassVar[bool] = False
    """The parties agree on one schema, and each ends with the whole model. Only such a run keeps a privacy account."""
    continues_from_private: ClassVar[bool] = True
    """A run can go on from a model that was trained under differential privacy."""
    generates: ClassVar[bool] = False
    """`fedweave generate` draws new graphs from its models."""
    aligns_rows: ClassVar[bool] = False
    """The parties hold other columns of the same rows, and sum nothing over parties."""
    announces_split: ClassVar[bool] = False
    """A label holder tells the others which rows train, and counts its true labels for itself."""

    def __init__(self, job: J) -> None:
        self.job = job

    def feature(self) -> str:
        """The `Feature` that runs the job, as `module:Class` in this feature's package."""
        raise NotImplementedError

    def files(self) -> Files:
        raise NotImplementedError

    def keys(self) -> Keys:
        """The shared keys that this job reads, beyond those of every job. A job that sets any other is refused."""
        raise NotImplementedError

    def unread(self) -> Mapping[str, str]:
        """Those of the feature's own keys that this job does not read, each with what would read it."""
        return {}

    def default_model(self) -> str:
        return self.models[0]

    def passed_over(self) -> str | None:
        """If it is `preferred`: why this job does not get it unless it asks."""
        return None

    def baseline_cross_edges(self) -> str:
        """The mode of a baseline. It has no other party, but takes the steps that a mode adds to training."""
        return "drop"

    def defaults(self) -> dict[str, Any]:
        """By dotted key, the defaults that depend on other keys. The model's name is set by then."""
        return {}

    def conflicts(self) -> Iterator[str]:
        """Why the job cannot run."""
        yield from ()

    def unsendable(self) -> Iterator[str]:
        """Why the job may not be sent to other machines."""
        yield from ()

    def effects(self) -> Iterator[Effect]:
        yield from ()

    def baseline(self) -> dict[str, Any]:
        """By dotted key, what changes when one party trains by itself, alone or on the pooled data."""
        return {}

    def own_code_obstacle(self, key: str) -> str | None:
        """What stands in the way of `extensions.task` or `extensions.protocol`, by that key, if anything."""
        return f'setting = "{self.setting}", which has its own losses and protocols'

    def lone_rows(self) -> list[str]:
        """The totals that the job opens though they can stand for a single row."""
        return []

    def trust(self) -> list[str]:
        """For `check` and an owner's approval: sentences on what the job's protection rests on, beyond the usual."""
        return []

    def bounds_obstacle(self) -> str | None:
        """Why the job cannot train on labels that are bounds, if it cannot."""
        return f'under setting = "{self.setting}" every label counts as exact'

    def describe(self, party: str) -> str | None:
        """For an owner who is asked to approve the job: what it learns, if not a label from the other columns."""
        return None

    @property
    def network(self) -> Network:
        return OTHER

    @property
    def opens_sums(self) -> bool:
        """Whether training opens sums over the parties, from which one of two could take its own part."""
        return True

    @property
    def hides_split(self) -> bool:
        """Whether others know a party's ids, and must not be able to work out which of them train."""
        return False

    @property
    def simulates_devices(self) -> bool:
        """Whether the job names one file under `[devices]`, in place of parties."""
        return False

    @property
    def labels_rows(self) -> bool:
        """Whether the model predicts the label columns of rows, and so can have alerts, intervals and a model card."""
        return "report.alert_budget" in self.keys()

    @property
    def own_labels(self) -> bool:
        """Whether each party of a horizontal job has labels of its own, which no other party knows of."""
        return False

    @property
    def networks_differ(self) -> bool:
        """Then some weights may move with one party's data alone, and a sum of updates shows that part as it is."""
        return False

    @property
    def noisy_hops(self) -> int:
        """Under differential privacy: the sums over neighbours that are drawn once, in place of message passing."""
        return 0

    @property
    def releases_disjoint_rows(self) -> bool:
        """Under differential privacy: whether no two releases are about the same row, so that they do not add up."""
        return False

    @property
    def leaves_unlabelled_open(self) -> bool:
        """Under differential privacy: whether rows without a label train with no noise."""
        return False
