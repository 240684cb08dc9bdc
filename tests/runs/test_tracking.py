"""A run's figures reach its trackers as the rounds end, and equal those of its result."""

import os
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import dealt
import kit
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app

VERTICAL = Path(__file__).parents[1] / "stored/0.2.0/vertical/run"


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs the extra {package}")


class Kept(fedweave.Tracker):
    def __init__(self):
        self.series = defaultdict(dict)
        self.ends = []

    def log(self, step, figures):
        for name, value in figures.items():
            assert step not in self.series[name]
            self.series[name][step] = value

    def close(self, result):
        self.ends.append(result)


class Broken(fedweave.Tracker):
    def log(self, step, figures):
        raise ConnectionError("gone")


def job(parties="ab", model="linear"):
    return dealt.job(dealt.table(120), parties, model={"name": model}, training={"rounds": 3})


def by_round(values):
    return {number: value for number, value in enumerate(values) if value is not None}


@pytest.mark.parametrize("model", ["linear", "boosted-trees"])
def test_each_round_is_told_before_the_next_and_a_broken_tracker_costs_no_run(model):
    kept, told, warnings = Kept(), {}, []

    def progress(stage, done, total):
        told[stage, done] = max((step for one in kept.series.values() for step in one), default=None)

    result = fedweave.run(job("a", model), trackers=[Broken(), kept], progress=progress, warn=warnings.append)
    (stage,) = (stage for stage, done in told if done == 3)
    assert (told[stage, 2], told[stage, 3]) == (1, 2)
    curve = result.curves["federated"]
    for name in ("train_loss", "validation_loss", "validation_metric"):
        assert kept.series[f"{stage}/{name}"] == by_round(getattr(curve, name))
    assert kept.series["test/federated/auc"] == {curve.best_round: result.headline.test["federated"]["auc"]}
    assert kept.ends == [result]
    assert sum("Broken failed (gone)" in one for one in warnings) == 1


def test_a_stopped_run_closes_its_trackers_without_a_result():
    def stop(stage, done, total):
        if (stage, done) == ("training", 2):
            raise KeyboardInterrupt

    kept = Kept()
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(job(), trackers=[kept], progress=stop)
    assert kept.ends == [None]


def test_a_finished_run_is_sent_whole_or_the_command_fails(tmp_path):
    kept = Kept()
    fedweave.track(VERTICAL, [kept])
    losses = by_round(kit.result(VERTICAL)["curves"]["federated"]["validation_loss"])
    assert losses and kept.series["training/validation_loss"] == losses
    with pytest.raises(fedweave.InputError, match=r"Broken failed \(gone\)$"):
        fedweave.track(VERTICAL, [Broken()])
    with pytest.raises(fedweave.InputError, match="folder of a finished run"):
        fedweave.track(tmp_path, [kept])


def run_with(home, *options):
    arguments = ["run", kit.write_job(home, job()), "--out", home / "first", "--compare", *options]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 0, done.exception
    return kit.result(home / "first")["curves"]


@pytest.mark.slow
@needs("tensorboard")
@pytest.mark.parametrize("folder", ["logs", "first/logs", "."])
def test_tensorboard_reads_the_curves_back(folder, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    curves = run_with(tmp_path, "--tensorboard", tmp_path / folder)
    events = EventAccumulator(str(tmp_path / folder / "first")).Reload()
    for tag, title in (("training", "federated"), ("alone/b", "alone/b")):
        found = {one.step: make_ndarray(one.tensor_proto).item() for one in events.Tensors(f"{tag}/validation_loss")}
        assert found == pytest.approx(by_round(curves[title]["validation_loss"]))


@pytest.mark.slow
@needs("mlflow")
def test_mlflow_reads_the_curves_and_the_settings_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    curves = run_with(tmp_path, "--mlflow", "sqlite:///mlflow.db")
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client = MlflowClient("sqlite:///mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("fedweave").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["model.name"]) == ("first", "FINISHED", "linear")
    history = client.get_metric_history(run.info.run_id, "training/validation_loss")
    assert {one.step: one.value for one in history} == pytest.approx(by_round(curves["federated"]["validation_loss"]))
    with pytest.raises(fedweave.InputError, match="MLflow cannot begin a run"):
        fedweave.run(job(), trackers=[fedweave.MLflow("nonsense://")])
