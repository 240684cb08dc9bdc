import pytest

from fedweave.report.figures import format_bytes, format_gap, format_metric, metric_title
from fedweave.report.panels import fitting_axis


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("accuracy", 0.8142, "81.4%"),
        ("auc", 0.81666, "0.817"),
        ("auc", None, "undefined"),
        ("rmse", float("nan"), "undefined"),
        ("rmse", 1234567.8, "1,234,568"),
        ("rmse", 3.2e12, "3.200e+12"),
        ("mae", 0.00012344, "0.0001234"),
        ("mae", 0.0, "0"),
        ("hits_at_10", 0.5, "50.0%"),
        ("unheard_of", 0.5, "0.5000"),
    ],
)
def test_format_metric(name, value, text):
    assert format_metric(name, value) == text


def test_titles_fall_back_to_the_name():
    assert [metric_title(name) for name in ("auc", "macro_f1", "hits_at_10")] == [
        "AUC",
        "Macro F1",
        "Hits@10",
    ]


def test_a_tiny_gap_is_not_rounded_to_zero():
    assert format_gap("accuracy", 0.0002, signed=True) == "+0.02 points"
    assert format_gap("auc", -0.00003) == "0.00003"


def test_bytes():
    assert [format_bytes(count) for count in (0, 999, 20_480, 999_999)] == [
        "0 B",
        "999 B",
        "20.5 kB",
        "1.0 MB",
    ]


@pytest.mark.parametrize("values", [[0], [0.8, 0.8], [-3, 7], [1e-12, 3e-12], [0.01, 1e30], [1e6, 1e6 + 1]])
def test_an_axis_covers_its_values_with_a_few_distinct_labels(values):
    axis = fitting_axis(values)
    labels = [label for _, label in axis.labels()]
    assert all(0 <= axis.place(value) <= 100 for value in values)
    assert 2 <= len(set(labels)) == len(labels) <= 7
