"""How often each of a site's rows has been an input to a joint prediction on shares.

A party that predicts again and again with changed inputs could work out the bins of another's row from its results.
"""

import base64
import json

import numpy as np
import pyarrow as pa
from filelock import FileLock

from fedweave.data import digests
from fedweave.errors import RefusalError
from fedweave.runs.federation.site import SiteHome
from fedweave.store.checksum import verify, with_checksum
from fedweave.store.folder import write_text
from fedweave.store.model import StoredModel

ROW_BUDGET_FORMAT = 1
_ARRAYS = {"rows": "<u8", "counts": "<u4"}


class RowBudget:
    """Raises `RefusalError` if one of these rows has none left under this model."""

    def __init__(self, home: SiteHome, model: StoredModel, ids: pa.Array) -> None:
        self._path = home.folder / "ledgers" / f"rows-{model.version()}.json"
        self._most = home.rules.predictions_per_row
        self._rows = np.unique(digests.of_texts(ids))
        self._with_one_more()

    def _load(self) -> list[np.ndarray]:
        if not self._path.exists():
            return [np.zeros(0, kind) for kind in _ARRAYS.values()]
        try:
            keys = json.loads(self._path.read_bytes())
            verify(keys)
        except ValueError:
            raise RefusalError(
                f"its record {self._path.name} is damaged; its owner must restore or remove it"
            ) from None
        if keys["format"] > ROW_BUDGET_FORMAT:
            raise RefusalError(f"its record {self._path.name} is from a later fedweave; upgrade that site")
        return [np.frombuffer(base64.b64decode(keys[name]), kind) for name, kind in _ARRAYS.items()]

    def _with_one_more(self) -> dict[str, np.ndarray]:
        earlier, spent = self._load()
        rows = np.union1d(earlier, self._rows)
        counts = np.zeros(len(rows), _ARRAYS["counts"])
        counts[np.searchsorted(rows, earlier)] = spent
        used = np.searchsorted(rows, self._rows)
        if np.any(counts[used] >= self._most):
            raise RefusalError(
                f"some of its rows have been in {self._most} joint predictions with this model, which is all that "
                "predictions_per_row in its site file allows; train a new model, or ask its owner to raise that"
            )
        counts[used] += 1
        return {"rows": rows.astype(_ARRAYS["rows"]), "counts": counts}

    def spend(self) -> None:
        """Before anything is shared, since a prediction that breaks off may still have given a result."""
        with FileLock(self._path.with_suffix(".lock")):
            keys = {name: base64.b64encode(one.tobytes()).decode() for name, one in self._with_one_more().items()}
            write_text(self._path, json.dumps(with_checksum({"format": ROW_BUDGET_FORMAT, **keys})))
