"""Rating jobs from their files to their predictions."""

import numpy as np
import pandas as pd
import pytest
from rating_kit import assert_alike, dealt, job, ratings, read

import fedweave
from fedweave.data import digests
from fedweave.errors import DivergenceError, InputError
from fedweave.features.rating import clear_uploads, matching, roles, uploads
from fedweave.store.model import load_model

CLIPPED = {"secure_aggregation": False, "clip": 0.1}


def kinds(traffic):
    return {(entry.kind, entry.to) for entry in traffic.disclosed}


@pytest.mark.parametrize("privacy", [{"min_count": 2}, CLIPPED, {"laplace": 0.2}], ids=["masked", "clipped", "noised"])
def test_the_batched_simulation_equals_one_real_role_for_each_user(privacy, tmp_path, monkeypatch):
    # With one value for all noise, the sums agree only if each device adds its own to each of its numbers.
    for module in (clear_uploads, matching):
        monkeypatch.setattr(module, "laplace", lambda count: np.full(count, 2.5, np.float32))
    table, sizes = ratings(users=5, films=12), {}

    def observe(receiver, sender, message):
        if (
            message.tag in (uploads.DENSE, uploads.ROWS, uploads.COUNTS, roles.MOMENTS, roles.ERRORS)
            and sender != "coordinator"
        ):
            sizes[message.tag] = sizes.get(message.tag, 0) + sum(one.nbytes for one in message.payload.values())

    keys = {"privacy": privacy, "training": {"validation": 0.3}}
    simulated = fedweave.run(job(table, **keys), tmp_path / "batched")
    real = fedweave.run(job(dealt(table, "abcde"), **keys), tmp_path / "roles", observer=observe)
    assert_alike(tmp_path / "batched", tmp_path / "roles")
    assert simulated.curves["federated"].validation_metric == pytest.approx(real.curves["federated"].validation_metric)

    ledger = simulated.parties["devices"]
    assert ledger.computed
    assert not real.parties["a"].computed
    told = {(kind, to if to == "coordinator" else "devices") for kind, to in kinds(real.parties["a"])}
    assert kinds(ledger) <= told
    assert {kind for kind, _ in told - kinds(ledger)} <= {"sealed"}
    if uploads.ROWS in sizes:
        assert [one.bytes for one in ledger.disclosed if one.kind == "update"] == [sizes[uploads.ROWS]]
    else:
        assert ledger.bytes_sent == pytest.approx(sum(sizes.values()), rel=0.01)


def test_expansion_through_a_real_matcher_equals_the_simulation_and_shows_it_only_tokens_and_vectors(tmp_path):
    table, seen = ratings(users=12), []
    keys = {"model": {"neighbours": 12}, "privacy": {"neighbour_epsilon": None}, "training": {"validation": 0.0}}
    parties = dealt(table, "abc") | {"matcher": {}}
    fedweave.run(job(table, **keys), tmp_path / "batched")
    fedweave.run(job(table, training=keys["training"]), tmp_path / "plain")
    result = fedweave.run(
        job(parties, **keys), tmp_path / "roles", compare=True, observer=lambda *one: seen.append(one)
    )
    assert_alike(tmp_path / "batched", tmp_path / "roles")
    assert np.abs(read(tmp_path / "plain").prediction - read(tmp_path / "roles").prediction).max() > 1e-3

    def tags(role):
        return {message.tag for receiver, _, message in seen if receiver == role and message.kind != "sealed"}

    assert tags("matcher") == {roles.NAMES, matching.TOKENS, matching.VECTORS}
    assert not tags("coordinator") & {matching.TOKENS, matching.VECTORS}
    assert {receiver for receiver, _, message in seen if message.tag == matching.KEY} == {"b", "c"}
    assert {("overlap", "matcher"), ("embeddings", "matcher"), ("embeddings", "b")} <= kinds(result.parties["a"])
    fedweave.predict(tmp_path / "roles", job(parties, **keys), tmp_path / "again")
    assert_alike(tmp_path / "roles", tmp_path / "again")
    with pytest.raises(InputError, match="needs a matcher"):
        fedweave.check(job(dealt(table, "abc"), **keys))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("ratings"), ratings(users=150, films=40, each=20)
    (folder / "films").mkdir()
    table.set_axis(["userId", "movieId", "stars"], axis=1).to_csv(folder / "films" / "export.csv", index=False)
    fedweave.init([folder / "films"], folder / "job.toml")
    assert fedweave.load_job(folder / "job.toml", {"privacy.laplace": 0.2}).training.rounds == 100
    fedweave.init([folder / "films"], folder / "job.toml", overrides={"training.rounds": 8}, overwrite=True)
    return folder, table, fedweave.run(folder / "job.toml", folder / "run", compare=True, audit=True)


def test_a_run_from_a_file_beats_both_baselines_and_its_figures_follow_from_its_files(trained):
    folder, table, result = trained
    rows = table.merge(read(folder / "run"))
    test, known = rows[rows.split == "test"], rows[rows.split != "test"]
    means = known.groupby("user").rating.mean()
    found, own_mean = result.test["federated"], result.variants["Each user's own mean"]["rmse"]
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((test.prediction - test.rating) ** 2)))
    assert own_mean == pytest.approx(np.sqrt(np.mean((test.user.map(means) - test.rating) ** 2)))
    assert found["rmse"] < result.variants["Biases alone, pooled"]["rmse"] < own_mean == result.test["alone"]["rmse"]

    best = read(folder / "run", "recommendations.csv")
    assert best.merge(known, on=["user", "item"]).empty
    liked = test[test.rating >= test.user.map(means)].merge(best, "left", ["user", "item"])
    assert found["recall_at_10"] == pytest.approx(liked["rank"].notna().groupby(liked.user).mean().mean())
    assert found["recall_at_10"] > result.variants["The most rated items"]["recall_at_10"]
    page = (folder / "run" / "report.html").read_text()
    assert "This ledger is computed" in page
    assert "one party only" not in page
    assert "under masks" in next(iter(result.details["audit"]["not_run"].values()))


def test_split_keeps_users_whole_and_the_organisations_equal_the_simulation(trained, tmp_path):
    division = fedweave.split(trained[0] / "job.toml", tmp_path / "three", parties=3)
    result = fedweave.run(division.job, tmp_path / "run", compare=True)
    assert_alike(trained[0] / "run", tmp_path / "run", 1e-4)
    assert result.test["pooled"]["rmse"] == pytest.approx(result.test["federated"]["rmse"], abs=0.01)
    assert result.test["alone"]["rmse"] > result.test["federated"]["rmse"]
    assert {kind for kind, _ in kinds(result.parties["party1"])} == {"sealed", "schema", "totals"}


def test_predict_scores_known_rows_as_before_and_serves_new_users_and_items(trained, tmp_path):
    folder, table, _ = trained
    fedweave.predict(folder / "run", folder / "job.toml", tmp_path / "same")
    assert_alike(folder / "run", tmp_path / "same", 1e-6)

    before = read(folder / "run").query("split == 'test'").iloc[0]
    films = table.item.unique()[:6]
    asked = [(before.user, before["item"], None), (before.user, "unseen", None), ("nobody", films[0], None)]
    asked += [(user, film, stars) for user, stars in (("007", 5), ("NA", 1)) for film in films[1:]]
    asked += [("007", films[0], None), ("NA", films[0], None)]
    new = {"task": "rating", "devices": {"ratings": pd.DataFrame(asked, columns=["userId", "movieId", "stars"])}}
    model = folder / "run" / "parties" / "devices" / "model"
    fedweave.predict(model, new, tmp_path / "new", overrides={"model.suggestions": 12})
    found = read(tmp_path / "new").set_index(["user", "item"]).prediction
    assert found[before.user, before["item"]] == pytest.approx(before.prediction, abs=1e-5)
    assert 1 < found[before.user, "unseen"] < 5
    assert found["NA", films[0]] + 0.5 < found["nobody", films[0]] < found["007", films[0]] - 0.5
    best = read(tmp_path / "new", "recommendations.csv").query("user == '007'")
    assert len(best) == 12
    assert not set(best.item) & set(films[1:])


def test_recommendations_follow_what_a_user_picks_and_rare_items_stay_out_of_those_sums(tmp_path):
    rng = np.random.default_rng(0)
    user, item = np.nonzero((np.arange(90)[:, None] % 3 == np.arange(135) % 3) & (rng.random((90, 135)) < 0.95))
    table = pd.DataFrame({"user": [*user, 0], "item": [*item, 999], "rating": rng.integers(1, 6, len(user) + 1)})
    result = fedweave.run(job(dealt(table, "abc"), model={"suggestions": 1}), tmp_path)
    best = read(tmp_path, "recommendations.csv").astype(int)
    assert (best.user % 3 == best["item"] % 3).mean() > 0.9
    assert (
        result.test["federated"]["recall_at_10"] > 0.9 > 0.6 > result.variants["The most rated items"]["recall_at_10"]
    )
    weights = load_model(tmp_path / "parties" / "a" / "model").weights
    assert weights["habits"].any(1).tolist() == (weights["counts"] >= 5).tolist()
    assert (abs(weights["rows"][:, :-1]).sum(1) > 0).tolist() == (weights["counts"] >= 5).tolist()


def test_test_ratings_change_no_prediction(tmp_path):
    table = ratings()
    table["split"] = np.where(np.arange(len(table)) % 5, "train", "test")
    fedweave.run(job(table), tmp_path / "one")
    fedweave.run(job(table.assign(rating=table.rating.where(table.split == "train", 9))), tmp_path / "other")
    assert_alike(tmp_path / "one", tmp_path / "other", 0)


def test_the_papers_protections_name_both_epsilons_and_the_audit_finds_what_averaging_shows(tmp_path):
    keys = job(ratings(films=80), training={"rounds": 12}, privacy={"pseudo_items": 20, "max_degree": 10})
    (exposed,) = fedweave.run(keys, audit=True).details["audit"]["attacks"]
    result = fedweave.run(keys, tmp_path, audit=True, overrides={"privacy.laplace": 1.0})
    (hidden,) = result.details["audit"]["attacks"]
    assert exposed["succeeded"]
    assert exposed["value"] > 0.85 > 0.65 > hidden["value"]
    (guarantee,) = result.parties["devices"].dp
    coordinates = 30 * 3 + 2 + 5 * 3 + 2 * 4  # The rows, two variances, the layer's map and its attention.
    assert guarantee["per_coordinate_epsilon"] == pytest.approx(2 * 0.1 / 1.0)
    assert guarantee["epsilon"] == pytest.approx(0.2 * coordinates * 12, rel=0.01)
    assert "True total, over 12 rounds" in (tmp_path / "report.html").read_text()


def test_a_real_device_uploads_the_same_sorted_rows_in_every_round_and_without_decoys_they_are_its_items():
    parties, sent = dealt(ratings(users=3, films=60, each=12), "abc"), []

    def observe(receiver, sender, message):
        if message.tag == uploads.ROWS and sender == "a":
            sent.append(message.payload["items"].tolist())

    fedweave.run(job(parties, privacy={"pseudo_items": 5, "max_degree": 6, "laplace": 0.2}), observer=observe)
    assert sent == [sorted(set(sent[0]))] * 3
    assert len(sent[0]) == 11
    attacks = fedweave.run(job(parties, privacy=CLIPPED), audit=True).details["audit"]["attacks"]
    assert {one["value"] for one in attacks} == {1.0}


def test_with_a_lasting_secret_pseudo_items_survive_a_change_of_the_data(monkeypatch, tmp_path):
    def uploaded(table):
        seen = {}

        def observe(receiver, sender, message):
            seen[sender, message.tag] = message.payload

        keys = job(dealt(table, "ab"), privacy={"pseudo_items": 12, "max_degree": 3}, training={"rounds": 1})
        keys["parties"]["c"] = {"ratings": table[:3].assign(user="watched", split="train")}
        fedweave.run(keys, observer=observe)
        return set(seen["coordinator", roles.ITEMS]["items"][seen["c", uploads.ROWS]["items"]].tolist())

    table = ratings(users=60, films=300)
    grown = pd.concat([table, table[:2].assign(user="late", item=["new", "newer"])])
    here = uploaded(table)
    assert len(here & uploaded(grown)) >= 13
    monkeypatch.setenv(clear_uploads.SECRET_VARIABLE, "0123456789abcdef" * 2)
    given = uploaded(table)
    assert len(here & given) < 12
    monkeypatch.setenv("FEDWEAVE_SECRET_FILE", str(tmp_path / "another machine"))
    assert len(given & uploaded(grown)) >= 13


def test_the_seed_does_not_tell_a_pseudo_item_by_its_lot():
    """A rating that the seed holds out is never uploaded, so no pseudo item may be one that it would hold out."""
    seen = {}

    def observe(receiver, sender, message):
        seen[sender, message.tag] = message.payload

    table = ratings(users=60, films=300).drop(columns="split", errors="ignore")
    keys = job(dealt(table, "ab"), privacy={"pseudo_items": 40, "max_degree": 3}, training={"rounds": 1})
    keys["parties"]["c"] = {"ratings": table.drop_duplicates("item").assign(user="watched")[:10]}
    fedweave.run(keys, observer=observe)
    sent = seen["coordinator", roles.ITEMS]["items"][seen["c", uploads.ROWS]["items"]]
    names = table.item.astype(str).unique()
    names = names[np.isin(digests.of_texts(list(names)), sent.view(np.uint64))]
    keys["parties"]["c"]["ratings"] = pd.DataFrame({"user": "watched", "item": names, "rating": 3})
    assert fedweave.check(keys).counts["c"].train == len(names) == 43


def test_user_level_privacy_opens_nothing_but_the_catalogue_and_noised_sums():
    pytest.importorskip("dp_accounting")
    tags, privacy = set(), {"epsilon": 3.0, "bounds": {"rating": [1, 5]}}
    keys = job(dealt(ratings(), "abc"), privacy=privacy)
    first = fedweave.run(keys, observer=lambda to, _, message: tags.add(message.tag) if to == "coordinator" else None)
    assert tags - {"end of the work"} == {roles.NAMES, roles.ITEMS, uploads.COUNTS, uploads.DENSE}
    (guarantee,) = first.parties["a"].dp
    assert (guarantee["unit"], guarantee["noise_shared_by"]) == ("user", 2)
    assert guarantee["epsilon"] == pytest.approx(3, abs=1e-3)
    assert guarantee["epsilon"] <= 3
    assert fedweave.run(keys).model_version != first.model_version


def test_a_party_with_one_rating_or_none_to_train_on_takes_part_and_a_wild_step_stops_the_run():
    lone = pd.DataFrame({"user": ["x"], "item": ["film1"], "rating": [4]})
    parties = dealt(ratings(), "ab") | {"c": {"ratings": lone.assign(split="train")}}
    parties["d"] = {"ratings": lone.assign(user="y", split="test")}
    for privacy in ({}, {"pseudo_items": 5, "laplace": 0.2}):
        result = fedweave.run(job(parties, privacy=privacy), compare=not privacy)
        assert 0 < result.test["federated"]["rmse"] < 2
    assert result.parties["d"].test["federated"]["recall_at_10"] == 0  # Its one item is named by a test row alone.
    with pytest.raises(DivergenceError, match=r"round 1 at [a-d]"):
        fedweave.run(job(parties, training={"learning_rate": 1e6}))


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"privacy": {"laplace": 0.2, "secure_aggregation": True}}, "secure aggregation sends none"),
        ({"privacy": {"epsilon": 3.0, "pseudo_items": 9}}, "needs secure aggregation"),
        ({"privacy": {"epsilon": 3.0}, "model": {"neighbours": 3}}, "matcher sees who rated what"),
        ({"privacy": {"epsilon": 3.0, "unit": "record"}}, 'privacy.unit = "user"'),
        ({"privacy": {"clip": 0.5}}, "no effect without"),
        ({"privacy": {"laplace": 0.2}, "model": {"ranking_width": 8}}, "needs exact sums"),
        ({"training": {"strategy": "fedavg"}}, "cannot honour"),
        pytest.param({"model": {"name": "mlp"}}, "cannot do rating", marks=pytest.mark.needs("nodes")),
        ({"data": {"user": "customer"}}, "name the right one as data.user"),
    ],
)
def test_what_cannot_be_kept_is_refused(keys, complaint):
    with pytest.raises(InputError, match=complaint):
        fedweave.check(job(ratings(), **keys))


@pytest.mark.needs("rows", "nodes")
def test_bad_cells_and_keys_in_other_jobs_are_refused():
    table = pd.DataFrame({"user": ["a", "", "b"], "item": ["x", "y", "z"], "rating": ["1", "2", "good"]})
    with pytest.raises(InputError, match=r"(?s)'user' is blank.*'good' in column 'rating'"):
        fedweave.check(job(table))
    odd = ratings().assign(rating=lambda rows: rows.rating.where(rows.index != 7, 99))
    assert any("row 8: 99 in column 'rating' is far outside" in text for text in fedweave.check(job(odd)).warnings)
    with pytest.raises(InputError, match='only to task = "rating"'):
        fedweave.Job(task="regression", parties={"a": {"table": "a.csv"}}, privacy={"pseudo_items": 5})


def test_patience_stops_the_rounds_and_the_computed_ledger_counts_only_those_that_were_run():
    table = ratings(users=5, films=12)
    keys = {"training": {"validation": 0.3, "rounds": 40, "patience": 2}, "privacy": {"min_count": 2}}
    sent = []

    def observe(receiver, sender, message):
        if message.tag in (uploads.DENSE, uploads.COUNTS, roles.MOMENTS, roles.ERRORS) and sender != "coordinator":
            sent.extend(one.nbytes for one in message.payload.values())

    simulated = fedweave.run(job(table, **keys))
    real = fedweave.run(job(dealt(table, "abcde"), **keys), observer=observe)
    curve = real.curves["federated"]
    assert len(curve.validation_metric) - 1 == curve.best_round + 2 < 40
    assert simulated.parties["devices"].bytes_sent == pytest.approx(sum(sent), rel=0.01)
