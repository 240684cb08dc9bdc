"""`init` guesses the job of each public data set, or asks for the one thing that it cannot know."""

import pytest
import views

import fedweave

TASKS = {
    "node-classification": "acm actor amlsim citeseer cora deezer-europe tolokers",
    "edge-classification": "bitcoin-otc",
    "graph-classification": "bace bbbp mutag proteins tox21",
    "graph-regression": "esol",
    "classification": "cifar10-subset credit-default german-credit mfeat mnist sentiment140-subset",
    "detection": "bccd",
    "rating": "douban filmtrust flixster",
    "forecasting": "los-loop",
}
SETTINGS = {"mfeat": "vertical", "los-loop": "devices"} | dict.fromkeys(TASKS["rating"].split(), "devices")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), [(name, task) for task, names in TASKS.items() for name in names.split()])
def test_the_setting_and_task_are_guessed(name, task, real_data, tmp_path):
    fedweave.init([real_data / name], tmp_path / "job.toml")
    job = fedweave.load_job(tmp_path / "job.toml")
    assert (job.setting, job.task) == (SETTINGS.get(name, "horizontal"), task)


def test_a_label_that_nothing_marks_is_asked_for(real_data, tmp_path):
    folders = [real_data / "give-me-some-credit"]
    with pytest.raises(fedweave.InputError, match=r"among SeriousDlqin2yrs, .* --set data.label"):
        fedweave.init(folders, tmp_path / "job.toml")
    fedweave.init(folders, tmp_path / "job.toml", overrides={"data.label": "SeriousDlqin2yrs"})
    assert fedweave.load_job(tmp_path / "job.toml").task == "classification"


def test_the_views_in_one_folder_become_parties_that_train(tmp_path):
    (tmp_path / "views").mkdir()
    for name, party in views.table_views(120)[0].items():
        party["table"].to_csv(tmp_path / "views" / f"{name}.csv", index=False)
    fedweave.init([tmp_path / "views"], tmp_path / "job.toml")
    result = fedweave.run(tmp_path / "job.toml", overrides={"training.rounds": 20})
    assert list(result.parties) == ["a", "b", "c"]
    assert result.test["federated"]["auc"] > 0.8
