"""Node clustering, against scikit-learn and against pooled data."""

import kit
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import fedweave
from fedweave.errors import InputError
from fedweave.features.clustering.kmeans import fit_clusters, unit
from fedweave.features.clustering.task import Clustering

TOY = kit.toy(240)
TRUTH = TOY.nodes.set_index("id").label


def job(parties=None, model=(), training=(), **tables):
    model = {"clusters": 3, **dict(model)}
    return kit.job(parties or TOY.parties(), "node-clustering", model=model, training=dict(training), **tables)


def without(*columns):
    return {name: one | {"nodes": one["nodes"].drop(columns=list(columns))} for name, one in TOY.parties().items()}


def embeddings(folder):
    return pd.concat(map(pd.read_csv, sorted(folder.glob("parties/*/embeddings.csv")))).set_index("id").sort_index()


def blobs(sizes):
    centres = np.repeat(np.eye(8)[: len(sizes)], sizes, axis=0)
    return unit(centres + 0.1 * np.random.default_rng(0).normal(size=centres.shape))


@pytest.mark.parametrize("seed", range(5))
def test_nmi_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    clusters, classes = rng.integers(1 + seed, size=(50, 1)), rng.integers(4, size=(50, 1))
    expected = normalized_mutual_info_score(classes[:, 0], clusters[:, 0])
    task = Clustering(6, 4)
    assert task.metrics(clusters, classes)["nmi"] == pytest.approx(expected)
    assert task.measure({"pairs": task.tallies(clusters, classes, exact=False)["pairs"].total()})[
        "nmi"
    ] == pytest.approx(expected)


def test_k_means_finds_scikit_learns_clusters_and_their_number():
    points = blobs([60, 40, 30, 20])
    found = fit_clusters(points, np.asarray, range(2, 8), 5, seed=0)
    np.testing.assert_allclose(found.weights, [60, 40, 30, 20], atol=0.1)
    expected = KMeans(4, n_init=3, random_state=0).fit_predict(points)
    assert adjusted_rand_score(expected, (points @ found.centres.T).argmax(axis=1)) == 1


def test_asking_for_too_many_clusters_still_keeps_the_groups_apart():
    points, group = blobs([30, 30, 30]), np.repeat(range(3), 30)
    found = (points @ fit_clusters(points, np.asarray, [200], 5, seed=0).centres.T).argmax(axis=1)
    assert len(set(zip(found, group, strict=True))) == len(set(found)) >= 3


def test_no_sum_that_is_opened_shows_an_outlier():
    points = blobs([40, 40, 1])

    def likeness(min_count):
        opened = []
        fit_clusters(points, lambda values: opened.append(values) or values, [3], min_count, seed=0)
        sums = np.concatenate(opened[2:-1:2]).reshape(-1, 8)
        return (unit(sums) @ points[-1]).max()

    assert likeness(0) > 0.99
    assert likeness(5) < 0.7


@pytest.mark.slow
def test_clusters_are_measured_exported_and_predicted_again(tmp_path):
    keys = job(privacy={"cross_edges": "exact"}, training={"dtype": "float64"})
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    for arm, folder in (("federated", ""), ("alone", "alone"), ("pooled", "pooled")):
        tested = kit.predictions(tmp_path / "run" / folder).query("split == 'test'").prediction
        assert result.test[arm]["nmi"] == pytest.approx(normalized_mutual_info_score(TRUTH[tested.index], tested))
    assert result.test["federated"]["nmi"] > max(0.7, result.test["alone"]["nmi"])
    found = kit.predictions(tmp_path / "run")
    assert list(found.prediction) == list(kit.predictions(tmp_path / "run" / "pooled").prediction)
    assert embeddings(tmp_path / "run").shape == (240, 8)
    assert "k-means found 3 clusters" in (tmp_path / "run" / "report.html").read_text()

    fedweave.predict(tmp_path / "run", job(without("label")), tmp_path / "again")
    assert kit.predictions(tmp_path / "again").equals(found)
    np.testing.assert_allclose(embeddings(tmp_path / "again"), embeddings(tmp_path / "run"), atol=1e-12)
    further = fedweave.run(keys, start_from=tmp_path / "run", overrides={"training.rounds": 1})
    assert further.test["previous"] == result.test["federated"]


def test_labels_and_splits_change_no_cluster_and_only_sums_are_disclosed(tmp_path):
    labelled = fedweave.run(job(without("split")), tmp_path / "labelled")
    bare = fedweave.run(job(without("label")), tmp_path / "bare")
    found = kit.predictions(tmp_path / "labelled")
    assert list(found.prediction) == list(kit.predictions(tmp_path / "bare").prediction)
    assert (bare.model_version, bare.test["federated"]) == (labelled.model_version, {"nmi": None})
    assert set(found.split) == {"test"}
    assert {entry.kind for entry in labelled.parties["a"].disclosed} == {"sealed", "schema", "totals"}


def test_init_and_split_work_on_a_folder_without_labels(tmp_path):
    whole = {"all": {"nodes": TOY.nodes.drop(columns=["label", "split"]), "edges": TOY.edges}}
    kit.write_job(tmp_path, job(whole))
    fedweave.init([tmp_path / "all"], tmp_path / "guessed.toml", overrides={"task": "node-clustering"})
    divided = fedweave.split(tmp_path / "guessed.toml", tmp_path / "divided", parties=3)
    result = fedweave.run(divided.job, tmp_path / "run", overrides={"training.rounds": 3, "model.hidden": 8})
    assert [count for count, _ in result.details["clusters"]["silhouettes"]] == list(range(2, 13))
    assert len(kit.predictions(tmp_path / "run")) == 240


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (job(privacy={"cross_edges": "scores"}), "no scores to spread"),
        pytest.param(
            job(privacy={"shared_nodes": True}),
            "shared_nodes: .* only to node classification",
            marks=pytest.mark.needs("nodes"),
        ),
        (job(training={"metric": "accuracy"}), "accuracy does not measure node-clustering"),
        pytest.param(
            job() | {"task": "node-classification"},
            "model.clusters: .* only to task = .node-clustering",
            marks=pytest.mark.needs("nodes"),
        ),
    ],
)
def test_settings_that_cannot_hold_are_refused(keys, told):
    with pytest.raises(InputError, match=told):
        fedweave.load_job(keys)
