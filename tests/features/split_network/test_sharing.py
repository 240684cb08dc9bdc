"""The secret-shared layer against Python's integers and its plaintext twin."""

import kit
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import views
from features.split_network import twin

import fedweave
from fedweave.crypto import shares
from fedweave.features.split_network import joint
from fedweave.names import COORDINATOR
from fedweave.store.model import load_model, model_path


def dealt(secret, count, rng):
    others = [rng.integers(2**64, size=secret.shape, dtype=np.uint64) for _ in range(count - 1)]
    return [secret - np.sum(others, axis=0), *others]


def test_products_wrap_as_integers_do():
    rng = np.random.default_rng(0)
    left, right = (rng.integers(2**64, size=shape, dtype=np.uint64) for shape in ((5, 7), (7, 3)))
    left[0], right[:, 0] = 2**64 - 1, 2**64 - 1
    expected = (left.astype(object) @ right.astype(object)) % 2**64
    for form in (left, scipy.sparse.csr_array(left)):
        assert shares.product(form, right).tolist() == expected.tolist()


@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_truncation_is_off_by_one_step_at_most_for_any_number_of_parties(count):
    rng = np.random.default_rng(count)
    values = np.append(rng.integers(-(2**62) + 1, 2**62, 20_000), [0, 1, -1, 2**62 - 1, -(2**62) + 1])
    masks = dealt(shares.truncation_masks(rng.integers(2**64, size=len(values), dtype=np.uint64)), count, rng)
    parts = zip(dealt(values.view(np.uint64), count, rng), masks, strict=True)
    opened = np.sum([shares.masked(*part, first=index == 0) for index, part in enumerate(parts)], axis=0)
    result = np.sum([shares.truncated(opened, own, first=index == 0) for index, own in enumerate(masks)], axis=0)
    assert set((result.view(np.int64) - (values >> shares.FRACTION_BITS)).tolist()) <= {0, 1}


def uneven_graphs(count):
    """One party lacks some nodes, and with four, one has edges only."""
    parties = views.graph_views(count, nodes=60)
    parties["b"]["nodes"] = parties["b"]["nodes"][5:]
    if count == 4:
        del parties["d"]["nodes"]
    return parties


@pytest.mark.parametrize("data", [2, 3, 4, "tables"])
def test_a_whole_run_equals_its_plaintext_twin(data, tmp_path, monkeypatch):
    training = {"optimizer": "sgd", "learning_rate": 0.3, "weight_decay": 0.01, "rounds": 8, "dtype": "float64"}
    parties, task = (
        (views.table_views(90)[0], "classification")
        if data == "tables"
        else (uneven_graphs(data), "node-classification")
    )
    keys = {"model": {"initial": "joint"}, "privacy": {"alignment": "matcher"}}
    job = views.job(parties, task, **keys, training=training | ({"batch_size": 20} if data == "tables" else {}))
    twin.same_start(monkeypatch.setattr)
    shared = fedweave.run(job, tmp_path / "shared")
    fedweave.predict(tmp_path / "shared", job, tmp_path / "again")
    twin.in_the_clear(monkeypatch.setattr)
    plain = fedweave.run(job, tmp_path / "plain")
    first, again, in_clear = (
        kit.predictions(tmp_path / name).filter(like="score_").replace("", "nan").to_numpy(float)
        for name in ("shared", "again", "plain")
    )
    np.testing.assert_allclose(first, in_clear, atol=1e-4)
    np.testing.assert_allclose(first, again, atol=1e-9)
    losses = [result.curves["federated"].train_loss[:-1] for result in (shared, plain)]
    np.testing.assert_allclose(*losses, atol=1e-5)
    assert losses[0][-1] < 0.9 * losses[0][0]


def test_no_role_sees_the_weights_and_the_dealer_no_masked_value(tmp_path):
    seen = []
    job = views.job(views.graph_views(3, 60), model={"initial": "joint"}, training={"rounds": 3})
    fedweave.run(job, tmp_path / "run", observer=lambda *arrival: seen.append(arrival))
    assert not {joint.MASKED, joint.OPENED} & {message.tag for to, _, message in seen if to == COORDINATOR}
    stored = [load_model(model_path(tmp_path / "run", name)).own["bottom for a/share"] for name in "abc"]
    assert np.abs(shares.decode(np.sum(stored, axis=0))).max() < 5
    opened = [message.payload["values"].ravel() for _, _, message in seen if message.tag == joint.MASKED]
    # A value in the clear would be small. A uniform one is below 2^48 once in 2^15 times.
    for values in (*(share.ravel() for share in stored), *opened):
        assert np.mean(np.abs(values.view(np.int64)) < 2**48) < 0.15


def test_members_decay_their_shares_alike_if_only_one_has_sparse_columns(tmp_path):
    parties, table = views.table_views(90)
    words = pd.DataFrame(np.eye(90, dtype=int)).add_prefix("word")
    parties["b"]["table"] = pd.concat([table[["id"]], words], axis=1)
    job = views.job(parties, "classification", model={"initial": "joint"}, training={"rounds": 2})
    fedweave.run(job | {"privacy": {"alignment": "matcher"}}, tmp_path)
    stored = [load_model(model_path(tmp_path, name)).own["bottom for a/share"] for name in "abc"]
    assert np.abs(shares.decode(np.sum(stored, axis=0))).max() < 5
