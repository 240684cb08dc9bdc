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
from fedweave.data.cells import show_id
from fedweave.errors import RefusalError
from fedweave.runs.federation.site import SiteHome
from fedweave.store.model import StoredModel

ROW_BUDGET_FORMAT = 1
_PATIENCE = 600
_CREATE = "CREATE TABLE IF NOT EXISTS counts (row INTEGER PRIMARY KEY, spent INTEGER NOT NULL)"
_USED_UP = "SELECT row FROM json_each(?) CROSS JOIN counts ON row = value WHERE spent >= ?"
_MOST_NAMED = 20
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
        self._note = home.note
        self._ids = ids
        self._hashes = digests.of_texts(ids).astype(np.int64)
        self._rows = json.dumps(np.unique(self._hashes).tolist())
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
        """The ids are for the owner's eyes alone, since a refusal reaches the submitter."""
        used_up = [row for (row,) in database.execute(_USED_UP, [self._rows, self._most])]
        if used_up:
            rows = np.flatnonzero(np.isin(self._hashes, used_up))[:_MOST_NAMED]
            self._note(
                f"{len(used_up):,} ids have used up predictions_per_row, such as "
                f"{', '.join(show_id(self._ids, row) for row in rows)}. Leave them out, or raise that key."
            )
            raise RefusalError(
                f"some of its rows have been in {self._most} joint predictions with this model, which is all that "
                "predictions_per_row in its site file allows; train a new model, or ask its owner, whose log.txt "
                "names them, to leave them out or raise that"
            )

    def spend(self) -> None:
        """Before anything is shared, since a prediction that breaks off may still have given a result."""
        with self._transaction() as database:
            self._require_one_more(database)
            database.execute(_SPEND, [self._rows])
