"""What must be the same when a stopped run goes on, and what each role is given to go on with."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.data.cells import Words
from fedweave.data.derived import is_derived, is_summed
from fedweave.data.party import PartyData
from fedweave.data.rdkit_release import FEATURES, RELEASE
from fedweave.errors import InputError
from fedweave.job.files import without_shares
from fedweave.job.job import Job
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.model import StoredModel
from fedweave.store.ownership import snapshots_in
from fedweave.store.snapshots import Snapshots, discard_snapshots
from fedweave.training.resuming import Resumption

_FREE = ("training.device", "training.threads", "training.checkpoint_every", "federation.", "report.")
"""Keys that do not change what is computed."""
_EDITION = "the edition of fedweave's rules"

BEGAN_AGAIN = (
    "the stopped run had saved no round that all its roles have, so the training began again; a model that is solved "
    "in one step always does"
)


def new_attempt() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Attempt:
    """One start of a run, on one machine. Its roles keep their snapshots in `folder`."""

    folder: Path | None = None
    resumed: bool = False
    name: str = field(default_factory=new_attempt)

    @property
    def has_saved(self) -> bool:
        return bool(self.folder and snapshots_in(self.folder))

    def begin(self) -> None:
        if not self.resumed:
            self.discard()

    def of(self, owner: str, on_save: Callable[[], None] = lambda: None) -> Resumption:
        return Resumption(Snapshots(self.folder, owner), self.name, self.resumed, on_save=on_save)

    def discard(self) -> None:
        if self.folder:
            discard_snapshots(self.folder)


def settings_identity(job: Job, previous: StoredModel | None) -> dict[str, Any]:
    keys: dict[str, Any] = {"the list of parties": list(job.parties), "--from": previous and previous.version()}
    for name, value in job.settings().items():
        keys |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    if job.model.weights and not previous:  # Frozen layers are read from it again.
        keys["the file of model.weights"] = hashlib.sha256(Path(job.model.weights).read_bytes()).hexdigest()
    keys |= {_EDITION: job.edition} if job.edition > 1 else {}
    # The formats of a job differ in one default, which `data_identity` covers.
    return {name: value for name, value in keys.items() if not name.startswith(_FREE)} | {"format": 1}


def _contents(data: PartyData) -> Iterator[Any]:
    columns = data.columns
    edges = data.edges.adjacency
    cross = data.edges.cross
    yield from (data.keys.positive, data.ids, data.split, edges.indptr, edges.indices, edges.data)
    yield from (cross.own, cross.far, cross.outgoing, cross.weight, cross.far_ids, cross.far_owner)
    for name in sorted(name for name in columns.numbers if not is_derived(name)):
        yield from (name, columns.numbers[name].rows, columns.numbers[name].values)
    for column in [*(columns.categories[name] for name in sorted(columns.categories)), *data.labels]:
        yield from (column.codes, column.names) if isinstance(column, Words) else (column,)
    if data.keys.stream:  # Only these tell of its edges. The last digits of a sum vary with the order of its terms.
        exact = (name for name in sorted(columns.numbers) if is_derived(name) and not is_summed(name))
        yield from (columns.numbers[name].values for name in exact)
    if data.sides is not None:
        yield data.sides
    if data.sample_weights is not None:
        yield data.sample_weights
    listed = columns.listed
    if listed:
        yield from (listed.names, listed.matrix.indptr, listed.matrix.indices, listed.matrix.data)
    # Another release of RDKit counts only where it changes these molecules' features, which are in the content.
    facts = {name: fact for name, fact in data.facts.items() if name not in (RELEASE, FEATURES)}
    yield from _leaves([part for part in (data.parts, facts, data.content) if part])


def _leaves(value: Any) -> Iterator[Any]:
    """A field that follows from the others has `compare=False`, so that to add one changes no stored digest."""
    if is_dataclass(value):
        yield from _leaves([getattr(value, one.name) for one in fields(value) if one.compare])
    elif isinstance(value, Mapping):
        yield from _leaves([[str(key), value[key]] for key in sorted(value)])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif scipy.sparse.issparse(value):
        matrix = value.tocsr()
        yield from (matrix.indptr, matrix.indices, matrix.data)
    elif isinstance(value, np.generic):
        yield value.item()
    elif not callable(value):
        yield value


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(json.dumps(part.to_pylist() if isinstance(part, pa.Array) else part, default=repr).encode())
    return digest.hexdigest()


def data_identity(data: PartyData) -> dict[str, str]:
    """Digests of the tables as they were understood. They stay on the machine that holds them."""
    # Derived features have a digest of their own, which a checkpoint without any lacks and so does not compare.
    derived = {name: column for name, column in data.columns.numbers.items() if is_derived(name)}
    identity = {f"the data of {data.name}": _digest(_contents(data))}
    return identity | ({f"an edge column of {data.name}": _digest(_leaves(derived))} if derived else {})


def size_of(data: PartyData) -> int:
    """The bytes of the tables as they were understood."""
    return sum(part.nbytes for part in _contents(data) if isinstance(part, np.ndarray | pa.Array))


def why_not_resumed(job: Job) -> str | None:
    effect = next((one for one in job.effects if not one.resumable), None)
    return effect and f"under {effect.setting} no checkpoint holds the whole state"


def begun_identity(checkpoint: Path) -> dict[str, Any]:
    """That of the run that stopped. Empty if the file is absent or damaged, which to restore it reports."""
    try:
        return Checkpoint(checkpoint).load()
    except InputError:
        return {}


def job_as_begun(job: Job, identity: Mapping[str, Any]) -> Job:
    """`identity` is the stopped run's, if there is one. That of 0.2.0 names no edition."""
    if not identity:
        return job
    if "privacy.sealed" not in identity and identity.get("model.name") == job.model.name:
        job = without_shares(job)
    return job.in_edition(min(identity.get(_EDITION, 1), job.edition))


def split_as_begun(data: PartyData, identity: Mapping[str, Any]) -> PartyData:
    """A run of 0.2.0 moved no rows to give validation every class. `identity` is the stopped run's."""
    if data.first_split is None:
        return data
    unmoved = replace(data, split=data.first_split)
    return unmoved if data_identity(unmoved).items() <= identity.items() else data
