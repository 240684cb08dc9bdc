"""Every setting, task and model works with every option, or is refused before any training."""

import pandas as pd
import pytest
import small_keys
from federation.memory import deploy
from support import forms, pages

import fedweave
from fedweave.audit.runner import FAILED
from fedweave.comm.disclosure import Kind
from fedweave.runs.resume import why_not_resumed

QUICK = {"horizontal node-regression gin", "horizontal regression pictures cnn", "vertical regression mlp"}


class Stop(BaseException):
    pass


def cases():
    for form, model in forms.accepted():
        name = " ".join(filter(None, [*form, model])).replace("`", "")
        yield pytest.param(form, model, id=name, marks=[pytest.mark.slow] * (name not in QUICK))


@pytest.mark.parametrize("name", pages.PAGES)
def test_the_generated_pages_are_current(name):
    assert (pages.DOCS / name).read_text(encoding="utf-8") == pages.PAGES[name](), "run `make docs`"


def test_every_other_setting_and_task_is_refused():
    works = {form[:2] for form in forms.FORMS}
    for (_, task, _), build in forms.FORMS.items():
        for setting in (one for one in forms.SETTINGS if (one, task) not in works):
            with pytest.raises(fedweave.InputError, match=r"setting|task|devices"):
                fedweave.load_job(build() | {"setting": setting})
    assert {task for _, task in works} == set(forms.TASKS)


def predictions(folder):
    paths = sorted([*folder.glob("predictions.csv"), *folder.glob("parties/*/predictions.csv")])
    assert paths
    return pd.concat(pd.read_csv(path).drop(columns="split", errors="ignore") for path in paths)


def stop_in_training(title, done, total):
    if (done == 2 and total == 3 and not title.startswith("reading")) or title == "teaching on shares":
        raise Stop


@pytest.mark.parametrize(("form", "model"), list(cases()))
def test_each_option_works_or_is_refused(form, model, tmp_path, monkeypatch, federation):
    small_keys.use(monkeypatch)
    keys, loaded = forms.job(form, model), forms.accepted()[form, model]
    result = fedweave.run(keys, tmp_path / "run", compare=True, audit=True)
    assert {"alone", "federated", "pooled"} <= result.test.keys()
    audit = result.details["audit"]
    assert not [why for why in audit["not_run"].values() if why.startswith(FAILED)]
    assert audit["attacks"] or audit["not_run"]

    fedweave.predict(tmp_path / "run", keys, tmp_path / "scores")
    assert list(predictions(tmp_path / "scores")) == list(predictions(tmp_path / "run"))
    if loaded.task != "link-prediction":  # Its run scores held-out links, and `predict` the pairs that are asked for.
        pd.testing.assert_frame_equal(predictions(tmp_path / "scores"), predictions(tmp_path / "run"), atol=1e-4)

    if why_not_resumed(loaded):
        with pytest.raises(fedweave.InputError, match="--resume: under"):
            fedweave.run(keys, tmp_path / "stopped", resume=True, progress=stop_in_training)
    else:
        with pytest.raises(Stop):
            fedweave.run(keys, tmp_path / "stopped", progress=stop_in_training)
        resumed = fedweave.run(keys, tmp_path / "stopped", resume=True)
        if loaded.setting in ("vertical", "transfer"):  # Each start draws a name, which stands in for the weights.
            pd.testing.assert_frame_equal(predictions(tmp_path / "stopped"), predictions(tmp_path / "run"))
        else:
            assert resumed.model_version == result.model_version
        assert not any("no checkpoint" in warning for warning in resumed.warnings)

    if forms.why_not_sent(loaded):
        with pytest.raises(fedweave.FedweaveError, match="on one machine"):
            federation.train(
                {key: value for key, value in keys.items() if key != "devices"}
                | {"devices": dict.fromkeys(keys["devices"], "data")}
            )
    else:
        for party in keys["parties"]:
            federation.allow(party, disclose=[kind.value for kind in Kind])
        federation.train(deploy(federation, keys))
        there = [site / "runs" / "run" for site in federation.sites.values()]
        there = pd.concat(predictions(folder) for folder in there if any(folder.glob("parties/*/predictions.csv")))
        here = predictions(tmp_path / "run")
        if model == "vfgnn":  # Its first layer starts from secret weights.
            assert there.shape == here.shape
        else:
            pd.testing.assert_frame_equal(there, here, atol=1e-4)
