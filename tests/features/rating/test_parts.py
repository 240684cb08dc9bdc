"""FedGNN's pieces, each against an independent answer."""

import math

import numpy as np
import pytest
import scipy.stats
import torch
from sklearn.metrics import ndcg_score

from fedweave import Job
from fedweave.features.rating import matching
from fedweave.features.rating.clear_uploads import Rows
from fedweave.features.rating.items import table_of, union
from fedweave.features.rating.model import Devices, FedGNN, Items
from fedweave.features.rating.scoring import ranking_metrics, ranking_terms
from fedweave.features.rating.uploads import PrivateDense, Terms, laplace

WIDTH = 3


def world(layer="gat", users=6, items=12, most=None, expands=False):
    rng, network = np.random.default_rng(0), FedGNN(layer, WIDTH, expands)
    user, item = np.nonzero(rng.random((users, items)) < np.linspace(0.2, 0.6, users)[:, None])
    devices = Devices(users, user, item, item, rng.normal(size=len(user)), torch.float64, most)
    rows, counts = torch.tensor(rng.normal(0, 0.5, (items + 1, WIDTH))), np.bincount(item, minlength=items + 1)
    if expands:
        devices.meet(torch.tensor(rng.normal(size=(users, 3, WIDTH)) * (rng.random((users, 3, 1)) < 0.7)))
    weights = torch.tensor(rng.normal(0, 0.4, network.size))
    return network, weights, Items(rows, torch.zeros_like(rows), torch.tensor(counts, dtype=torch.float64)), devices


@pytest.mark.parametrize("layer", ["gat", "gcn", "sage"])
def test_each_device_of_a_batch_gets_the_gradient_of_its_own_marginal_likelihood(layer):
    network, weights, items, devices = world(layer, expands=True)
    batched = {}
    for batch in devices.raters:
        found = network.gradients(weights, items, batch.graphs)
        batched |= {user: (found.rows[row], found.weights[row]) for row, user in enumerate(batch.users)}
    assert len(devices.raters) < len(batched)
    for alone in world(layer, most=1, expands=True)[3].raters:
        graphs, own = alone.graphs, weights.clone().requires_grad_()
        rows, spread = items.rows[graphs.items[0]].requires_grad_(), graphs.spreads[0, 0]
        expected = network.expected(own[None], rows[None], items.counts, graphs)[0]
        embeddings, noise = rows[:, :-1], own[0].exp() * torch.eye(len(rows))
        mean = expected[-1] + spread * (embeddings @ expected[:-1] + rows[:, -1])
        covariance = spread**2 * (embeddings @ embeddings.T + noise) + own[1].exp()
        (-torch.distributions.MultivariateNormal(mean, covariance).log_prob(graphs.ratings[0])).backward()
        of_rows, of_weights = batched[alone.users[0]]
        torch.testing.assert_close(of_rows[: len(rows)], rows.grad)
        torch.testing.assert_close(of_weights, own.grad)
        assert not of_rows[len(rows) :].any()


def test_the_catalogue_is_the_union_of_the_parties_items():
    rng = np.random.default_rng(0)
    for size in (1, 2, 30, 3000):
        items = rng.integers(2**64, size=size, dtype=np.uint64)
        held = [items[rng.random(size) < share] for share in (0.0, 0.3, 0.9)]
        total = sum(table_of(one, sum(map(len, held))) for one in held)
        assert np.array_equal(union(total.astype(float)), np.unique(np.concatenate(held)))


def test_laplace_noise_has_its_distribution_also_in_the_tail():
    draws = laplace(400_000)
    assert np.array_equal(draws % 1, np.full(len(draws), 0.5))
    edges = np.array([-np.inf, -600, -512, -200, -64, -10, -1, 0, 1, 10, 64, 200, 512, 600, np.inf])
    expected = np.diff(scipy.stats.laplace(scale=64).cdf(edges)) * len(draws)
    assert scipy.stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-6


def uploads(kind, items=12, users=6, **privacy):
    network, weights, table, devices = world(users=users, items=items)
    job = Job(task="rating", devices={"ratings": ""}, privacy=privacy)
    made = kind(Terms(job, network, items, ["devices"], ["devices"], int(devices.degrees.sum())))
    counted = made.count(devices.raters)
    made.prepare(devices.raters, table.counts.numpy()[:-1] ** 3)
    return made, devices, [network.gradients(weights, table, batch.graphs) for batch in devices.raters], counted


def test_every_upload_has_one_size_and_hides_its_real_rows_among_popular_items(monkeypatch, tmp_path):
    made, devices, _, counted = uploads(Rows, items=60, users=30, pseudo_items=10, max_degree=15)
    assert devices.degrees.max() > 15 > devices.degrees.min()
    assert counted[:-2].sum() == np.minimum(devices.degrees, 15).sum()
    decoys = []
    for batch, slots in zip(devices.raters, made.slots, strict=True):
        for row, user in enumerate(batch.users):
            items, real = slots.items[row].tolist(), min(devices.degrees[user], 15)
            assert len(set(items)) == len(items) == 25
            assert set(items[:real]) <= set(batch.graphs.items[row, : devices.degrees[user]].tolist())
            decoys += items[real:]
    counts = world(users=30, items=60)[2].counts.numpy()[:-1]
    assert scipy.stats.spearmanr(counts, np.bincount(decoys, minlength=60)).statistic > 0.3
    monkeypatch.setenv("FEDWEAVE_SECRET_FILE", str(tmp_path / "secret.json"))
    assert not torch.equal(made.slots[0].items, uploads(Rows, 60, 30, pseudo_items=10, max_degree=15)[0].slots[0].items)


def test_pseudo_rows_have_the_mean_and_whole_covariance_of_the_real_ones():
    made, devices, gradients, _ = uploads(Rows, items=4000, users=2, pseudo_items=4000, max_degree=4000)
    sent, count = made.protected(made.slots[0], gradients[0].rows)[0].numpy(), devices.degrees[0]
    real = gradients[0].rows[0, :count].numpy().T
    np.testing.assert_allclose(sent[:, :count], real)
    np.testing.assert_allclose(sent[:, count:].mean(1), real.mean(1), atol=0.12 * real.std(1).max())
    np.testing.assert_allclose(np.cov(sent[:, count:]), np.cov(real), atol=0.15 * real.var(1).max())


def test_each_device_clips_and_noises_each_number_by_itself():
    made, _, gradients, _ = uploads(Rows, items=200, users=40, laplace=0.2)
    noise = []
    for slots, found in zip(made.slots, gradients, strict=True):
        real = found.rows.gather(1, slots.places[..., None].expand(-1, -1, WIDTH))
        noise.append((made.protected(slots, found.rows).mT * made.step - real.clamp(-0.1, 0.1))[slots.real])
    assert max(one.rows.abs().max() for one in gradients) > 1
    assert scipy.stats.kstest(torch.cat(noise).ravel(), scipy.stats.laplace(scale=0.2).cdf).statistic < 0.035


def test_under_an_epsilon_no_user_moves_a_sum_by_more_than_the_clip():
    pytest.importorskip("dp_accounting")
    made, _, _, _ = uploads(PrivateDense, epsilon=2.0, clip=0.5)
    network, weights, items, devices = world(most=1)
    norms = []
    for batch in devices.raters:
        made.add(0, batch, network.gradients(weights, items, batch.graphs))
        norms.append(math.hypot(*map(np.linalg.norm, made._taken())))
    assert max(norms) == pytest.approx(0.5)
    # Balle and Wang's formula for 31 releases: the counts, and each round.
    ratio, cdf = math.sqrt(31) / made.multiplier, scipy.stats.norm.cdf
    assert cdf(ratio / 2 - 2 / ratio) - math.exp(2) * cdf(-ratio / 2 - 2 / ratio) == pytest.approx(1e-5, rel=1e-2)
    spare = math.sqrt(6 / 5)  # The shares of any five of the six devices are enough.
    assert made._released(np.zeros(20_000)).std() == pytest.approx(0.5 * made.multiplier * spare, rel=0.04)
    assert np.concatenate([made.count(devices.raters) for _ in range(99)]).std() == pytest.approx(
        made.multiplier * spare, rel=0.15
    )


def test_the_matcher_finds_the_users_with_the_closest_tokens():
    held = np.random.default_rng(0).random((20, 40)) < 0.2
    held[0] = np.arange(40) == 0
    held[1:, 0] = False
    found = matching.neighbours_of(held.sum(1), np.nonzero(held)[1], 3)
    cosines = held @ (held / np.sqrt(held.sum(1, keepdims=True))).T * (1 - np.eye(20))
    np.testing.assert_allclose(np.take_along_axis(cosines, found, 1)[1:], -np.sort(-cosines)[1:, :3])
    assert found[0].tolist() == [-1] * 3


def test_an_embedding_is_clipped_and_gets_the_noise_of_its_epsilon():
    sent = matching.noised(np.tile([30.0, -10.0], (20_000, 1)), 8.0)
    np.testing.assert_allclose(sent.mean(0), [1.5, -0.5], atol=0.04)
    assert np.abs(sent - sent.mean(0)).mean() == pytest.approx(2 * 2 / 8, rel=0.03)


def test_recall_and_ndcg_equal_a_plain_count_and_scikit_learn():
    rng = np.random.default_rng(0)
    scores, liked = rng.random((15, 30)), rng.random((15, 30)) < np.linspace(0.1, 0.6, 15)[:, None]
    liked[:, 0] = True
    best = np.argsort(-scores)[:, :12]
    found = ranking_metrics(ranking_terms(best, *np.nonzero(liked)).sum(axis=0))
    recall = np.mean(np.take_along_axis(liked, best[:, :10], 1).sum(1) / liked.sum(1))
    assert found == pytest.approx({"recall_at_10": recall, "ndcg_at_10": ndcg_score(liked, scores, k=10)})
