"""What a resumed run may repeat and what it may not: noise, masks, and where each role's state lies."""

import json

import numpy as np
import pytest
import resume_kit
from federation.memory import deploy
from resume_kit import JOBS, ROUNDS, SMALL_TREES, Stop, columns, graph_views, killed_run, resumed_run, shorten_keys

import fedweave
from fedweave.errors import FedweaveError
from fedweave.names import COORDINATOR
from fedweave.privacy import noise
from fedweave.runs.resume import BEGAN_AGAIN
from fedweave.store.ownership import ACCOUNTS, SNAPSHOTS
from fedweave.store.snapshots import Snapshots

LABEL_DP = {"unit": "label", "epsilon": 2.0}


class Messages:
    """An observer that keeps the payloads with these tags, and stops the run at one of them."""

    def __init__(self, *tags, sender=None, stop_at=None):
        self.tags, self.sender, self.stop_at, self.payloads = tags, sender, stop_at, []

    def __call__(self, receiver, sender, message):
        if message.tag in self.tags and self.sender in (None, sender):
            self.payloads.append(message.payload)
            if len(self.payloads) == self.stop_at:
                raise Stop


def stopped(keys, out, messages):
    with pytest.raises(Stop):
        fedweave.run(keys, out, observer=messages)
    return messages.payloads


def stop_before_writing(keys, out, monkeypatch, observer=None):
    def stop(*arguments, **options):
        raise Stop

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr("fedweave.runs.run.summarise", stop)
        fedweave.run(keys, out, observer=observer)


def split_network(**privacy):
    keys = columns("mlp", "split_network", privacy=privacy).keys()
    keys["training"]["batch_size"] = 1000
    return keys


@pytest.mark.needs("boosting")
def test_a_resumed_run_on_shares_repeats_no_seed_and_no_masked_value(tmp_path):
    keys = JOBS["sealed trees"].keys()
    tags = "the dealer's seed", "masked values"
    before = stopped(keys, tmp_path, Messages(*tags, stop_at=3000))
    after = Messages(*tags)
    assert resumed_run(keys, tmp_path, observer=after)[1][0] > 0
    first, second = (
        {array.tobytes() for payload in payloads for array in payload.values() if array.nbytes >= 16}
        for payloads in (before, after.payloads)
    )
    assert min(len(first), len(second)) > 100
    assert not first & second


@pytest.mark.needs("vertical_linear")
def test_shares_are_not_put_beside_rows_in_another_order(tmp_path, monkeypatch):
    keys = JOBS["sealed linear"].keys()
    killed_run(keys, tmp_path / "run", 5)
    monkeypatch.setenv(noise.FILE_VARIABLE, str(tmp_path / "another.json"))
    with pytest.raises(fedweave.InputError, match="a has another secret than when the run began"):
        fedweave.run(keys, tmp_path / "run", resume=True)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        pytest.param("split network", "1.*", marks=pytest.mark.needs("split_network")),
        pytest.param("peers", "1-sums.*", marks=[pytest.mark.needs("nodes"), pytest.mark.slow]),
    ],
)
def test_while_one_roles_checkpoints_are_missing_the_others_keep_theirs(tmp_path, name, files):
    keys, folder = JOBS[name].keys(), tmp_path / "run" / SNAPSHOTS
    killed_run(keys, tmp_path / "run", 5)
    away = {path: path.rename(tmp_path / path.name) for path in list(folder.glob(files))}
    others = sorted(folder.iterdir())
    with pytest.raises(fedweave.InputError, match=r"a checkpoint that [ac] has is missing at b; restore"):
        fedweave.run(keys, tmp_path / "run", resume=True)
    assert sorted(folder.iterdir()) == others
    for path, moved in away.items():
        moved.rename(path)
    assert resumed_run(keys, tmp_path / "run")[1][0] == 4


@pytest.mark.slow
@pytest.mark.needs("split_network")
def test_a_run_that_was_stopped_in_its_first_save_begins_again(tmp_path):
    keys = JOBS["split network"].keys()
    killed_run(keys, tmp_path / "run", 3)
    (first,) = (tmp_path / "run" / SNAPSHOTS).glob("1.*")
    first.unlink()
    result, rounds = resumed_run(keys, tmp_path / "run")
    assert rounds[0] == 0 and BEGAN_AGAIN in result.warnings


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(job, marks=[pytest.mark.needs(job.feature), *[pytest.mark.slow] * bool(number)], id=job.feature)
        for number, job in enumerate(
            [
                resume_kit.transfer(**LABEL_DP),
                columns("boosted-trees", "boosting", model=SMALL_TREES, privacy=LABEL_DP),
                columns("mlp", "split_network", privacy=LABEL_DP),
            ]
        )
    ],
)
def test_labels_are_randomised_once(tmp_path, monkeypatch, job):
    draws = []
    sample = noise.poisson_sample
    monkeypatch.setattr(noise, "poisson_sample", lambda *arguments: draws.append(arguments) or sample(*arguments))
    shorten_keys(job.keys(), monkeypatch)
    stop_before_writing(job.keys(), tmp_path, monkeypatch)
    assert len(draws) == 1
    fedweave.run(job.keys(), tmp_path, resume=True)
    assert len(draws) == 1


@pytest.mark.needs("split_network")
def test_rounds_that_were_lost_under_noise_stay_spent(tmp_path):
    keys = split_network(total_epsilon=50.0)
    tags = ["which rows train, validate or are scored"]
    orders = stopped(keys, tmp_path, Messages(*tags, stop_at=40))
    spent = json.loads((tmp_path / ACCOUNTS / "1.json").read_text())["spent"]["embeddings 0"][2]
    later = Messages(*tags)
    result, rounds = resumed_run(keys, tmp_path, observer=later)
    assert 0 < rounds[0] <= spent
    asked = [order["rows"] for order in [*orders, *later.payloads] if order["do"] in ("train", "score")]
    # Each order goes to three roles.
    assert np.bincount(np.concatenate(asked)).max() / 3 <= ROUNDS + 1
    # The stop may come between two parties' releases. The one that is ahead uses its budget up.
    guarantees = [one for party in result.parties.values() for one in party.dp]
    assert max(one["releases"] for one in guarantees) == ROUNDS + 1
    assert max(one["epsilon"] for one in guarantees) <= 50
    assert len(result.curves["federated"].train_loss) < ROUNDS + 1


@pytest.mark.slow
@pytest.mark.needs("split_network")
@pytest.mark.parametrize("once", [False, True])
def test_what_settled_weights_have_released_is_sent_again_as_it_was(tmp_path, monkeypatch, once):
    keys = split_network(total_epsilon=50.0, release_once=once)
    before, after = Messages("embeddings", sender="b"), Messages("embeddings", sender="b")
    stop_before_writing(keys, tmp_path, monkeypatch, before)
    result = fedweave.run(keys, tmp_path, resume=True, observer=after)
    (again,) = after.payloads
    np.testing.assert_array_equal(again["values"], before.payloads[-1]["values"])
    assert result.parties["b"].dp[0]["epsilon"] <= 50


@pytest.mark.slow
@pytest.mark.needs("split_network")
def test_a_row_that_is_released_once_has_one_value_over_a_stop(tmp_path):
    keys = split_network(total_epsilon=50.0, release_once=True)
    before = stopped(keys, tmp_path, Messages("embeddings", sender="b", stop_at=1))
    after = Messages("embeddings", sender="b")
    fedweave.run(keys, tmp_path, resume=True, observer=after)
    assert len({row.tobytes() for payload in [*before, *after.payloads] for row in payload["values"][0]}) == 200


@pytest.mark.slow
@pytest.mark.needs("split_network")
def test_a_shared_first_layer_goes_on_from_its_shares(tmp_path):
    keys = graph_views("vfgnn", "split_network", model={"initial": "joint"}).keys()
    killed_run(keys, tmp_path / "run", 5)
    snapshots = Snapshots(tmp_path / "run" / SNAPSHOTS, "0")
    lost = snapshots.load(max(snapshots.marks))["loop"].history
    curve = resumed_run(keys, tmp_path / "run")[0].curves["federated"]
    assert curve.validation_loss[:4] == [loss for _, loss, _ in lost]
    assert curve.train_loss[4] < curve.train_loss[1]


@pytest.mark.slow
@pytest.mark.needs("boosting")
@pytest.mark.parametrize("victim", ["b", COORDINATOR])
def test_across_machines_each_role_keeps_its_own_state_until_all_have_finished(federation, tmp_path, victim):
    keys = JOBS["sealed trees"].keys() | {"federation": {"timeout": 2}}
    for party in "abc":
        federation.allow(party, disclose=["overlap", "totals", "results"])
    job = deploy(federation, keys)
    federation.kill(
        victim, "that a round is saved" if victim == "b" else "dealt values", after=1 if victim == "b" else 18
    )
    with pytest.raises(FedweaveError, match="--resume"):
        federation.train(job)
    folders = [federation.sites[party] / SNAPSHOTS / "run" for party in "abc"]
    assert all(Snapshots(folder, "party").marks for folder in folders)
    dealer = Snapshots(federation.home / "runs" / "run" / SNAPSHOTS, COORDINATOR)
    assert {dealer.load(mark)["state"]["margins"]["own share"].size for mark in dealer.marks} == {0}

    result = federation.train(job, resume=True).result
    assert BEGAN_AGAIN not in result.warnings
    fedweave.run(keys, tmp_path / "local")
    local = (tmp_path / "local" / "parties" / "a" / "predictions.csv").read_text()
    assert (federation.sites["a"] / "runs" / "run" / "parties" / "a" / "predictions.csv").read_text() == local
    assert not any(folder.exists() for folder in folders)


@pytest.mark.slow
@pytest.mark.needs("split_network")
def test_under_noise_a_kill_during_any_write_leaves_a_run_that_ends_within_its_budget(tmp_path, monkeypatch):
    keys = split_network(total_epsilon=50.0)
    keys["training"]["rounds"] = 3
    copies = resume_kit.moments(keys, tmp_path / "unbroken", monkeypatch)
    for copy in copies[::4]:
        result = fedweave.run(keys, copy, resume=True)
        assert max(one["epsilon"] for party in result.parties.values() for one in party.dp) <= 50


@pytest.mark.needs("nodes")
def test_no_peer_draws_its_noisy_sums_before_all_have_finished_the_encoder(monkeypatch):
    from fedweave.features.nodes import private

    events = []
    take_part, draw = private.take_part, private._draw_sums
    monkeypatch.setattr(
        private, "take_part", lambda *given, **named: [take_part(*given, **named), events.append("trained")][0]
    )
    monkeypatch.setattr(private, "_draw_sums", lambda *given: events.append("drawn") or draw(*given))
    keys = JOBS["peers"].keys() | {"privacy": {"unit": "edge", "epsilon": 4}, "training": {"rounds": 2}}
    fedweave.run(keys)
    assert events[:4] == ["trained"] * 3 + ["drawn"]
