"""Continued runs, and the views that a site and the coordinator have across machines."""

import pytest
from report.example_results import MARKUP, at_coordinator, at_site, awkward, continued, crowd, example
from report.test_page import visible_text

from fedweave.report.privacy import receivers, senders
from fedweave.runs.outputs import render, verdict
from fedweave.store.result import Comparison, Curve, Difference, Spreading, Traffic


def shown(result):
    return visible_text(render(result))


@pytest.mark.parametrize(
    ("gains", "words"),
    [
        ({"a": 0.1, "b": 0.1}, "better than the previous one overall."),
        ({"a": 0.3, "b": -0.1}, "better than the previous one overall, but it is worse for b."),
        ({"a": 0.0, "b": 0.01}, "not clearly better or worse than the previous one overall."),
        ({"a": -0.1, "b": -0.1}, "worse than the previous one overall."),
        ({"a": 0.1}, "better than the previous one."),
    ],
)
def test_a_continued_run_is_judged_against_the_previous_model(gains, words):
    assert verdict(continued(gains))[0] == f"The new model is {words}"
    assert "The new model against the previous one" in shown(continued(gains))


def test_each_party_is_compared_with_the_previous_model():
    lines = verdict(continued({"a": 0.2, "b": -0.05, "c": 0.01}))
    assert "The new model is better for a." in lines
    assert "The new model is worse for b (85.0% before, 80.0% now)." in lines
    assert "The new model is within noise of the previous for c." in lines


def test_joining_keeps_the_headline_beside_a_previous_model():
    result, earlier = example(), continued()
    comparison = result.comparison.model_copy(update={"against_previous": earlier.comparison.against_previous})
    lines = verdict(example(test=result.test | earlier.test, comparison=comparison))
    assert lines[0] == "Joining was worth it overall."
    assert any("80.0% with the new model and 65.0% with the previous one" in line for line in lines)


@pytest.mark.parametrize(
    ("gain", "headline"),
    [
        (0.1, "Joining was worth it for a."),
        (0.0, "Joining brought no clear gain for a."),
        (-0.1, "Joining was not worth it for a: it did better alone."),
    ],
)
def test_a_site_is_judged_on_its_own(gain, headline):
    result = at_site(example({"a": gain, "b": 0.2, "c": 0.2}), "a")
    assert verdict(result)[0] == headline
    page = shown(result)
    assert "What joining changed" in page
    assert "3 parties" in page
    assert not any(words in page for words in ("one party only", "--compare", "All parties", "Pooled"))


def test_a_site_without_its_baseline_is_not_promised_pooling():
    lines = verdict(at_site(example(compare=False), "north"))
    assert "Run the job again with --compare to see it beside this site alone." in lines


def test_a_site_shows_only_what_it_sent():
    result = at_site(example({"a": 0.1, "b": 0.1}, kinds=("update",)), "b")
    assert [sender.name for sender in senders(result)] == ["b"]
    assert receivers(result) == ["a", "coordinator"]
    assert "This is only what b sent." in shown(result)
    assert "subtract its own part" in shown(result)
    assert "To bank-009" in shown(at_site(crowd(10, rounds=1), "bank-000"))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (example(), "Joining appears to have helped overall, going by"),
        (example(metric="rmse"), "Joining appears to have helped overall, going by"),
        (example({"a": -0.1, "b": 0.0}), "Joining appears to have hurt overall, going by"),
        (continued(), "The new model appears better than the previous one overall, going by"),
        (example(compare=False), "Only each site's own report can say"),
        (example({"a": None, "b": None}), "There is no overall accuracy"),
    ],
)
def test_the_coordinator_speaks_from_point_figures(result, words):
    page = shown(at_coordinator(result))
    assert words in page
    assert "stay at its site" in page
    assert "approximate" in page
    assert not any(words in page for words in ("no labelled test rows", "--compare", "95%", "0 parties", "None"))


def test_drop_outs_and_the_version_are_named():
    page = shown(example(missed_rounds={"north": 1, "west": 12}, model_version="3fa9c1"))
    assert "without north for 1 round and west for 12 rounds" in page
    assert "model version: 3fa9c1" in page


def test_peers_have_no_aggregator():
    curve = Curve(train_loss=[None] * 2, validation_loss=[2, 1], validation_metric=[0.5, 0.8], best_round=1)
    result = example(
        settings={"topology": "peers"}, curves={"federated": curve}, coordinator=Traffic(bytes_sent=0, disclosed=[])
    )
    page = shown(result)
    assert "only relays sealed bytes" in page
    assert not any(words in page for words in ("adds up the parties", "Training loss"))
    assert "Nothing was disclosed" not in shown(at_coordinator(result))


@pytest.mark.parametrize(("metric", "gap"), [("accuracy", 0.05), ("rmse", -0.05)])
@pytest.mark.parametrize("method", ["none", "spread", "refit"])
def test_ahead_of_pooled_nothing_was_lost(metric, gap, method):
    ahead = Difference(value=gap, low=gap - 0.01, high=gap + 0.01, outcome="better")
    result = example(
        metric=metric,
        test={"alone": {metric: 0.8 - 2 * gap}, "federated": {metric: 0.8}, "pooled": {metric: 0.8 - gap}},
        comparison=Comparison(against_pooled=ahead),
        spreading=Spreading(method=method),
    )
    said = " ".join(verdict(result))
    assert "so nothing was lost" in said
    assert "tolerance" not in said
    assert "second step" not in said + render(result)  # The baselines spread and refit too.


def test_users_text_is_escaped_in_every_view():
    result = awkward().model_copy(update={"model_version": MARKUP, "missed_rounds": {MARKUP: 2}})
    for view in (result, at_site(result, MARKUP), at_coordinator(result), continued({MARKUP: -0.1, "b": 0.3})):
        assert "<img" not in render(view)
