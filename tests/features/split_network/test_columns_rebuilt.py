"""What the other roles of a split network can work out of a party's columns, and what a run says of that."""

import kit
import numpy as np
import pytest
import torch
import views
from scipy.optimize import least_squares

import fedweave
from fedweave.features.split_network import steps
from fedweave.features.split_network.attacks import behind_the_server, from_known_rows
from fedweave.features.split_network.model import Bottom, Middle
from fedweave.privacy.noise import FILE_VARIABLE
from fedweave.runs.outputs import render

SHORT = {"training": {"rounds": 1}, "privacy": {"alignment": "matcher"}}


def two_parties(rows):
    parties, table = views.table_views(rows)
    del parties["c"]
    return views.job(parties, "classification", model={"hidden": 64}, **SHORT), table


def first_messages(job):
    seen = {}
    fedweave.run(job, observer=lambda to, sender, message: seen.setdefault((to, message.tag), message.payload))
    return seen


def rebuilt_by_the_holder(job, seen, table):
    """The share of the first batch's rows that it finds, with the weights that it can draw on its own machine."""
    job = fedweave.load_job(job)
    with torch.random.fork_rng(devices=[]):
        steps.draw_privately(job, steps.SERVER)
        server = Middle(2, 16, 64, combine="concat", layers=1, dropout=0)
        steps.draw_privately(job, steps.FIRST_BOTTOM + 1)
        bottom = Bottom(2, 64, 16).double().requires_grad_(False)
    weights = {name: one.numpy() for name, one in server.state_dict().items()}
    embeddings = behind_the_server(seen["a", steps.HIDDEN]["values"], weights, "concat", [None, None], 16)[:10, 1]

    def miss(x, embedding):
        return bottom(bottom.initial(torch.tensor(x).view(-1, 2)), None).squeeze().numpy() - embedding

    starts = np.random.default_rng(0).normal(size=(2000, 2))
    guesses = []
    for one in embeddings:
        nearest = starts[np.square(miss(starts, one)).sum(axis=1).argmin()]
        guesses.append(least_squares(miss, nearest, args=[one], max_nfev=30).x)
    columns = table[["q", "r"]].to_numpy()
    truth = ((columns - columns.mean(axis=0)) / columns.std(axis=0))[seen["b", steps.ORDERS]["rows"][:10]]
    return np.mean(np.abs(guesses - truth).max(axis=1) < 0.05)


def test_the_jobs_seed_does_not_give_the_weights_that_rebuild_a_partners_columns(tmp_path, monkeypatch):
    job, table = two_parties(100)
    seen = first_messages(job)
    assert rebuilt_by_the_holder(job, seen, table) == 1  # With the victims' own secret.
    monkeypatch.setenv(FILE_VARIABLE, str(tmp_path / "the holder's machine"))
    assert rebuilt_by_the_holder(job, seen, table) == 0


def test_a_run_repeats_on_one_machine_and_its_model_predicts_with_no_secret(tmp_path, monkeypatch):
    job = two_parties(60)[0] | {"model": {"dropout": 0.3}}
    for name in ("run", "again"):
        fedweave.run(job, tmp_path / name)
    np.testing.assert_array_equal(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"))
    monkeypatch.setenv(FILE_VARIABLE, str(tmp_path / "secret.json"))
    fedweave.predict(tmp_path / "run", job, tmp_path / "later")
    assert not (tmp_path / "secret.json").exists()
    fedweave.run(job, tmp_path / "elsewhere")
    assert np.abs(kit.scores(tmp_path / "elsewhere") - kit.scores(tmp_path / "run")).max() > 0.01


def readers(party):
    return {one.to for one in party.disclosed if one.kind == "embeddings" and steps.EMBEDDINGS in one.topics}


def test_the_ledger_the_check_and_the_report_name_who_can_read_a_partys_embeddings(tmp_path):
    job = views.job(views.table_views(60)[0], "classification", **SHORT)
    result = fedweave.run(job, tmp_path / "run")
    assert readers(result.parties["b"]) == {"a", "c", "coordinator"}
    assert readers(fedweave.predict(tmp_path / "run", job, tmp_path / "later").parties["b"]) == {"a", "coordinator"}
    assert "The embeddings of b reached a, c and coordinator. Much of its columns can be rebuilt" in render(result)
    assert any("rebuild much of their columns" in warning for warning in fedweave.check(job).warnings)


def rebuilt(result, victim="b"):
    """By attacker, and by whether it knew some rows."""
    attacks = [one for one in result.details["audit"]["attacks"] if one["attack"] == "feature recovery"]
    return {(one["role"], "known rows" in one["source"]): one for one in attacks if one["victim"] == victim}


def test_the_audit_rebuilds_columns_unless_the_embeddings_have_noise():
    pytest.importorskip("dp_accounting")
    job, table = two_parties(400)
    job["parties"]["b"]["table"] = table[["id"]].assign(q=table.q.rank(), r=table.r.rank())
    plain = rebuilt(fedweave.run(job, audit=True))
    assert set(plain) == {(role, knows) for role in ("a", "coordinator") for knows in (False, True)}
    for (_, knows), one in plain.items():
        assert one["succeeded"]
        assert (0.85 if knows else 0.5) < one["interval"][0] < one["value"] < one["interval"][1]
        assert one["baseline"] < 0.3
    noisy = fedweave.run(job, audit=True, overrides={"privacy.total_epsilon": 0.5})
    assert [one["succeeded"] for one in rebuilt(noisy).values()] == [False] * 4
    assert "can be rebuilt from them" not in render(noisy)
    assert not any("rebuild much" in warning for warning in noisy.warnings)


def test_the_audit_finds_the_embeddings_of_all_rows_after_the_parties_were_valued():
    keys = {"privacy.unit": "label", "privacy.epsilon": 1.0, "report.contributions": True}
    found = rebuilt(fedweave.run(two_parties(200)[0], audit=True, overrides=keys))
    assert found["a", True]["cases"] == 150
    assert found["a", True]["value"] > 0.9


@pytest.mark.parametrize("combine", ["concat", "mean", "regression"])
@pytest.mark.parametrize("layers", [0, 1, 2])
def test_the_holder_undoes_the_servers_layers(combine, layers):
    torch.manual_seed(0)
    middle = Middle(2, 4, 8, combine=combine, layers=layers, dropout=0).double().requires_grad_(False)
    if middle.shares is not None:
        middle.shares.uniform_(0.2, 1)
    own, theirs = torch.randn(2, 5, 4, dtype=torch.float64) / 2
    weights = {name: one.numpy() for name, one in middle.state_dict().items()}
    found = behind_the_server(middle([own, theirs]).numpy(), weights, combine, [own.numpy(), None], 4)
    np.testing.assert_allclose(found[:, 1], theirs, atol=1e-7)


def test_known_rows_give_a_linear_map_exactly_and_make_nothing_of_noise():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(200, 10))
    columns = inputs @ rng.normal(size=(10, 3)) + 5
    np.testing.assert_allclose(from_known_rows(inputs, columns[:30]), columns[30:], atol=1e-4)
    assert from_known_rows(inputs, rng.normal(size=(12, 30))).var(axis=0).mean() < 0.1
