"""NodeFormer in jobs, over the real link."""

import shutil
from dataclasses import replace
from pathlib import Path

import kit
import numpy as np
import pandas as pd
import pytest
import torch

import fedweave
from fedweave.nn.nodeformer import relations
from fedweave.training.subgraph import NodeTrainer, SubgraphTrainer

TOY = kit.toy()
GLOBAL = {"attention": "global"}
EXACT = {"attention": "global", "cross_edges": "exact"}
EXAMPLES = Path(__file__).parents[3] / "examples" / "nodeformer"


def job(parties=None, model=None, training=None, **tables):
    model = {"name": "nodeformer", "layers": 1, "random_features": 6, "samples": 2} | (model or {})
    return kit.job(parties or TOY.parties(), model=model, training={"rounds": 2} | (training or {}), **tables)


def without_edges(parties):
    return {name: {"nodes": tables["nodes"]} for name, tables in parties.items()}


def disclosed(result):
    """Bytes by sender, kind and receiver."""
    return {(name, one.kind, one.to): one.bytes for name, party in result.parties.items() for one in party.disclosed}


def kinds(result):
    return {kind for _, kind, _ in disclosed(result)}


@pytest.fixture
def logits(monkeypatch):
    """Gives each node Gumbel noise of its own, whoever holds it, and gathers each role's final logits."""
    gathered, start, scores = {}, NodeTrainer.__init__, SubgraphTrainer.scores

    def numbers(trainer):
        return [int(name[1:]) for name in trainer.subgraph.ids.to_pylist()]

    def start_with_keyed_noise(local_trainer, trainer, *arguments):
        start(local_trainer, trainer, *arguments)
        shape = (len(TOY.nodes), trainer.config.model.heads, trainer.config.model.samples)
        local_trainer.model.set_noise_hook(
            lambda step, layer: torch.from_numpy(
                np.random.default_rng([step, layer]).gumbel(size=shape)[numbers(trainer)]
            )
        )

    def gathered_scores(trainer, model):
        gathered.setdefault(trainer.link.name, pd.DataFrame(trainer.outputs(model).numpy(), numbers(trainer)))
        return scores(trainer, model)

    monkeypatch.setattr(NodeTrainer, "__init__", start_with_keyed_noise)
    monkeypatch.setattr(SubgraphTrainer, "scores", gathered_scores)
    return gathered


@pytest.mark.parametrize(
    "model",
    [
        {"layers": 2, "heads": 2, "temperature": 0.25, "edge_loss": 1.0, "jumping_knowledge": True},
        {"attention": False},
    ],
)
def test_exact_equals_pooled_training_after_twenty_steps(logits, model):
    # With no validation rows the last round is kept.
    parties = replace(TOY, nodes=TOY.nodes.replace({"split": {"val": "train"}})).parties()
    parties["c"]["nodes"] = parties["c"]["nodes"].drop(columns="label")
    training = {"rounds": 20, "dtype": "float64", "validation": 0.0}
    result = fedweave.run(job(parties, model | {"dropout": 0.0}, training, privacy=EXACT), compare=True)
    assert result.curves["federated"].best_round == 20 and result.parties["c"].counts.train == 0
    federated = pd.concat([logits[name] for name in parties]).sort_index().to_numpy()
    np.testing.assert_allclose(federated, logits["pooled"].sort_index().to_numpy(), rtol=0, atol=1e-5)
    assert ("attention" in kinds(result)) == model.get("attention", True)


def test_attention_bytes_do_not_grow_with_the_graph():
    small, large = (disclosed(fedweave.run(job(kit.toy(nodes).parties(), privacy=EXACT))) for nodes in (90, 900))
    attention = [key for key in small if key[1] == "attention"]
    assert {name for name, _, _ in attention} == set("abc")
    assert [small[key] for key in attention] == [large[key] for key in attention]
    assert large["a", "raw", "b"] > 5 * small["a", "raw", "b"]


@pytest.mark.parametrize("attention", ["local", "global"])
@pytest.mark.parametrize("cross_edges", ["drop", "scores"])
def test_each_mode_discloses_its_kinds_and_predicts_as_it_ran(tmp_path, cross_edges, attention):
    keys = job(privacy={"cross_edges": cross_edges, "attention": attention, "folds": 2})
    expected = {"sealed", "schema", "totals"}
    expected |= {"overlap", "scores"} if cross_edges == "scores" else set()
    expected |= {"attention"} if attention == "global" else set()
    assert kinds(fedweave.run(keys, tmp_path / "run")) == expected
    for out in (tmp_path / "once", tmp_path / "twice"):
        fedweave.predict(tmp_path / "run", keys, out)
        np.testing.assert_array_equal(kit.scores(out), kit.scores(tmp_path / "run"))


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ({"privacy": {"cross_edges": "exact"}}, 'privacy.attention = "global"'),
        ({"privacy": EXACT, "model": {"orders": 2}}, "model.orders"),
        ({"privacy": EXACT, "model": {"knn": 3}}, "model.knn"),
        ({"privacy": EXACT, "training": {"batch_size": 10}}, "training.batch_size"),
        ({"privacy": GLOBAL, "training": {"local_steps": 2}}, "local steps"),
    ],
)
def test_settings_that_cannot_keep_their_promise_are_refused(tables, reason):
    with pytest.raises(fedweave.InputError, match=reason):
        fedweave.run(job(**tables))


def test_a_plain_table_trains_with_and_without_nearest_neighbours(tmp_path):
    parties = without_edges(TOY.parties())
    for knn in (0, 4):
        keys = job(parties, {"knn": knn}, {"rounds": 15, "learning_rate": 0.05})
        result = fedweave.run(keys, tmp_path / f"run{knn}")
        assert result.settings["model"]["orders"] == bool(knn)
        assert result.test["federated"]["accuracy"] > 0.5
        fedweave.predict(tmp_path / f"run{knn}", keys, tmp_path / f"again{knn}")
        np.testing.assert_array_equal(kit.scores(tmp_path / f"again{knn}"), kit.scores(tmp_path / f"run{knn}"))


@pytest.mark.filterwarnings("ignore:overflow")
def test_nearest_neighbours_refuse_a_value_beyond_the_float_type(tmp_path):
    fedweave.run(job({"a": {"nodes": TOY.nodes}}, {"knn": 2}), tmp_path / "run")
    extreme = TOY.nodes.assign(x0=[1e100, *TOY.nodes.x0[1:]])
    with pytest.raises(fedweave.InputError):
        fedweave.predict(tmp_path / "run", job({"a": {"nodes": extreme}}, {"knn": 2}), tmp_path / "scores")


def test_mini_batches_keep_uneven_parties_in_step(tmp_path):
    # Five batches for everyone: all but one of c's are empty.
    parties = replace(TOY, owner=np.repeat(list("abc"), [149, 30, 1])).parties()
    training = {"batch_size": 30, "rounds": 12}
    keys = job(parties, {"knn": 2, "orders": 2, "learned_edges": 2}, training, privacy=GLOBAL)
    curve = fedweave.run(keys, tmp_path / "run").curves["federated"]
    assert [number for number, loss in enumerate(curve.validation_loss) if loss is not None] == [5, 10, 12]
    assert np.isfinite(kit.scores(tmp_path / "run")).all()
    assert pd.read_csv(tmp_path / "run/parties/c/learned_edges.csv").empty
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    np.testing.assert_array_equal(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"))


@pytest.mark.parametrize("privacy", [{}, GLOBAL, EXACT])
def test_unseen_nodes_are_scored_and_reach_others_only_by_global_attention(tmp_path, privacy):
    fedweave.run(job(privacy=privacy), tmp_path / "run")
    parties = TOY.parties()
    new = parties["a"]["nodes"].drop(columns=["label", "split"]).assign(id=lambda nodes: "new " + nodes.id, x0=3.0)
    parties["a"]["nodes"] = pd.concat([parties["a"]["nodes"].drop(columns=["label", "split"]), new])
    fedweave.predict(tmp_path / "run", job(parties, privacy=privacy), tmp_path / "later")
    before, after = (kit.predictions(tmp_path / name).filter(like="score_") for name in ("run", "later"))
    np.testing.assert_allclose(after.loc[new.id].sum(axis=1), 1, atol=1e-5)
    others = parties["b"]["nodes"].id
    assert after.loc[others].equals(before.loc[others]) == (not privacy)


def test_a_model_with_global_attention_names_the_parties_it_needs(tmp_path):
    fedweave.run(job(privacy=GLOBAL), tmp_path / "run")
    lonely = job({"a": TOY.parties()["a"]})
    with pytest.raises(fedweave.InputError, match=r'attention = "global" .* jointly with a, b, c, and b, c is missing'):
        fedweave.predict(tmp_path / "run", lonely, tmp_path / "scores")
    predicted = fedweave.predict(tmp_path / "run", lonely, tmp_path / "scores", allow_local=True)
    assert (predicted.basis, predicted.absent) == ("local", ["b", "c"])


@pytest.mark.parametrize("suffixes", [[""], ["_1", "_2"]])
def test_learned_edges_are_an_edge_table(tmp_path, suffixes):
    parties = without_edges(TOY.parties())
    for tables in parties.values():
        tables["nodes"] = tables["nodes"].assign(id='0,"' + tables["nodes"].id, branch="007")
    data = {"id": ["id", "branch"][: len(suffixes)]}
    fedweave.run(job(parties, {"learned_edges": 3}, data=data, privacy=GLOBAL), tmp_path / "run")
    source, target = ([end + suffix for suffix in suffixes] for end in ("src", "dst"))
    for name, tables in parties.items():
        tables["edges"] = str(tmp_path / "run/parties" / name / "learned_edges.csv")
        edges = pd.read_csv(tables["edges"])
        assert list(edges) == [*source, *target, "weight"] and (edges[source[0]] != edges[target[0]]).all()
        weights = edges.groupby(target[0]).weight
        assert (
            weights.size().eq(3).all() and weights.is_monotonic_decreasing.all() and weights.sum().between(0, 1).all()
        )
    data |= {"source": source, "target": target, "weight": "weight", "directed": True}
    for counts in fedweave.check(kit.job(parties, data=data)).counts.values():
        assert (counts.edges, counts.cross_edges) == (3 * counts.nodes, 0)


def test_only_the_presence_of_an_edge_counts(tmp_path):
    weighted = replace(TOY, edges=TOY.edges.assign(amount=np.arange(len(TOY.edges)) + 1.0))
    fedweave.run(job(), tmp_path / "plain")
    fedweave.run(job(weighted.parties(), data={"weight": "amount"}), tmp_path / "weighted")
    np.testing.assert_array_equal(kit.scores(tmp_path / "weighted"), kit.scores(tmp_path / "plain"))


def star(count):
    nodes = pd.DataFrame({"id": range(count), "label": np.arange(count) % 2, "x": np.arange(count) % 7})
    return {"hub": {"nodes": nodes, "edges": pd.DataFrame({"src": 0, "dst": range(1, count)})}}


@pytest.mark.parametrize("training", [{}, {"batch_size": 50}])
def test_a_dense_order_is_refused_before_any_update(monkeypatch, training):
    monkeypatch.setattr(relations, "DENSE_PAIRS", 1000)
    seen = []
    with pytest.raises(fedweave.InputError, match=r"order 2 .* hub, .* model\.orders = 1"):
        fedweave.run(job(star(200), {"orders": 3}, training), observer=lambda *message: seen.append(repr(message)))
    assert seen and not any("model updates" in message for message in seen)


@pytest.mark.slow
def test_the_command_exits_with_2_on_a_dense_order(tmp_path):
    done = kit.command("run", kit.write_job(tmp_path, job(star(5000), {"orders": 2})), "--out", tmp_path / "run")
    assert done.returncode == 2 and "model.orders" in done.stderr
    assert not (tmp_path / "run" / "result.json").exists()


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.toml")))
def test_example_jobs_run_on_a_random_half(tmp_path, name):
    path = shutil.copy(EXAMPLES / f"{name}.toml", tmp_path)
    toy, files = kit.toy(classes=2), fedweave.load_job(path).parties["all"]
    Path(files.nodes).parent.mkdir(parents=True)
    toy.nodes.drop(columns="split").to_parquet(files.nodes)
    if files.edges:
        toy.edges.to_csv(files.edges, index=False)
    if files.features:
        pd.DataFrame({"node": toy.nodes.id, "feature": "word"}).to_parquet(files.features)
    counts = fedweave.run(path, overrides={"training.rounds": 1}).parties["all"].counts
    np.testing.assert_allclose([counts.train, counts.val, counts.test], [90, 45, 45], atol=2)
