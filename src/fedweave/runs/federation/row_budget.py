"""How often each of a site's rows has been an input to a joint prediction on shares.

A party that predicts again and again with changed inputs could work out the bins of another's row from its results.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa

from fedweave.data import digests
from fedweave.errors import RefusalError
from fedweave.runs.federation.site import SiteHome
from fedweave.store.model import StoredModel

ROW_BUDGET_FORMAT = 1
_PATIENCE = 600
_CREATE = "CREATE TABLE IF NOT EXISTS counts (row INTEGER PRIMARY KEY, spent INTEGER NOT NULL)"
_MOST_SPENT = "SELECT coalesce(max(spent), 0) FROM json_each(?) CROSS JOIN counts ON row = value"
_SPEND = (
    "INSERT INTO counts SELECT value, 1 FROM json_each(?) WHERE 1 ON CONFLICT (row) DO UPDATE SET spent = spent + 1"
)


class RowBudget:
    """Raises `RefusalError` if one of these rows has none left under this model.

    The counts are in a database, by a hash of the id, so that a query for one id does not read those of millions.
    """

    def __init__(self, home: SiteHome, model: StoredModel, ids: pa.Array) -> None:
        self._path = home.folder / "ledgers" / f"rows-{model.version()}.sqlite"
        self._most = home.rules.predictions_per_row
        self._rows = json.dumps(np.unique(digests.of_texts(ids).astype(np.int64)).tolist())
        with self._transaction() as database:
            # A file that was cut short would otherwise read as if it had fewer ids.
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            self._require_one_more(database)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, timeout=_PATIENCE)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                [stored] = database.execute("PRAGMA user_version").fetchone()
                if stored > ROW_BUDGET_FORMAT:
                    raise RefusalError(f"its record {self._path.name} is from a later fedweave; upgrade that site")
                if not stored:
                    database.execute(_CREATE)
                    database.execute(f"PRAGMA user_version = {ROW_BUDGET_FORMAT}")
                yield database
        except sqlite3.DatabaseError as error:
            raise RefusalError(
                f"it cannot use its record {self._path.name} ({error}); its owner must restore or remove it"
            ) from None

    def _require_one_more(self, database: sqlite3.Connection) -> None:
        if database.execute(_MOST_SPENT, [self._rows]).fetchone()[0] >= self._most:
            raise RefusalError(
                f"some of its rows have been in {self._most} joint predictions with this model, which is all that "
                "predictions_per_row in its site file allows; train a new model, or ask its owner to raise that"
            )

    def spend(self) -> None:
        """Before anything is shared, since a prediction that breaks off may still have given a result."""
        with self._transaction() as database:
            self._require_one_more(database)
            database.execute(_SPEND, [self._rows])
