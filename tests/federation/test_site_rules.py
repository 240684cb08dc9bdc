"""What a site refuses, what its owner is asked, and what it lets out when a job fails."""

from concurrent.futures import ThreadPoolExecutor

import kit
import pytest
from federation.memory import deploy, eventually, stored

from fedweave.crypto.keys import Identity
from fedweave.errors import FedweaveError, InputError
from fedweave.runs.federation import submit
from fedweave.runs.federation.recording import read_recording
from fedweave.runs.federation.site import SiteHome, decide, waiting

OWN_MODEL = """
import pathlib, torch
pathlib.Path(__file__).with_suffix(".ran").touch()
class Plain(torch.nn.Linear):
    def forward(self, x, edge_index):
        return super().forward(x)
"""


def small_job(federation, toy=None, **tables):
    tables["training"] = {"rounds": 2} | tables.get("training", {})
    return deploy(federation, kit.job((toy or kit.toy()).parties(), **tables))


def refusal(federation, job, **options):
    with pytest.raises(InputError) as raised:
        federation.train(job, **options)
    return str(raised.value)


def spoke(federation, party):
    """Whether a party sent anything in the latest job."""
    return party in {sender for sender, _, _ in read_recording(federation.started[-1].recording)}


REFUSALS = {
    "kind": (
        {},
        {"privacy.cross_edges": "scores"},
        "does not disclose 'scores', which follows from this: privacy.cross",
    ),
    "plain sums": ({}, {"privacy.secure_aggregation": False}, "it does not disclose 'update'"),
    "peer": ({"peers": {}}, {}, "its site file does not list b among its peers"),
    "data name": ({}, {"parties.a.nodes": "payroll"}, "its site file has no data named 'payroll'"),
    "path": ({}, {"parties.a.nodes": "nodes.parquet"}, "its site file has no data named 'nodes.parquet'"),
    "min_count": ({"min_count": 9}, {}, "fewer than 9 times; raise privacy.min_count"),
    "withheld label": (
        {"withheld": ["Label"]},
        {},
        "it withholds the column 'label', which the job names as data.label",
    ),
    "other delimiter": ({"withheld": ["x0"]}, {"data.delimiter": "0"}, "remove data.delimiter"),
    "other names": ({"withheld": ["x0"]}, {"data.columns": {"nodes": ["id", "..."]}}, "remove data.columns"),
    "other encoding": ({"withheld": ["x0"]}, {"data.encoding": "latin-1"}, "remove data.encoding"),
}


@pytest.mark.parametrize(("rules", "overrides", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_reaches_the_submitter_with_its_reason(federation, rules, overrides, reason):
    job = small_job(federation)
    for party in "bc":
        federation.allow(party, disclose=["overlap", "scores", "update"])
    federation.allow("a", **rules)
    text = refusal(federation, job, overrides=overrides)
    assert text.startswith("a refused: ")
    assert reason in text
    assert str(federation.sites["a"]) not in text
    assert not spoke(federation, "a")


def test_a_table_that_is_no_data_name_and_a_name_that_is_a_path_are_never_sent(federation):
    job = small_job(federation)
    assert "must be a data name" in refusal(federation, job, overrides={"parties.a.nodes": [["nodes"]]})
    assert "cannot name a run" in refusal(federation, job, name="../run")
    assert "cannot name a run" in refusal(federation, job, start_from="/run")
    assert not federation.started


def test_a_users_model_runs_only_where_it_is_allowed(federation):
    job, module = small_job(federation, model={"name": "site_model:Plain"}), federation.sites["a"] / "site_model.py"
    module.write_text(OWN_MODEL)
    assert "start it with --allow-model" in refusal(federation, job)
    federation.serve(models=["site_model:Plain"])
    assert "refused: its site file does not allow the model site_model:Plain" in refusal(federation, job)
    assert not module.with_suffix(".ran").exists()
    for party in "abc":
        federation.allow(party, models=["site_model:Plain"])
    assert federation.train(job).result.model == "site_model:Plain"


def test_a_withheld_column_is_never_read(federation):
    toy = kit.toy()
    toy.nodes = toy.nodes.rename(columns={"x3": "diagnosis"})  # Random bytes would match a short name.
    job = small_job(federation, toy)
    federation.allow("a", withheld=["DIAGNOSIS"])
    assert "a has no column 'diagnosis', which b has" in refusal(federation, job)
    federation.train(job, overrides={"data.ignore": "diagnosis"})
    assert b"diagnosis" not in b"".join(
        frame for sender, _, frame in read_recording(federation.started[-1].recording) if sender == "a"
    )
    assert stored(federation, "a", "runs/run/result.json")["warnings"] == []


def test_a_site_file_says_how_its_files_are_read(federation):
    job = small_job(federation)
    kit.toy().parties()["a"]["nodes"].to_csv(federation.sites["a"] / "n.txt", sep="!", encoding="utf-16", index=False)
    federation.allow("a", data={"nodes": "n.txt", "edges": "edges.parquet"}, delimiter="!", encoding="UTF16")
    federation.train(job)
    assert stored(federation, "a", "runs/run/result.json")["parties"]["a"]["counts"]["nodes"] == 60


@pytest.mark.parametrize("rows", [180, 36])
def test_a_label_that_names_rows_is_refused_however_few_of_them_train(federation, rows):
    toy = kit.toy(rows)
    toy.nodes = toy.nodes.drop(columns="split").assign(email=toy.nodes.id + "@example.org")
    job = small_job(federation, toy, data={"label": "email"}, training={"test": 0.8, "validation": 0.1})
    assert "naming its classes would name single rows" in refusal(federation, job)
    assert b"@example.org" not in federation.started[-1].recording.read_bytes()


def test_the_details_of_bad_data_stay_at_the_site(federation):
    toy = kit.toy()
    toy.nodes.loc[toy.nodes.index[toy.owner == "b"][:2], "id"] = "private-007"
    text = refusal(federation, small_job(federation, toy))
    assert text.startswith("b cannot use its data or its site file for this job")
    for private in ("private-007", "nodes.parquet"):
        assert private in federation.log("b")
        assert private not in text + federation.log("a")
        assert private.encode() not in federation.started[-1].recording.read_bytes()


def test_the_details_of_a_crash_and_of_a_broken_site_file_stay_at_the_site(federation):
    job = small_job(federation)
    federation.when("c", "model updates", lambda mailbox: int("private-007"))
    with pytest.raises(FedweaveError, match="c stopped on an error; its owner has the details") as raised:
        federation.train(job)
    assert "private-007" in federation.log("c")
    assert "private-007" not in str(raised.value) + federation.log("a")
    federation.allow("a", secret_key=1)
    assert "secret_key" not in refusal(federation, job, name="again")
    assert "secret_key" in federation.log("a")


def test_a_key_with_another_fingerprint_is_refused(federation):
    job = small_job(federation)
    (federation.sites["c"] / "identity.key").write_bytes(Identity().to_pem())
    with pytest.raises(FedweaveError, match=r"stopped: a key in the name of c is signed by .* not the fingerprint"):
        federation.train(job)
    for party in "ab":
        ledger = stored(federation, party, "ledgers/train-run.json")["ledger"]
        assert {entry["kind"] for entry in ledger["disclosed"]} == {"sealed"}


def asked(federation, action):
    """Start an action that waits for the owner of "a". Returns its future, the site, the ticket and the summary."""
    federation.allow("a", approval="ask")
    home, future = SiteHome(federation.sites["a"]), ThreadPoolExecutor(1).submit(action)
    [(ticket, summary)] = eventually(lambda: waiting(home)).items()
    return future, home, ticket, summary


def test_a_job_waits_for_its_owner_who_sees_what_it_would_disclose(federation):
    job = small_job(federation, privacy={"cross_edges": "scores", "folds": 2}, data={"ignore": "x\nIt reads nothing"})
    for party in "abc":
        federation.allow(party, disclose=["overlap", "scores", "update", "raw"])
    future, home, ticket, summary = asked(federation, lambda: federation.train(job))
    assert not spoke(federation, "a")
    assert f"It reads as nodes: {home.folder / 'nodes.parquet'}" in summary.splitlines()
    assert "\nIt reads nothing" not in summary
    listed = {line.split(":")[0].strip() for line in summary.partition("Others would learn:\n")[2].splitlines()}
    assert listed == {"sealed", "schema", "totals", "overlap", "scores", "update"}
    decide(home, ticket, approved=True)
    assert future.result().result.cross_edges == "scores"
    assert {one["kind"] for one in stored(federation, "a", "ledgers/train-run.json")["ledger"]["disclosed"]} <= listed
    with pytest.raises(InputError, match="waiting: none"):
        decide(home, ticket, approved=True)


def test_an_owner_may_say_no(federation):
    job = small_job(federation)
    future, home, ticket, _ = asked(federation, lambda: federation.train(job))
    decide(home, ticket, approved=False, reason="not before the audit")
    with pytest.raises(InputError, match="a refused: its owner said no: not before the audit"):
        future.result()


def test_an_owner_who_does_not_answer_refuses(federation):
    federation.allow("a", approval="ask")
    text = refusal(federation, small_job(federation), overrides={"federation.approval_timeout": 0.1})
    assert "a refused: its owner did not answer within 0.1 s (federation.approval_timeout)" in text
    assert not waiting(SiteHome(federation.sites["a"]))


def test_no_owner_is_waited_for_once_a_job_cannot_start(federation):
    job = small_job(federation)
    federation.allow("a", approval="ask")
    federation.offline = {"c"}
    assert "c could not be reached when the job started\nthe job cannot start without c" in refusal(federation, job)
    federation.offline = set()
    assert "c refused" in refusal(federation, job, overrides={"parties.c.nodes": "payroll"})
    assert not waiting(SiteHome(federation.sites["a"]))


def test_stopping_a_job_withdraws_its_question(federation):
    job = small_job(federation)
    future, home, _, _ = asked(federation, lambda: federation.train(job))
    with pytest.raises(InputError, match="no running job is called 'other'"):
        submit.stop(federation.kit, "other")
    assert submit.stop(federation.kit, "run") == ["0"]
    with pytest.raises(FedweaveError, match="the job was stopped"):
        future.result()
    assert not waiting(home)


def test_a_standing_approval_covers_predictions_with_its_model_alone(federation):
    job = small_job(federation)
    hasty = {"overrides": {"federation.approval_timeout": 0.1}}
    federation.train(job)
    federation.allow("a", approval="ask", standing_approval=["another"])
    with pytest.raises(InputError, match="did not answer"):
        federation.predict(job, **hasty)
    federation.allow("a", standing_approval=["run"])
    assert "a, b, c: results are in predictions/scores" in federation.predict(job, **hasty).notes[-1]
    assert "did not answer" in refusal(federation, job, name="next", start_from="run", **hasty)


def test_a_coordinator_at_a_party_shows_in_the_ledgers(federation):
    federation.serve(at="a")
    result = federation.train(small_job(federation)).result
    own = stored(federation, "b", "runs/run/result.json")
    topics = {(one["kind"], one["to"]): one["topics"] for one in own["parties"]["b"]["disclosed"]}
    assert {"validation totals", "test totals"} <= set(topics["totals", "a"]) - set(topics["totals", "c"])
    assert not {kind for kind, _ in topics} - {"sealed", "schema", "totals"}
    assert result.warnings == own["warnings"] == ["the coordinator sat at a, which saw all that the coordinator saw"]


@pytest.mark.parametrize("said_by", ["coordinator", "site file"])
def test_a_party_that_hosts_the_coordinator_needs_update_to_isolate_anothers_totals(federation, said_by):
    toy = kit.toy()
    toy.nodes.loc[(toy.owner == "c") & (toy.nodes.split == "val"), "split"] = "test"
    job = small_job(federation, toy, training={"validation": 0.0})
    federation.train(job, "apart")
    if said_by == "coordinator":
        federation.serve(at="a")
    else:
        federation.allow("b", coordinator_at="a")
    text = refusal(federation, job)
    assert "b refused: b may not disclose 'update'" in text
    assert "to a, as validation totals would" in text
    federation.allow("b", disclose=["update"])
    federation.train(job, overwrite=True)
    disclosed = stored(federation, "b", "runs/run/result.json")["parties"]["b"]["disclosed"]
    assert [(one["to"], one["topics"]) for one in disclosed if one["kind"] == "update"] == [
        ("a", ["validation totals"])
    ]


def test_a_site_keeps_its_model_where_it_may_not_join_the_test_totals(federation):
    toy = kit.toy()
    toy.nodes.loc[(toy.owner == "c") & (toy.nodes.split == "test"), "split"] = "val"
    federation.allow("b", coordinator_at="a")
    result = federation.train(small_job(federation, toy)).result
    assert result.test["federated"]["accuracy"] is None
    assert "there are no overall test metrics" in result.warnings[0]
    assert stored(federation, "b", "runs/run/result.json")["model_version"] == result.model_version
