"""The default with a graph: a client reads other clients' sensors only as sums over groups."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sensors import forecasts, job, road

import fedweave
from fedweave.features.forecasting.groups import form_groups
from fedweave.features.forecasting.sums import SUMS, opened
from fedweave.store.model import load_model, model_path

MILD = {"sealed", "schema", "totals", "overlap"}


class Heard(dict):
    """By reader, the vectors that add up to its sums."""

    def __call__(self, receiver, sender, message):
        if message.tag == SUMS:
            self.setdefault(receiver, []).append(message.payload["vector"])


def kinds(result):
    return {one.kind for role in (*result.parties.values(), result.coordinator) for one in role.disclosed}


@pytest.mark.parametrize("clients", [2, 3, 60])
@pytest.mark.parametrize(("min_count", "least"), [(1, 3), (5, 5)])
def test_no_mix_of_a_clients_sums_stands_for_fewer_sensors_or_for_one_party(clients, min_count, least):
    rng = np.random.default_rng(clients)
    adjacency = scipy.sparse.csr_array(rng.random((60, 60)) * (rng.random((60, 60)) < 0.12))
    owners = np.arange(60) % clients
    live = rng.random(60) > 0.1
    groups = form_groups(adjacency, owners, live, min_count)
    members = groups.members.toarray()
    assert len(set(groups.readers)) > 0.9 * clients
    assert not members[:, ~live].any()
    for reader in set(groups.readers):
        own = members[groups.readers == reader]
        assert own.sum(axis=0).max() == 1
        assert own.sum(axis=1).min() >= least
        assert not own[:, owners == reader].any()
        assert min(len(set(owners[group > 0])) for group in own) >= min(2, clients - 1)
    expected = (adjacency @ members.T) * (owners[:, None] == groups.readers)
    np.testing.assert_allclose(groups.reads.toarray(), expected)


def test_a_reader_gets_just_the_sums_and_none_where_few_sensors_report(tmp_path):
    series, edges = road(9)
    series.iloc[0, 1:] = 100.0
    series.loc[30, "km03":"km08"] = [np.nan] * 5 + [50]
    heard = Heard()
    result = fedweave.run(job(series, edges, [3, 3, 3]), tmp_path, observer=heard)
    assert kinds(result) == MILD
    assert "coordinator" not in heard
    members = [
        model.own_notes["sensors"][sensor]
        for model in (load_model(model_path(tmp_path, party)) for party in "bc")
        for sensor in model.own_notes["groups"]["members"]["a"][0]
    ]
    assert len(members) == 5
    readings = series[members]
    standard = (readings.ffill() - readings[:63].mean()) / readings[:63].std()
    expected = (standard.clip(-10, 10) * 16).round().sum(axis=1) / 16 * (readings.count(axis=1) >= 3)
    assert expected[30] == 0
    np.testing.assert_allclose(opened(heard["a"]), expected, atol=1e-9)
    assert all(np.median(abs(opened([vector]))) > 1e5 for vector in heard["a"])


def test_the_batch_equals_a_real_role_for_each_sensor(tmp_path):
    series, edges = road(6)
    real = fedweave.run(job(series, edges, [1] * 6), tmp_path / "real")
    batched = fedweave.run(job(series, edges), tmp_path / "batched")
    pd.testing.assert_frame_equal(forecasts(tmp_path / "batched"), forecasts(tmp_path / "real"), rtol=0, atol=1e-6)
    assert kinds(real) == kinds(batched) == MILD
    assert all(SUMS in {topic for one in role.disclosed for topic in one.topics} for role in batched.parties.values())


def test_between_two_parties_a_sum_is_one_partys_own():
    keys = job(*road(10), [5, 5])
    disclosed = fedweave.run(keys).parties["a"].disclosed
    assert {(one.kind, one.to) for one in disclosed if SUMS in one.topics} == {
        ("update", "b"),
        ("sealed", "coordinator"),
    }


@pytest.mark.parametrize("held", [None, [3, 3, 3]])
def test_a_stored_model_keeps_its_groups_whatever_sensors_come_and_go(held, tmp_path):
    series, edges = road(9)
    fedweave.run(job(series, edges, held), tmp_path / "run")
    latest = series[71:].assign(new=series.km00 + 5)
    keys = job(latest, edges, held and [3, 3, 4])
    for party in keys.get("parties", {}).values() or [keys["devices"]]:
        party["series"] = party["series"].iloc[:, ::-1]
    fedweave.predict(tmp_path / "run", keys, tmp_path / "scores")
    known = forecasts(tmp_path / "scores").drop(index="new", level="sensor").loc[80:]
    pd.testing.assert_frame_equal(known, forecasts(tmp_path / "run").loc[80:])
    if held:
        heard = Heard()
        kept = edges[(edges.src != "km03") & (edges.dst != "km03")]
        fewer = job(series.drop(columns="km03"), kept, [3, 2, 3])
        fedweave.predict(tmp_path / "run", fewer, tmp_path / "fewer", observer=heard)
        assert not opened(heard["a"]).any()
        assert opened(heard["b"]).any()


@pytest.mark.parametrize("held", [None, [1, 3, 2]])
def test_the_sum_helps_where_only_neighbours_know_and_gives_a_fifth_of_each_away(held, tmp_path):
    noise = np.random.default_rng(0).normal(size=(1002, 5))
    names = [f"up{one}" for one in range(5)]
    series = pd.DataFrame(
        {"step": range(1000), "down": noise[:-2].sum(axis=1), **dict(zip(names, noise[2:].T, strict=True))}
    )
    edges = pd.DataFrame({"src": names, "dst": "down", "weight": 1})
    training = {"rounds": 20, "local_steps": 4, "batch_size": 128, "validate_every": 5}
    keys = job(series, edges, held, data={"directed": True}, model={"hidden": 12, "period": 0}, training=training)
    result = fedweave.run(keys, tmp_path, audit=True)
    tested = forecasts(tmp_path).query("split == 'test' and sensor == 'down'")
    errors = tested.prediction - series.down[tested.index.get_level_values("step")].to_numpy()
    assert np.sqrt(np.mean(errors**2)) < 0.6 * series.down.std()
    attacks = result.details["audit"]["attacks"]
    assert len(attacks) == (2 if held else 1)
    for attack in attacks:
        assert attack["value"] == pytest.approx(1 / 5, abs=0.08)
        assert attack["baseline"] == pytest.approx(0, abs=0.02)
