"""Who takes part in a round: selection, deadlines and drop-outs, and what a resumed run is held to."""

import numpy as np
import pytest
from torch import nn
from training.federations import Left
from training.loop_bench import PARTIES, STEPS, TRAIN, job, mean, moved, run

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import SESSION_KEYS
from fedweave.comm.quorum import MASK_KEYS, UNMASKING, VECTORS
from fedweave.errors import PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import Checkpoint
from fedweave.training.callbacks import Callbacks
from fedweave.training.plan import UPDATES

SESSION, OFF = {"min_parties": 6}, {"secure_aggregation": False}


def watched(keys):
    """Also gives the members of each step, having checked that it is their exact mean."""
    members = {}
    callbacks = Callbacks(on_update=lambda number, senders, *_: members.setdefault(number, []).extend(senders))
    played = run(keys, callbacks=callbacks, validation=True)
    weights = played.weights()
    for number in range(len(weights) - 1):
        deltas = {party: moved(party, weights[number]) for party in members.get(number, ())}
        assert weights[number + 1] == pytest.approx(weights[number] + (mean(deltas) if deltas else 0), abs=1e-10)
    return played, ["".join(members.get(number, ())) for number in range(keys.training.rounds)]


@pytest.mark.parametrize("privacy", [{}, SESSION, OFF])
def test_the_selected_give_their_exact_mean_and_the_rest_do_nothing(privacy):
    played, members = watched(job({"parties_per_round": 3, "rounds": 6}, privacy=privacy))
    assert set(map(len, members)) == {3} and len(set(members)) > 2
    for party in PARTIES:
        assert played.trainers[party].calls == STEPS * "".join(members).count(party)
    assert [len(played.asked(number, "validate")) for number in range(7)] == [0, 0, 6, 0, 6, 0, 6]
    assert played.told(members[0][0], Kind.UPDATE) == ({COORDINATOR} if privacy is OFF else set())
    assert any(one.tag == SESSION_KEYS for *_, one in played.messages) == (privacy is not OFF)


def test_masks_among_changing_parties_never_repeat():
    played = run(job({"parties_per_round": 3, "rounds": 12, "learning_rate": 1e-300}, privacy=SESSION))
    words = np.concatenate([one.payload["vector"][:15] for *_, one in played.messages if one.tag == UPDATES])
    assert len(set(words.tolist())) == len(words) == 12 * 3 * 15


@pytest.mark.parametrize(("count", "trainers"), [(2, 1), (1, 6)])
def test_too_few_to_hide_each_other_are_entered_as_update(count, trainers):
    played, (members,) = watched(job({"parties_per_round": count, "rounds": 1}))
    assert len(played.told(members[0], Kind.UPDATE)) == trainers


def test_power_of_choice_takes_the_highest_losses_and_weighs_them_equally():
    played = run(job({"parties_per_round": 2, "selection": "power-of-choice"}, privacy=SESSION))
    weights = played.weights()

    def loss(party, flat):
        x, y = TRAIN[party]
        logits = x @ flat[:-3].reshape(3, -1).T + flat[-3:]
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(y)), y])

    for number, flat in enumerate(weights[:-1]):
        candidates = sorted(played.asked(number, "poll"), key=lambda party, flat=flat: loss(party, flat))
        assert (len(candidates), sorted(candidates[2:])) == (4, played.asked(number))
        assert weights[number + 1] == pytest.approx(flat + np.mean([moved(one, flat) for one in candidates[2:]], 0))


def test_a_loaded_party_is_selected_less_but_not_never():
    keys = {"parties_per_round": 3, "selection": "quality-load", "rounds": 24}
    even, loaded = (
        run(job(keys, simulation={"slowdown": {"d": factor}}, privacy=OFF)).findings["updates"]["d"]
        for factor in (1.0, 10.0)
    )
    assert 3 <= loaded < even


@pytest.mark.parametrize("privacy", [{}, OFF])
def test_a_deadline_leaves_a_slow_party_out_and_does_not_ask_it_while_it_is_busy(privacy):
    played, members = watched(
        job({"deadline": 0.05, "rounds": 5}, simulation={"slowdown": {"b": 4.0}}, privacy=privacy)
    )
    assert (set(members), played.state.missed) == ({"acdef"}, {"b": 5})
    assert 1 < played.trainers["b"].calls / STEPS < 5
    assert played.findings["seconds"][-1] < 5 * 0.1


def test_a_vector_that_is_late_on_a_slow_link_is_not_opened():
    def wide(width):
        return nn.Sequential(nn.Linear(width, 2000), nn.Linear(2000, 3))

    # The weights take 0.64 seconds, and the vector, in fixed point, twice that.
    training = {"deadline": 1.0, "rounds": 1, "learning_rate": 1e-3, "dtype": "float32"}
    played = run(job(training, simulation={"bandwidth": {"b": 0.8}}), build=wide)
    sent = [one.tag for _, sender, one in played.messages if sender == "b"]
    assert sent[-2:] == [MASK_KEYS, VECTORS]
    assert played.findings["updates"]["b"] == 0


def test_a_deadline_is_stretched_until_enough_have_come():
    slowdown = {"a": 5.0, "b": 6.0, "c": 7.0}
    played, members = watched(job({"deadline": 0.05, "rounds": 1}, simulation={"slowdown": slowdown}))
    assert (members, played.findings["seconds"]) == (["adef"], [0, pytest.approx(0.15)])


def test_the_clock_adds_up_steps_latency_and_bytes():
    simulation = {"step_seconds": 2.0, "latency": 0.5, "bandwidth": 0.008}
    course = run(job({"rounds": 1}, "a", simulation=simulation, privacy=OFF)).findings
    sent = course["uploaded"][1] + course["downloaded"][1]
    assert course["seconds"][1] == pytest.approx(2 * STEPS + 2 * 0.5 + sent / 1000)


@pytest.mark.parametrize(("training", "privacy"), [({}, {}), ({}, OFF), ({"parties_per_round": 4}, {})])
def test_drop_outs_repeat_and_no_weights_are_validated_twice(training, privacy):
    keys = job(training | {"rounds": 8, "validate_every": 1}, simulation={"dropout": 0.35}, privacy=privacy)
    played, members = watched(keys)
    assert "" in members and min(map(len, filter(None, members))) >= 3
    weights = played.weights()
    judged = [weights[number].tobytes() for number, row in enumerate(played.state.history) if row[1] is not None]
    assert len(set(judged)) == len(judged) > 1
    if privacy is OFF:
        assert run(keys, validation=True).findings == played.findings


@pytest.mark.parametrize("keys", [{"parties_per_round": 3}, {"aggregation": "median"}, {"strategy": "fedbuff"}])
def test_the_rest_go_on_when_a_party_leaves_and_stop_when_three_do(keys):
    def leaving(parties):
        def tamper(party, tag, payload):
            if party in parties:
                raise Left
            return payload

        return tamper

    played = run(job(keys | {"rounds": 6}), tamper=leaving("c"), validation=True)
    assert played.findings["updates"]["c"] == 0 and sum(played.findings["updates"].values()) >= 12
    with pytest.raises(PartyGoneError, match="too few remain"):
        run(job(keys | {"rounds": 6}), tamper=leaving("bcd"), validation=True)


def stored(path, **hooks):
    checkpoint = Checkpoint(path / "checkpoint")
    if checkpoint.path.exists():
        checkpoint.restore()
    return Callbacks(checkpoint=checkpoint, **hooks)


def killed(keys, path, at=3, **options):
    """Leaves the checkpoint as it was on the disk at the start of that round."""
    snapshot = []

    def kill(title, done, total):
        if done == at:
            snapshot.append((path / "checkpoint").read_bytes())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(keys, callbacks=stored(path, progress=kill), **options)
    (path / "checkpoint").write_bytes(snapshot[0])


@pytest.mark.parametrize(
    ("training", "simulation"),
    [
        ({"strategy": "fedyogi", "parties_per_round": 3}, {}),
        ({"parties_per_round": 3, "selection": "power-of-choice"}, {}),
        ({"parties_per_round": 3, "selection": "quality-load"}, {"slowdown": {"a": 3.0}}),
        ({"aggregation": "median"}, {"dropout": 0.3}),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, training, simulation):
    keys = job(training | {"rounds": 5}, simulation=simulation, privacy={} if "dropout" in simulation else SESSION)
    killed(keys, tmp_path, validation=True)
    resumed, unbroken = run(keys, callbacks=stored(tmp_path), validation=True), run(keys, validation=True)
    assert resumed.state.history == unbroken.state.history
    assert resumed.findings["updates"] == unbroken.findings["updates"]


@pytest.mark.parametrize("training", [{"parties_per_round": 5}, {"deadline": 1.0}])
def test_a_round_that_may_have_been_opened_is_not_opened_without_one_of_its_members(tmp_path, training):
    keys, tags = job(training), set()
    killed(keys, tmp_path, at=1)
    member = stored(tmp_path).checkpoint.stages[0].opened[UPDATES][0]

    def tamper(party, tag, payload):
        if (party, tag) == (member, VECTORS):
            raise Left
        tags.add(tag)
        return payload

    with pytest.raises(PartyGoneError, match="may have been summed"):
        run(keys, callbacks=stored(tmp_path), tamper=tamper)
    assert VECTORS in tags and UNMASKING not in tags


def test_a_party_that_was_late_is_not_added_when_the_round_is_replayed(tmp_path):
    killed(job({"deadline": 0.05}, simulation={"slowdown": {"b": 9.0}}), tmp_path, at=1)
    played = run(job({"deadline": 0.05}), callbacks=stored(tmp_path))
    assert [played.asked(number) for number in (0, 1)] == [list("acdef"), list(PARTIES)]
