"""Single applicants, scored through a standing job."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pandas as pd
import pytest
import small_keys
import views
from federation.memory import Memory, deploy, eventually, predictions, stored
from typer.testing import CliRunner

from fedweave.cli.commands import app
from fedweave.errors import FedweaveError, InputError
from fedweave.runs.federation import submit
from fedweave.runs.federation.desk import Desk, LimitError
from fedweave.runs.federation.recording import read_recording
from fedweave.runs.federation.site import SiteHome, decide, waiting
from fedweave.runs.serving.endpoint import TOKEN_VARIABLE

pytestmark = pytest.mark.needs("boosting")

TREES = {"model": {"name": "boosted-trees", "depth": 2}, "training": {"rounds": 2}}
OTHERS = {
    "linear on shares": {"training": {"rounds": 3}},
    "scorecard": {"model": {"name": "linear", "scorecard": True}},
    "encrypted trees": TREES | {"privacy": {"sealed": False}},
    "network": {"model": {"name": "mlp"}, "training": {"rounds": 2}},
}


def train(federation, tables):
    for party in "abc":
        federation.allow(party, disclose=["overlap", "update", "scores", "branches", "embeddings"])
    keys = views.credit_job(200, messy=True)[0] | tables
    federation.exports = {name: party["table"].set_index("id") for name, party in keys["parties"].items()}
    federation.job = {key: one for key, one in deploy(federation, keys).items() if key not in ("model", "training")}
    federation.train(deploy(federation, keys))
    federation.batch = pd.to_numeric(predictions(federation, "runs/run", "a").score_1).dropna()


def stand(federation):
    submit.stand("run", federation.job, federation.kit)
    return Desk(federation.sites["a"], "run")


def queries(federation, party):
    return [one for one in SiteHome(federation.sites[party]).journal.events() if one["event"] == "query"]


def command(*words):
    return CliRunner().invoke(app, ["federation", *map(str, words)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def trained(founded, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        federation = Memory(founded, tmp_path_factory.mktemp("queries") / "federation", monkeypatch)
        train(federation, TREES)
        yield federation


@pytest.fixture
def sites(trained):
    for party in "abc":
        trained.allow(party, approval="none", queries_per_minute=60, predictions_per_row=50)
        (trained.sites[party] / "queries/run/recent.json").unlink(missing_ok=True)
    yield trained
    trained.close()


def test_a_query_gives_the_batch_score_and_is_in_each_journal_and_ledger(sites):
    desk, ids = stand(sites), list(sites.batch.index[:8])
    assert sites.batch[ids].nunique() > 1
    for one in ids:
        assert desk.ask({"id": one})["prediction"]["score_1"] == pytest.approx(sites.batch[one], abs=1e-6)
    given = json.loads(command("score", sites.sites["a"], "run", f"id={ids[0]}", f"p={sites.exports['a'].p[ids[0]]}"))
    assert (given["id"], given["score_1"]) == (ids[0], pytest.approx(sites.batch[ids[0]], abs=1e-6))
    assert submit.stop(sites.kit, "run-queries")
    for party in "abc":
        assert [(one["id"], one["by"]) for one in queries(sites, party)[-9:]] == [(one, "a") for one in [*ids, ids[0]]]
    ledger = stored(sites, "a", "ledgers/answer-run-queries.json")["ledger"]["disclosed"]
    told = {(one["kind"], one["to"]) for one in ledger if "the id of a query" in one["topics"]}
    assert told == {("overlap", "b"), ("overlap", "c"), ("sealed", "coordinator")}
    for party in "abc":
        ledger = stored(sites, party, "ledgers/answer-run-queries.json")["ledger"]["disclosed"]
        assert ("overlap", "coordinator") in {(one["kind"], one["to"]) for one in ledger}
    assert not [one for one in ids if one.encode() in sites.started[-1].recording.read_bytes()]
    with pytest.raises(FedweaveError, match="no job takes queries"):
        desk.ask({"id": ids[0]})


def test_a_new_applicant_is_scored_once_the_others_export_it_and_bad_rows_reach_nobody(sites):
    desk, twin = stand(sites), sites.batch.idxmax()
    row, before = {"id": "new", "p": sites.exports["a"].p[twin]}, len(queries(sites, "b"))
    for bad, problem in [({"id": "new"}, "also give 'p'"), (row | {"p": "much"}, "column 'p'"), ({"p": 1}, "'id'")]:
        with pytest.raises(InputError, match=problem):
            desk.ask(bad)
    assert len(queries(sites, "b")) == before
    with pytest.raises(InputError, match="b does not hold the id 'new'"):
        desk.ask(row)
    for party in "bc":
        export = sites.exports[party]
        longer = pd.concat([export, export.loc[[twin]].rename({twin: "new"})])
        longer.reset_index().to_parquet(sites.sites[party] / "table.parquet")
    assert desk.ask(row)["prediction"]["score_1"] == pytest.approx(sites.batch[twin], abs=1e-6)


def test_each_site_keeps_its_rate_and_its_budget_for_an_id_also_in_a_later_job(sites):
    first, second = sites.batch.index[-2:]
    sites.allow("c", predictions_per_row=1)
    stand(sites).ask({"id": first})
    sites.close()
    desk = stand(sites)
    with pytest.raises(LimitError, match=f"c refuses the id '{first}'.*predictions_per_row"):
        desk.ask({"id": first})
    sites.allow("b", queries_per_minute=3)
    desk.ask({"id": second})
    with pytest.raises(LimitError, match="b allows no more queries in this minute") as raised:
        desk.ask({"id": sites.batch.index[20]})
    assert 0 < raised.value.wait <= 60


def test_an_owner_approves_once_and_can_withdraw(sites):
    sites.allow("b", approval="ask", standing_approval=["*"], queries_per_minute=7)
    home = SiteHome(sites.sites["b"])
    for _ in range(2):
        started = ThreadPoolExecutor(1).submit(stand, sites)
        [(ticket, text)] = eventually(lambda: waiting(home)).items()
        assert "Each query tells the other parties its id" in text
        assert "7 queries a minute" in text
        assert ('"id": ["id"]' in text, "overlap -> a, c, coordinator" in text) == (True, True)
        decide(home, ticket, approved=True)
        started.result()
        sites.close()
        desk = stand(sites)
        assert desk.ask({"id": sites.batch.index[30]})
        command("withdraw", home.folder, "run")
        eventually(lambda: not any(thread.is_alive() for thread in sites.started[-1].threads))
    assert "its owner has withdrawn" in sites.log("b")


def test_the_id_is_that_of_the_training(sites):
    by_another = {"parties": sites.job["parties"] | {"b": sites.job["parties"]["b"] | {"id": "q"}}}
    for key, change in {"id": by_another, "normalise": {"data": {"normalise": ["case"]}}}.items():
        job = sites.job | change
        for start in (submit.stand, submit.predict):
            with pytest.raises(InputError, match=f"refused: data.{key}: differs"):
                start("run", job, sites.kit)


def test_the_relay_sees_the_same_sizes_whatever_the_id_and_the_answer(sites):
    desk, recording, sizes = stand(sites), sites.started[-1].recording, []
    for one, rate in (("x", 60), ("a much longer id, é" * 4, 60), ("x", 1)):
        sites.allow("b", queries_per_minute=rate)
        before = len(list(read_recording(recording)))
        with pytest.raises(InputError, match=r"does not hold|no more queries"):
            desk.ask({"id": one, "p": 1})
        frames = eventually(lambda before=before: (new := list(read_recording(recording))[before:])[5:] and new)
        sizes += [len(frame) for _, _, frame in frames]
    assert sorted(sizes[:6]) == sorted(sizes[6:12]) == sorted(sizes[12:])


def test_serve_answers_through_the_desk(sites, monkeypatch):
    testclient = pytest.importorskip("fastapi.testclient", reason="needs the serve extra")
    from fedweave.runs.serving import app as serving

    served = []
    monkeypatch.setattr(serving, "run_service", lambda service, endpoint, _: served.append((service, endpoint)))
    words = ["serve", str(sites.sites["a"] / "runs/run/parties/a/model")]
    assert "must show a token" in str(CliRunner().invoke(app, words).exception)
    monkeypatch.setenv(TOKEN_VARIABLE, "t" * 32)
    assert "fedweave federation stand run" in str(CliRunner().invoke(app, words).exception)
    stand(sites)
    CliRunner().invoke(app, words, catch_exceptions=False)
    one = sites.batch.index[40]
    client = testclient.TestClient(
        serving.build_app(*served[0]), "http://localhost", headers={"Authorization": "Bearer " + "t" * 32}
    )
    [prediction] = client.post("/predict", json={"rows": [{"id": one}]}).json()["predictions"]
    assert prediction["score_1"] == pytest.approx(sites.batch[one], abs=1e-6)
    assert client.post("/predict", json={"rows": [{"id": one}] * 2}).status_code == 422
    sites.allow("b", queries_per_minute=1)
    refused = client.post("/predict", json={"rows": [{"id": one}]})
    assert (refused.status_code, 0 < int(refused.headers["Retry-After"]) <= 60) == (429, True)


@pytest.mark.slow
@pytest.mark.needs("vertical_linear", "split_network")
@pytest.mark.parametrize("name", OTHERS)
def test_other_vertical_models_give_their_batch_scores(federation, monkeypatch, name):
    small_keys.use(monkeypatch)
    train(federation, OTHERS[name])
    federation.job.pop("privacy", None)
    desk = stand(federation)
    for one in federation.batch.index[:8]:
        assert desk.ask({"id": one})["prediction"]["score_1"] == pytest.approx(federation.batch[one], abs=1e-5)


@pytest.mark.slow
@pytest.mark.needs("split_network")
def test_a_model_that_reads_edges_is_refused(federation):
    for party in "abc":
        federation.allow(party, disclose=["overlap", "embeddings"])
    job = deploy(federation, views.job(views.graph_views(3, 45), training={"rounds": 1}))
    federation.train(job)
    with pytest.raises(InputError, match="single ids cannot be scored with edges"):
        submit.stand("run", job, federation.kit)


@pytest.mark.slow
@pytest.mark.needs("vertical_linear")
@pytest.mark.parametrize("tables", [TREES, OTHERS["linear on shares"]], ids=["trees", "linear"])
def test_no_odd_row_ends_the_job(federation, tables):
    train(federation, tables)
    desk, one = stand(federation), federation.batch.index[0]
    values = [None, "", "1,5", "n/a", True, [1], {"a": 1}, 1e308, -1e30, 10**400, float("nan"), float("inf"), "\ud800"]
    rows = [None, [], "row", {}, {"id": one, "ID": one}, {"id": one, "p": 1, "label": 1}, {"id": "x" * 100_000, "p": 1}]
    rows += [{"id": one, "p": value} for value in values]
    rows += [{"id": value, **more} for value in [*values, "a\x00b"] for more in ({}, {"p": 1})]
    for row in rows:
        with suppress(InputError):
            assert 0 <= desk.ask(row)["prediction"]["score_1"] <= 1, row
    assert desk.ask({"id": one})["prediction"]["score_1"] == pytest.approx(federation.batch[one], abs=1e-5)


@pytest.mark.slow
@pytest.mark.needs("split_network")
def test_a_model_whose_noise_queries_would_average_away_is_refused(federation):
    train(federation, OTHERS["network"] | {"privacy": {"release_once": True, "release_epsilon": 4}})
    federation.job.pop("privacy")
    with pytest.raises(InputError, match="repeated queries would average away"):
        stand(federation)


@pytest.mark.slow
def test_another_spelling_in_an_export_has_no_budget_of_its_own(federation):
    train(federation, TREES | {"data": {"normalise": ["case"]}})
    federation.allow("b", predictions_per_row=1)
    desk, one = stand(federation), federation.batch.index[0]
    desk.ask({"id": one})
    federation.exports["b"].rename(index=str.upper).reset_index().to_parquet(federation.sites["b"] / "table.parquet")
    with pytest.raises(LimitError, match="b refuses the id"):
        desk.ask({"id": one})
    federation.close()
    with pytest.raises(InputError, match="b refused: some of its rows"):
        federation.predict(federation.job)
