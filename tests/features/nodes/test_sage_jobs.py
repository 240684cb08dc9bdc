"""GraphSAGE's aggregators, sampling and generated neighbours, as jobs."""

from dataclasses import replace

import kit
import numpy as np
import pytest
import scipy.sparse
import torch

import fedweave
from fedweave.errors import InputError
from fedweave.features.nodes import neighbour_generation
from fedweave.features.nodes.generator import NeighbourGenerator, _as_sparse_as
from fedweave.features.nodes.report import describe

TOY = kit.toy()
WHOLE = {"all": {"nodes": TOY.nodes, "edges": TOY.edges}}
PRECISE = {"dtype": "float64", "rounds": 4}


def sage(parties=None, training=(), privacy=(), **model):
    parties = parties or TOY.parties()
    return kit.job(parties, model={"name": "sage", **model}, training=dict(training), privacy=dict(privacy))


def reversed_rows(keys):
    parties = {name: {key: table[::-1] for key, table in one.items()} for name, one in keys["parties"].items()}
    return {"task": keys["task"], "parties": parties}


def test_one_batch_with_all_neighbours_is_full_batch_training(tmp_path):
    fedweave.run(sage(training=PRECISE, dropout=0.0), tmp_path / "whole")
    fedweave.run(sage(training=PRECISE, dropout=0.0, fanout=[99, 99]), tmp_path / "sampled")
    np.testing.assert_allclose(kit.scores(tmp_path / "sampled"), kit.scores(tmp_path / "whole"), atol=1e-7)


@pytest.mark.parametrize("model", [{"aggregator": "pool"}, {"name": "gin"}])
def test_under_exact_the_model_equals_pooled(tmp_path, model):
    for name, parties in (("run", None), ("pooled", WHOLE)):
        fedweave.run(sage(parties, PRECISE, {"cross_edges": "exact"}, **model, dropout=0.0), tmp_path / name)
    np.testing.assert_allclose(kit.scores(tmp_path / "run"), kit.scores(tmp_path / "pooled"), atol=1e-7)


@pytest.mark.parametrize("aggregator", ["mean", "pool", "lstm"])
def test_sampled_training_learns_and_predicts_the_same_from_rows_in_another_order(tmp_path, aggregator):
    # Party c has a single node, so most of its batches are empty.
    parties = replace(TOY, owner=np.repeat(list("abc"), [120, 59, 1])).parties()
    keys = sage(parties, {"batch_size": 16, "rounds": 48, "learning_rate": 0.05}, aggregator=aggregator, fanout=[3, 2])
    result = fedweave.run(keys, tmp_path / "run")
    batches = -(-result.parties["a"].counts.train // 16)
    validated = [number for number, loss in enumerate(result.curves["federated"].validation_loss) if loss is not None]
    assert validated == list(range(batches, 49, batches))
    assert result.test["federated"]["accuracy"] > 0.7
    fedweave.predict(tmp_path / "run", reversed_rows(keys), tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-5)


def test_an_epoch_takes_each_training_node_once(monkeypatch):
    taken, sample = [], fedweave.nn.NeighbourSampler.sample
    monkeypatch.setattr(
        fedweave.nn.NeighbourSampler,
        "sample",
        lambda self, rows, *more, **keys: taken.append(rows) or sample(self, rows, *more, **keys),
    )
    fedweave.run(sage(WHOLE, {"batch_size": 10, "rounds": 1, "local_epochs": 1, "strategy": "fedavg"}))
    assert max(map(len, taken)) <= 10
    assert sorted(np.concatenate(taken)) == list(np.flatnonzero(TOY.nodes.split == "train"))


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (sage(privacy={"cross_edges": "exact"}, aggregator="lstm"), "LSTM reads a sample"),
        (sage(privacy={"cross_edges": "exact"}, fanout=[5, 5]), "mini-batches leave edges out"),
        (sage(fanout=[5]), "one number for each of the 2 layers"),
        (sage(name="gcn", aggregator="pool"), 'model.aggregator: .* only to model.name = "sage"'),
        (sage(aggregator="pool") | {"data": {"weight": "w"}}, "pool aggregator cannot use it"),
        (sage(privacy={"cross_edges": "scores"}, missing_neighbours=3), "stands in for the edges"),
        (sage(name="mlp", missing_neighbours=3), "does not average over neighbours"),
    ],
)
def test_settings_that_cannot_hold_are_refused(keys, told):
    with pytest.raises(InputError, match=told):
        fedweave.check(keys)


def test_generated_neighbours_are_compared_with_drop_and_disclose_no_more(tmp_path):
    parties, training = kit.toy(240, 3).parties(), {"rounds": 15, "learning_rate": 0.03}
    plain = fedweave.run(sage(parties, training), tmp_path / "plain")
    keys = sage(parties, training, missing_neighbours=3)
    result = fedweave.run(keys, tmp_path / "run")
    assert result.variants == {neighbour_generation.PLAIN: plain.test["federated"]}
    assert not np.allclose(kit.scores(tmp_path / "run"), kit.scores(tmp_path / "plain"), atol=0.01)
    for party in result.parties.values():
        assert 0 < party.details["missing_neighbours"]["generated"] <= 3 * party.counts.nodes
        assert {entry.kind for entry in party.disclosed} == {"sealed", "schema", "totals"}
    assert neighbour_generation.PLAIN in (tmp_path / "run" / "report.html").read_text()
    for mended, cautions in ((0.4, 1), (0.6, 0)):
        result.details["missing_neighbours"]["validation"] = {"drop": 0.5, "mended": mended}
        assert [len(panel.callouts) for panel in describe(result).panels] == [cautions]

    offline = reversed_rows(keys) | {"parties": {"a": reversed_rows(keys)["parties"]["a"]}}
    fedweave.predict(tmp_path / "run" / "parties" / "a" / "model", offline, tmp_path / "again")
    again = kit.predictions(tmp_path / "again").filter(like="score_")
    np.testing.assert_allclose(again, kit.predictions(tmp_path / "run").loc[again.index, again.columns], atol=1e-5)
    further = fedweave.run(sage({"a": parties["a"]}, {"rounds": 2}), start_from=tmp_path / "run", compare=True)
    assert further.test["previous"] == result.parties["a"].test["federated"]


def test_the_generators_loss_is_the_gap_to_the_nearest_hidden_neighbour():
    torch.manual_seed(0)
    generator = NeighbourGenerator(5, 4, most=3, scale=0.5).double().eval()
    z, hidden, counts = torch.randn(3, 4).double(), torch.randn(3, 3, 5).double(), [1, 3, 2]
    expected = sum(
        min(((made - real) / 0.5).square().mean() for real in hidden[node, :count])
        for node, count in enumerate(counts)
        for made in generator.features(z)[node, :count]
    )
    torch.testing.assert_close(generator.feature_loss(z, hidden, torch.tensor(counts)), expected)


def test_generated_words_are_as_sparse_as_their_nodes():
    made = np.array([[0.4, 0.1, 0.2, 0.05], [0.3, 0.2, 0.1, 0.4]])
    parents = scipy.sparse.csr_array([[0, 0.5, 0, 0.5], [0, 0, 0, 0]])
    np.testing.assert_allclose(_as_sparse_as(made, parents).toarray(), [[2 / 3, 0, 1 / 3, 0], [0, 0, 0, 0]])


def test_sampled_training_resumes_in_the_middle_of_an_epoch(tmp_path):
    def stop(title, done, total):
        if (title, done) == ("training", 4):
            raise KeyboardInterrupt

    keys = sage(training={"batch_size": 8, "rounds": 6}, fanout=[2, 2])
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path, progress=stop)
    assert fedweave.run(keys, tmp_path, resume=True).model_version == fedweave.run(keys).model_version


def test_node_regression_learns_under_the_plain_steps_of_scaffold():
    parties = TOY.parties()
    for party in parties.values():
        party["nodes"] = party["nodes"].assign(label=100 * party["nodes"].x0)
    result = fedweave.run(kit.job(parties, "node-regression", training={"strategy": "scaffold", "rounds": 30}))
    assert result.test["federated"]["rmse"] < 50 * TOY.nodes.x0.std()
