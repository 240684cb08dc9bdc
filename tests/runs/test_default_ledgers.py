"""With an independent coordinator, a job that leaves the model and privacy alone keeps single rows to their owner."""

import pytest
from support.forms import FORMS

import fedweave

MILD = {"sealed", "schema", "totals", "overlap", "results"}
OF_THE_TASK = ("clusters", "max_nodes", "image_size", "channels", "history", "horizon", "period")
"""Keys of `[model]` that describe the task or keep it small, and choose no model."""

CASES = [form for form in FORMS if form[0] != "transfer"]
"""A transfer job has two parties."""
OF_TWO = [form for form in FORMS if form[0] in ("vertical", "transfer") or form[2] == "table"]


def unnamed(form):
    keys = {table: value for table, value in FORMS[form]().items() if table != "privacy"}
    model = {key: value for key, value in keys.get("model", {}).items() if key in OF_THE_TASK}
    return keys | {"model": model, "training": {"rounds": 2}}


def _for_two(keys):
    return keys | {"parties": dict(list(keys["parties"].items())[:2])}


@pytest.mark.parametrize("form", CASES, ids=" ".join)
def test_a_default_job_discloses_only_the_mild_kinds(form, tmp_path):
    keys = unnamed(form)
    assert len(keys.get("parties", "abc")) == 3
    assert_mild(keys, tmp_path)


@pytest.mark.parametrize("form", OF_TWO, ids=" ".join)
def test_so_does_one_of_tables_or_a_vertical_one_between_two_parties(form, tmp_path):
    assert_mild(_for_two(unnamed(form)), tmp_path)


def assert_mild(keys, tmp_path):
    result = fedweave.run(keys, tmp_path / "run")
    entered = {one.kind for role in (*result.parties.values(), result.coordinator) for one in role.disclosed}
    assert "totals" in entered
    assert entered <= set(fedweave.check(keys).discloses) <= MILD
    told = set()
    fedweave.predict(tmp_path / "run", keys, tmp_path / "scores", observer=lambda *one: told.add(one[-1].kind))
    assert told <= MILD
