"""The count of joint predictions that each of a site's rows has been in."""

import random
from collections import Counter
from types import SimpleNamespace

import pyarrow as pa
import pytest

from fedweave.errors import RefusalError
from fedweave.runs.federation.row_budget import RowBudget


def budget(folder, ids, version="first", note=print):
    home = SimpleNamespace(folder=folder, note=note, rules=SimpleNamespace(predictions_per_row=3))
    return RowBudget(home, SimpleNamespace(version=lambda: version), pa.array(ids, pa.large_string()))


def test_it_counts_as_a_counter_does_and_a_refusal_spends_nothing(tmp_path):
    rng, spent, refusals = random.Random(0), Counter(), 0
    for _ in range(40):
        ids = [f"id {number}" for number in rng.choices(range(30), k=3)]
        if any(spent[one] == 3 for one in ids):
            refusals += 1
            with pytest.raises(RefusalError, match="have been in 3 joint predictions"):
                budget(tmp_path, ids)
        else:
            budget(tmp_path, ids).spend()
            spent.update(set(ids))
    assert 5 < refusals < 35
    budget(tmp_path, list(spent), "second").spend()


def test_two_jobs_cannot_both_spend_the_last(tmp_path):
    *allowed, late = [budget(tmp_path, ["7"]) for _ in range(4)]
    for one in allowed:
        one.spend()
    with pytest.raises(RefusalError, match="predictions_per_row"):
        late.spend()
    notes = []
    with pytest.raises(RefusalError) as raised:
        budget(tmp_path, ["8", "7"], note=notes.append)
    assert ("such as '7'. " in notes[0], "7" in str(raised.value)) == (True, False)


def test_a_damaged_record_allows_nothing(tmp_path):
    budget(tmp_path, ["7"]).spend()
    [path] = tmp_path.glob("ledgers/*")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(RefusalError, match="its owner must restore or remove it"):
        budget(tmp_path, ["7"])
