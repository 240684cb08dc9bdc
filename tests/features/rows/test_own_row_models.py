"""A user's own module on rows, and parties with different architectures."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from features.rows.test_rows import job, predictions, reviews, table
from torch import nn

import fedweave
from fedweave.nn.hypernetwork import Generated, describe

PARTS = [table(50, seed) for seed in range(3)]


def stored(run, party, file="weights"):
    return safetensors.torch.load_file(run / "parties" / party / "model" / f"{file}.safetensors")


def normalised(inputs, outputs, width=4):
    return nn.Sequential(nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, outputs))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("strategy", ["fedavg", "fedadam"])
def test_batchnorm_and_its_counter_survive_averaging(tmp_path, strategy, masked):
    training = {"rounds": 5, "strategy": strategy, "local_steps": 2, "validation": 0}
    keys = job(*PARTS, training=training, privacy={"secure_aggregation": masked}, model={"arguments": {"width": 6}})
    fedweave.run(keys | {"model": keys["model"] | {"name": normalised}}, tmp_path / "run")
    weights = stored(tmp_path / "run", "a")
    counter, variance = weights["1.num_batches_tracked"], weights["1.running_var"]
    assert (counter.shape, counter.dtype, counter.item()) == ((), torch.int64, 10)
    assert variance.shape == (6,) and (variance > 0).all()
    assert np.isfinite(predictions(tmp_path / "run").score_yes).all()


class Pulled(nn.Linear):
    """Only the extra loss moves `anchor`."""

    local_parameters = ["bias"]

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.anchor = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return super().forward(x), (self.anchor - 3) ** 2


def test_the_extra_loss_is_added_and_local_parameters_stay(tmp_path):
    training = {"rounds": 1, "local_steps": 1, "optimizer": "sgd", "learning_rate": 0.1, "validation": 0}
    keys = job(*PARTS, training=training, model=Pulled)
    fedweave.run(keys, tmp_path / "run")
    assert sorted(stored(tmp_path / "run", "a")) == ["anchor", "weight"]
    assert stored(tmp_path / "run", "a")["anchor"].item() == pytest.approx(0.1 * 2 * 3, abs=1e-5)
    assert not torch.equal(*(stored(tmp_path / "run", party, "own")["bias"] for party in "ab"))
    fedweave.predict(tmp_path / "run", keys, tmp_path / "out")
    assert predictions(tmp_path / "out", "b").score_yes.equals(predictions(tmp_path / "run", "b").score_yes)


class Reader(nn.Module):
    def __init__(self, buckets, outputs, features):
        super().__init__()
        self.words, self.order = nn.Embedding(buckets, 4), nn.GRU(4, 6, batch_first=True)
        self.head = nn.Linear(6 + features, outputs)

    def forward(self, words, x):
        return self.head(torch.cat([self.order(self.words(words))[0][:, -1], x], dim=1))


def test_a_text_model_gets_the_words_in_order_and_the_other_columns():
    keys = job(reviews().assign(stars=np.arange(60)), data={"text": "review"}, model={"name": Reader, "buckets": 99})
    assert (
        fedweave.run(keys, overrides={"training.rounds": 12, "training.learning_rate": 0.05}).test["federated"]["auc"]
        == 1
    )


class Attending(nn.Module):
    def __init__(self, buckets, outputs):
        super().__init__()
        self.words, self.head = nn.Embedding(buckets, 8, sparse=True), nn.LazyLinear(outputs)
        self.attend = nn.MultiheadAttention(8, 1, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(16))

    def forward(self, words):
        x, length = self.words(words), words.shape[1]
        return self.head((x + self.attend(x, x, x, attn_mask=self.mask[:length, :length])[0])[:, -1])


def test_lazy_layers_sparse_embeddings_and_a_mask_of_infinities_train_and_predict(tmp_path):
    keys = job(reviews(), reviews(seed=1), data={"text": "review"}, model={"name": Attending, "buckets": 99})
    result = fedweave.run(keys, tmp_path / "run", overrides={"training.rounds": 3, "training.learning_rate": 0.05})
    assert result.test["federated"]["auc"] == 1
    fedweave.predict(tmp_path / "run", keys, tmp_path / "out")
    assert predictions(tmp_path / "out").score_1.equals(predictions(tmp_path / "run").score_1)


def test_a_picture_model_gets_its_size_and_may_view_its_input():
    from features.rows.test_pictures import LABELS, PIXELS, encoded

    class Flat(nn.Linear):
        def __init__(self, channels, outputs, size):
            super().__init__(channels * size[0] * size[1], outputs)

        def forward(self, x):
            assert x.shape[1:] == (3, 10, 12) and 0 <= x.min() <= x.max() <= 1
            return super().forward(x.view(len(x), -1))

    images = pd.DataFrame({"label": LABELS, "image": [encoded(np.dstack([one] * 3)) for one in PIXELS]})
    keys = {"task": "classification", "parties": {"a": {"images": images}}, "training": {"rounds": 10}}
    assert fedweave.run(keys, model=Flat).test["federated"]["auc"] == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda inputs, outputs: nn.Linear(inputs + 1, outputs), r"forward takes \(5, 4\)"),
        (lambda inputs, outputs: nn.Linear(inputs, 7), r"output of \(5, 2\), got \(5, 7\)"),
        (lambda inputs, outputs: None, "expected an nn.Module"),
        ({"name": normalised, "arguments": {"depth": 2}}, "unexpected keyword argument 'depth'"),
        ({"architectures": {"a": {}, "b": {}, "d": {}}}, "no entry for c"),
        ({"architectures": {"a": {}, "b": {}, "c": {"channels": 3}}}, "c.channels: does not apply to mlp"),
        ({"architectures": {"a": {}, "b": {}, "c": {"name": "os:system"}}}, "architectures.c.name"),
    ],
)
def test_check_finds_a_broken_contract(model, message):
    with pytest.raises(fedweave.InputError, match=message):
        fedweave.check(job(*PARTS, model=model))


class Skipping(nn.Module):
    def __init__(self, skips):
        super().__init__()
        self.first, self.second, self.last, self.skips = (
            nn.Linear(3, 4),
            nn.Linear(4, 4, bias=False),
            nn.Linear(4, 2),
            skips,
        )

    def forward(self, x):
        hidden = self.first(x).relu()
        return self.last(self.second(hidden).relu() + (hidden if self.skips else 0))


def test_a_networks_graph_has_its_skips_and_they_change_the_weights():
    networks, batch = [Skipping(False), Skipping(True)], [torch.rand(5, 3)]
    names = [name for name, _ in networks[0].named_parameters()]
    plain, skipping = ({node.name: node for node in describe(one, batch, names)} for one in networks)
    assert plain["last.weight"].sources == {"second.weight"}
    assert skipping["last.weight"].sources == {"second.weight", "first.weight", "first.bias"}
    assert [node.depth for node in skipping.values()] == [0, 0, 1, 2, 2]

    model, expected = Generated(networks, batch, [names] * 2, bases=3), Skipping(True)
    assert not torch.allclose(model.weights(0)["last.weight"], model.weights(1)["last.weight"])
    expected.load_state_dict(model.weights(1))
    assert torch.allclose(model(1, *batch), expected(*batch))
    assert all(name.startswith("hypernetwork.") for name in model.state_dict())


@pytest.mark.slow
def test_parties_with_different_architectures_share_one_hypernetwork(tmp_path):
    architectures = {"a": {"name": "linear"}, "b": {"hidden": 8}, "c": {"hidden": 12, "layers": 3}}
    keys = job(*PARTS, model={"architectures": architectures}, training={"rounds": 40})
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert min(result.test[arm]["auc"] for arm in ("federated", "pooled")) > 0.8
    # Only a has a layer that is both first and last, so that part of the sum is its own gradient.
    assert {one.to for one in result.parties["a"].disclosed if one.kind == "update"} == {"coordinator", "b", "c"}
    assert all(
        torch.equal(one, stored(tmp_path / "run", "c")[name]) for name, one in stored(tmp_path / "run", "a").items()
    )

    fedweave.predict(tmp_path / "run", job(PARTS[1], PARTS[1]), tmp_path / "out")
    assert predictions(tmp_path / "out", "b").score_yes.equals(predictions(tmp_path / "run", "b").score_yes)
    assert not np.allclose(*(predictions(tmp_path / "out", party).score_yes for party in "ab"), atol=1e-3)
    further = fedweave.run(job(*PARTS, training={"rounds": 1}), start_from=tmp_path / "run", compare=True)
    assert further.test["federated"]["auc"] > 0.8


def test_a_users_networks_may_differ_and_keep_their_buffers(tmp_path):
    widths = {party: {"arguments": {"width": width}} for party, width in zip("abc", (3, 5, 5), strict=True)}
    keys = job(*PARTS, model={"name": normalised, "architectures": widths}, training={"rounds": 2})
    fedweave.run(keys, tmp_path / "run")
    assert all(name.startswith("hypernetwork.") for name in stored(tmp_path / "run", "a"))
    assert stored(tmp_path / "run", "a", "own")["1.num_batches_tracked"] > 0
    fedweave.predict(tmp_path / "run", keys, tmp_path / "out")
    assert predictions(tmp_path / "out").score_yes.equals(predictions(tmp_path / "run").score_yes)


def test_batchnorm_copes_with_a_party_of_one_row():
    keys = job(*PARTS[:2], table(1), model=normalised, training={"rounds": 2})
    result = fedweave.run(keys)
    assert result.parties["c"].counts.train == 1 and result.test["federated"]["auc"] is not None


def test_recurrent_and_tied_weights_are_generated_too():
    def tied():
        network = Reader(3, 3, -2)
        network.order, network.head.weight = nn.GRU(4, 3, batch_first=True), network.words.weight
        return network

    network, batch = tied(), [torch.tensor([[1, 2], [2, 0]]), torch.ones(2, 1)]
    model = Generated([network], batch, [[name for name, _ in network.named_parameters()]], bases=2).double()
    expected, batch[1] = tied().double(), batch[1].double()
    expected.load_state_dict(model.weights(0))
    assert torch.allclose(model(0, *batch), expected(*batch))
    model(0, *batch).sum().backward()
    assert all(decoder.grad.any() for decoder in model.hypernetwork.decoders)
