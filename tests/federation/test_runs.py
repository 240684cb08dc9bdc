"""Runs and predictions across sites: faults, resuming, the monthly cycle, and what the relay sees."""

import json
import shutil
import time

import kit
import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy, predictions, stored
from federation.relay import findings, telltale_toy

import fedweave
from fedweave.comm import wire
from fedweave.comm.disclosure import Kind
from fedweave.errors import FedweaveError, InputError
from fedweave.names import COORDINATOR
from fedweave.runs.federation.recording import read_recording, recorder
from fedweave.store.ownership import MANIFEST

HASTY = {"federation": {"timeout": 2}}
SCORES = {"privacy": {"cross_edges": "scores", "folds": 2}}


def keys_for(toy=None, **tables):
    tables["training"] = {"rounds": 6, "checkpoint_every": 2} | tables.get("training", {})
    return kit.job((toy or kit.toy()).parties(), **tables)


def allow(federation, *kinds):
    for party in federation.sites:
        federation.allow(party, disclose=list(kinds))


def crash(mailbox):
    raise RuntimeError


def test_each_site_gets_its_own_report_and_the_submitter_the_totals(federation, tmp_path):
    keys = keys_for()
    local = fedweave.run(keys, compare=True)
    result = federation.train(deploy(federation, keys), out=tmp_path / "out", compare=True).result
    assert (result.scope, result.parties, result.model_version) == ("coordinator", {}, local.model_version)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [MANIFEST, "report.html", "result.json"]
    for arm in ("alone", "federated"):
        assert result.test[arm]["accuracy"] == pytest.approx(local.test[arm]["accuracy"])
        for party in "abc":
            own = stored(federation, party, "runs/run/result.json")["parties"]
            assert {name: one["test"][arm] for name, one in own.items()} == {party: local.parties[party].test[arm]}
    with pytest.raises(InputError, match="a run named run has finished"):
        federation.train(deploy(federation, keys), resume=True)


def test_a_large_model_crosses_in_pieces_or_is_refused_with_size_limit_and_setting(federation):
    keys = keys_for(model={"name": "mlp", "hidden": 1600, "layers": 3}, training={"rounds": 1})
    job = deploy(federation, keys | {"federation": {"piece_size": 10**6}})
    assert federation.train(job).result.model_version == fedweave.run(keys).model_version
    assert max(len(frame) for _, _, frame in read_recording(federation.started[0].recording)) > 10**7
    assert 10**6 < federation.largest_packet < 1.01 * 10**6
    told = r"a message of [\d,]{10} bytes from %s to \w+ is over the limit of %s bytes; raise federation.message_limit"
    with pytest.raises(InputError, match=told % ("coordinator", "1,000,000")):
        federation.train(job, "small", overrides={"federation.message_limit": 10**6})


def test_a_partys_message_over_the_limit_is_refused_likewise(federation):
    toy = kit.toy()
    toy.nodes["note"] = np.where(toy.owner == "b", "long " * 20_000, "short")
    job = deploy(federation, keys_for(toy, federation={"message_limit": 2**16}))
    told = r"b refused: a message of 100,\d+ bytes from b to coordinator is over the limit of 65,536 bytes; raise fed"
    with pytest.raises(InputError, match=told):
        federation.train(job)


def test_a_slow_party_is_kept_and_the_order_of_replies_changes_nothing(federation):
    def dawdle(seconds):
        def action(mailbox):
            with mailbox.waiting():
                time.sleep(seconds)

        return action

    keys = keys_for(privacy={"min_parties": 2}, **HASTY)
    allow(federation, "update")
    federation.when("a", "masked vectors", dawdle(3 * HASTY["federation"]["timeout"]), after=2)
    federation.when("b", "masked vectors", dawdle(0.5), after=2)
    result = federation.train(deploy(federation, keys)).result
    assert (result.missed_rounds, result.model_version) == ({}, fedweave.run(keys).model_version)


def test_a_run_that_needs_everyone_names_who_left_and_resumes_with_a_whole_ledger(federation, tmp_path):
    def lose_power(mailbox):
        shutil.copytree(federation.sites["b"] / "ledgers", tmp_path / "as it was")
        mailbox.die()

    def sent_by_b(job):
        return [len(frame) for sender, _, frame in read_recording(job.recording) if sender == "b"]

    keys = keys_for(**HASTY)
    job = deploy(federation, keys)
    federation.when("b", "model updates", lose_power, after=3)
    with pytest.raises(FedweaveError, match=r"b was silent for 2 s\n.* waited for b, which left the run\n.*--resume"):
        federation.train(job)
    assert "the coordinator ended the job: b was silent for 2 s" in federation.log("a")
    shutil.copytree(tmp_path / "as it was", federation.sites["b"] / "ledgers", dirs_exist_ok=True)
    with pytest.raises(InputError, match="run is unfinished; add --resume"):
        federation.train(job)
    assert federation.train(job, resume=True).result.model_version == fedweave.run(keys).model_version

    # The ledger also has the update that had passed the gate when the site died.
    first, last = federation.started[0], federation.started[-1]
    frames = (frame for sender, _, frame in read_recording(first.recording) if sender == "b")
    lost = next(len(frame) for frame in frames if b'"model updates"' in frame)
    ledger = stored(federation, "b", "ledgers/train-run.json")["ledger"]
    assert ledger["bytes_sent"] == sum(sent_by_b(first)) + lost + sum(sent_by_b(last))
    keys_seen = [
        {frame for _, _, frame in read_recording(one.recording) if b'"public keys"' in frame} for one in (first, last)
    ]
    assert len(keys_seen[0] | keys_seen[1]) == 12


def test_a_run_that_cannot_resume_is_not_told_to(federation):
    job = deploy(federation, keys_for(training={"strategy": "fedbuff"}, **HASTY))
    for party in "abc":
        federation.allow(party, disclose=["update"])
    federation.kill("b", "model updates", after=3)
    with pytest.raises(FedweaveError, match="b, which left the run") as caught:
        federation.train(job)
    assert "--resume" not in str(caught.value)
    assert not list(federation.home.rglob("checkpoint.safetensors"))
    federation.kill(COORDINATOR, "model weights", after=3)
    with pytest.raises(FedweaveError, match=r"the coordinator left the run.*submit it again$"):
        federation.train(job)


def test_the_sites_end_when_the_coordinator_dies_and_a_resumed_run_is_not_approved_again(federation):
    keys = keys_for(**HASTY, **SCORES)
    job = deploy(federation, keys)
    allow(federation, "overlap", "scores")
    federation.kill(COORDINATOR, "model weights", after=33)
    with pytest.raises(FedweaveError, match=r"the coordinator left the run.*--resume"):
        federation.train(job)
    assert all("the coordinator was silent for 2 s" in federation.log(party) for party in "abc")
    federation.allow("a", approval="ask")
    assert federation.train(job, resume=True).result.model_version == fedweave.run(keys).model_version


def test_resuming_refuses_changed_settings_and_data_and_a_lost_record(federation):
    toy = kit.toy()
    job = deploy(federation, keys_for(toy))
    federation.when("a", "model updates", crash, after=3)
    with pytest.raises(FedweaveError, match="a stopped on an error"):
        federation.train(job)
    with pytest.raises(InputError, match=r"training\.learning_rate has changed since the run stopped"):
        federation.train(job, resume=True, overrides={"training.learning_rate": 0.5})
    toy.nodes.loc[toy.owner == "c", "x0"] += 1
    deploy(federation, keys_for(toy))
    with pytest.raises(InputError, match="c refused: --resume: the data of c has changed"):
        federation.train(job, resume=True)
    (federation.sites["c"] / "ledgers/train-run.json").unlink()
    with pytest.raises(InputError, match="c refused: it has no record of run"):
        federation.train(job, resume=True)

    # An attempt to start afresh gives the checkpoint up even if it fails, since the sites forget the old data.
    with pytest.raises(InputError, match="b refused"):
        federation.train(job, overwrite=True, overrides={"parties.b.nodes": "payroll"})
    done = federation.train(job, resume=True)
    assert done.notes[0].startswith("There was no checkpoint to resume from")
    assert done.result.model_version == fedweave.run(keys_for(toy)).model_version
    assert len(list((federation.sites["a"] / "ledgers").glob("train-run.*.json"))) >= 1


def test_a_party_that_fails_after_training_gets_the_model_by_resuming(federation):
    keys = keys_for(**SCORES)
    job = deploy(federation, keys)
    allow(federation, "overlap", "scores")
    federation.when("c", "number of test rows", crash)
    with pytest.raises(FedweaveError, match=r"(?s)c stopped on an error.*--resume"):
        federation.train(job)
    result = federation.train(job, resume=True).result
    versions = {stored(federation, party, "runs/run/result.json")["model_version"] for party in "abc"}
    assert versions == {result.model_version} == {fedweave.run(keys).model_version}


def test_the_result_says_who_left_and_why_and_that_party_is_in_the_next_run(federation):
    job = deploy(federation, keys_for(privacy={"min_parties": 2}, **HASTY))
    allow(federation, "update")
    federation.kill("c", "masked vectors", after=2)
    done = federation.train(job)
    assert done.result.missed_rounds == {"c": 4}
    assert done.result.warnings[0] == "c was silent for 2 s, and has no results from this job"
    assert done.notes[-1] == f"{done.result.warnings[0]}."
    assert not (federation.sites["c"] / "runs/run").exists()
    result = federation.train(job, "next", start_from="run").result
    assert stored(federation, "c", "runs/next/result.json")["model_version"] == result.model_version


def test_a_party_that_returns_is_taken_back(federation):
    job = deploy(federation, keys_for(privacy={"min_parties": 2}, **HASTY))
    allow(federation, "update")
    federation.kill("c", "masked vectors", after=1)
    federation.when("a", "masked vectors", lambda mailbox: federation.returning.add("c"), after=2)
    done = federation.train(job)
    assert done.notes[0] == "c was silent for 2 s. A party has come back: regrouping in round 4."
    assert done.result.missed_rounds == {"c": 2}
    assert stored(federation, "c", "runs/run/result.json")["model_version"] == done.result.model_version


def test_a_submitter_follows_its_job_through_an_outage_but_not_without_end(federation):
    job = deploy(federation, keys_for(training={"rounds": 1}))
    federation.unanswered = 2
    assert federation.train(job).result.members == ["a", "b", "c"]
    assert len(federation.started) == 1
    federation.unanswered = 1000
    with pytest.raises(FedweaveError, match="the coordinator has left or cannot be reached"):
        federation.train(job, "again")


def test_peers_name_a_party_that_leaves(federation):
    job = deploy(federation, keys_for(topology="peers"))
    federation.when("b", "public keys", crash, after=1)
    with pytest.raises(FedweaveError, match="b stopped on an error"):
        federation.train(job)
    with pytest.raises(InputError, match="no coordinator keeps a model"):
        federation.train(job, start_from="earlier")


@pytest.mark.slow
def test_a_run_goes_on_from_an_earlier_one_with_a_new_member(federation, tmp_path):
    tables = kit.toy(parties=4).parties()
    before, after = (kit.job({name: tables[name] for name in names}, **SCORES) for names in ("abc", "abcd"))
    allow(federation, "overlap", "scores")
    with pytest.raises(InputError, match="the coordinator has no finished run named may"):
        federation.train(deploy(federation, after), "june", start_from="may")
    federation.train(deploy(federation, before), "may")
    result = federation.train(deploy(federation, after), "june", start_from="may").result
    fedweave.run(before, tmp_path / "may")
    local = fedweave.run(after, tmp_path / "june", start_from=tmp_path / "may")
    pd.testing.assert_frame_equal(predictions(federation, "runs/june", "abcd"), kit.predictions(tmp_path / "june"))
    assert result.test["previous"]["accuracy"] == pytest.approx(local.test["previous"]["accuracy"])
    assert stored(federation, "d", "runs/june/result.json")["comparison"]["against_previous"]


@pytest.mark.parametrize("topology", ["coordinator", "peers"])
def test_joint_prediction_needs_its_peers_or_gives_scores_marked_as_local(federation, topology):
    job = deploy(federation, keys_for(topology=topology, privacy={"cross_edges": "exact"}))
    allow(federation, "overlap", "raw")
    federation.train(job)
    version, trained = (
        stored(federation, "a", "runs/run/result.json")["model_version"],
        predictions(federation, "runs/run"),
    )
    assert federation.predict(job).notes[0] == f"Model version {version}."
    pd.testing.assert_frame_equal(predictions(federation, "predictions/scores"), trained)
    with pytest.raises(InputError, match="already has predictions named scores"):
        federation.predict(job)

    without_c = job | {"parties": {name: job["parties"][name] for name in "ab"}}
    with pytest.raises(InputError, match=r"predicts jointly with a, b, c, and c is missing.*--allow-local"):
        federation.predict(without_c, name="unnamed")
    federation.offline = {"c"}
    with pytest.raises(InputError, match=r"the job cannot start without c; .*--allow-local"):
        federation.predict(job, name="offline")
    for name, asked in {"offline": job, "unnamed": without_c}.items():
        assert (
            "local scores, marked as such, since c is missing"
            in federation.predict(asked, name=name, allow_local=True).notes[1]
        )
        local, record = (
            predictions(federation, f"predictions/{name}", "ab"),
            stored(federation, "a", f"predictions/{name}/predicted.json"),
        )
        assert set(local.basis) == {"local"}
        assert not np.allclose(local.score_0, trained.score_0[local.index])
        assert (record["basis"], record["absent"], record["model_version"]) == ("local", ["c"], version)
        assert {one["kind"] for one in record["parties"]["a"]["disclosed"]} == {"sealed"}


def test_a_prediction_fails_if_a_site_has_no_model_or_does_not_finish(federation):
    job = deploy(federation, keys_for())
    with pytest.raises(InputError, match="refused: it has no model from a run named run"):
        federation.predict(job)
    federation.train(job)
    federation.when("b", "that the results are written", crash)
    with pytest.raises(FedweaveError, match="b stopped on an error"):
        federation.predict(job)


def test_drift_is_reported_at_its_site_alone(federation):
    toy = kit.toy(900)
    toy.nodes = toy.nodes.rename(columns={"x2": "turnover"})  # Random bytes would match a short name.
    federation.train(deploy(federation, keys_for(toy)))
    toy.nodes.loc[toy.owner == "b", "turnover"] += 3
    notes = federation.predict(deploy(federation, keys_for(toy), "june-")).notes
    drifts = {
        party: stored(federation, party, "predictions/scores/predicted.json")["parties"][party]["drift"]
        for party in "ab"
    }
    assert [(party, name) for party in "ab" for name, index in drifts[party].items() if index > 0.25] == [
        ("b", "turnover")
    ]
    assert "turnover" in federation.log("b")
    assert "turnover" not in json.dumps(notes)
    assert b"turnover" not in federation.started[-1].recording.read_bytes()


def test_the_search_of_a_recording_finds_updates_only_without_secure_aggregation(federation):
    toy = telltale_toy()
    job = deploy(federation, keys_for(toy, training={"rounds": 2}, **SCORES))
    allow(federation, "overlap", "scores", "update")
    federation.train(job, "masked")
    federation.train(job, "plain", overrides={"privacy.secure_aggregation": False})
    masked, plain = (findings(one.recording, toy)[0] for one in federation.started)
    assert masked == set()
    assert "unmasked model updates" in plain


def test_the_search_of_a_recording_finds_ids_features_and_labels(tmp_path):
    toy = telltale_toy()
    for column, expected in {
        "id": {"id"},
        "x1": {"feature"},
        "label": {"labels", "rare label"},
        "city": {"rare city"},
    }.items():
        values = toy.nodes[column].to_numpy() if column == "x1" else list(toy.nodes[column])
        recorder(tmp_path / column)("a", "b", b"?" + wire.encode(Kind.RAW, "rows", {"values": values}))
        assert findings(tmp_path / column, toy)[0] == expected
