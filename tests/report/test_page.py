import html
import re
import subprocess
import sys

import pytest
from report.example_results import MARKUP, awkward, crowd, example, without_test_rows

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.report.charts import curve_charts, interval_chart
from fedweave.report.privacy import senders
from fedweave.runs.outputs import render, verdict
from fedweave.store.result import Comparison, Curve, Disclosure, Spreading, Traffic

EMPTY_CURVE = Curve(train_loss=[], validation_loss=[], validation_metric=[], best_round=0)
BROKEN_CURVE = Curve(
    train_loss=[None, 1.0, float("inf"), 1e30],
    validation_loss=[None] * 4,
    validation_metric=[0.5],
    best_round=3,
)
CASES = {
    "three parties": example,
    "one party": lambda: example({"only": 0.0}, kinds=()),
    "ten parties": lambda: crowd(10),
    "no baselines": lambda: example(compare=False),
    "no test rows": lambda: without_test_rows(example({"a": None, "b": None}), "a", "b"),
    "no differences": lambda: example(comparison=Comparison(against_alone=None, against_pooled=None)),
    "nothing optional": lambda: example(
        test={}, seconds={}, curves={}, settings={}, comparison=None, tolerance=None, spreading=None
    ),
    "odd curves": lambda: example(curves={"federated": BROKEN_CURVE, "refit": EMPTY_CURVE}),
    "no rounds": lambda: example(rounds=0),
    "tiny errors": lambda: example(metric="rmse", unit=1e-9),
    "huge errors": lambda: example(metric="rmse", unit=1e15),
    "unknown metric": lambda: example(metric="ndcg_at_10"),
}


def visible_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


@pytest.mark.parametrize("case", CASES)
def test_the_page_is_whole_and_shows_no_python_values(case):
    result = CASES[case]()
    page = render(result)
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections == ["verdict", "comparison", "parties", "training", "disclosure", "settings"]
    assert all(line in visible_text(page) for line in verdict(result))
    assert not re.search(r"\b(None|nan|inf)\b", page)


def test_users_text_is_escaped_everywhere():
    page = render(awkward())
    assert "<img" not in page
    assert "<script" not in page
    assert MARKUP in visible_text(page)


def test_only_kinds_that_occur_are_explained():
    shown = visible_text(render(example(kinds=("overlap",)))).lower()
    assert {kind for kind in Kind if MEANING[kind].lower() in shown} == {Kind.SEALED, Kind.OVERLAP}


def test_traffic_is_kept_apart_by_receiver_and_summed_over_parties():
    sent = [("totals", "north", 100), ("totals", "south", 20), ("sealed", "north", 3)]
    disclosed = [Disclosure(kind=kind, to=to, bytes=size, messages=1, topics=[]) for kind, to, size in sent]
    coordinator = senders(example(coordinator=Traffic(bytes_sent=123, disclosed=disclosed)))[-1]
    assert coordinator.told == {"north": {"totals": 100, "sealed": 3}, "south": {"totals": 20}}
    assert coordinator.told_parties == {"totals": 120, "sealed": 3}


@pytest.mark.parametrize(
    ("method", "words"),
    [("spread", "keeps 30% of its own"), ("refit", "to refit"), ("none", "leave the scores")],
)
def test_what_validation_chose(method, words):
    assert words in visible_text(render(example(spreading=Spreading(method=method, own_share=0.3))))


@pytest.mark.parametrize(("metric", "limit"), [("accuracy", -0.02), ("rmse", 0.02)])
def test_the_tolerance_lies_on_the_worse_side(metric, limit):
    assert interval_chart(example(metric=metric), "pooled").limit == limit


@pytest.mark.parametrize("metric", ["accuracy", "rmse"])
def test_a_long_list_starts_with_the_parties_that_were_hurt(metric):
    gains = {f"p{index}": 0.1 for index in range(20)} | {"hurt": -0.1, "hurt most": -0.15}
    rows = interval_chart(example(gains, metric=metric, kinds=()), "alone").parties
    assert [row.name for row in rows[:2]] == ["hurt most", "hurt"]


def test_a_long_curve_is_thinned_but_keeps_its_spike_and_its_gap():
    losses = [1.0] * 10_001
    losses[4321], losses[7000:8000] = 2.0, [None] * 1000
    curve = Curve(train_loss=losses, validation_loss=[], validation_metric=[], best_round=2500)
    (chart,) = curve_charts(example(curves={"federated": curve}))
    (line,) = chart.lines
    assert line.path.count("L") < 700
    assert "L43.21 0.0" in line.path  # round 4,321 of 10,000, at the top of the chart
    assert line.path.count("M") == 2
    assert line.best == (25, 100)


def test_the_report_does_not_load_torch():
    program = "import sys, fedweave.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_previous_model_has_a_tile():
    result = example(test={"previous": {"accuracy": 0.7}, "federated": {"accuracy": 0.8}})
    assert "Previous 70.0% accuracy" in visible_text(render(result))
