"""How metrics, sizes and lists of names are written."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeGuard


class MetricStyle(NamedTuple):
    title: str
    scale: Literal["percent", "fraction", "any"] = "any"
    meaning: str = ""


STYLES = {
    "accuracy": MetricStyle("Accuracy", "percent", "The share of predictions that are right."),
    "macro_f1": MetricStyle(
        "Macro F1", "fraction", "Weighs misses and false alarms, counting each class equally. 1 is perfect."
    ),
    "auc": MetricStyle(
        "AUC", "fraction", "How often a true case is ranked above another row. 0.5 is chance; 1 is perfect."
    ),
    "average_precision": MetricStyle(
        "Average precision", "fraction", "How many of the top-ranked rows are true cases. 1 is perfect."
    ),
    "ks": MetricStyle("KS", "fraction", "How far apart the scores of the classes lie. 1 is perfect."),
    "rmse": MetricStyle("RMSE", "any", "The typical error, with large errors counting more. 0 is perfect."),
    "mae": MetricStyle("MAE", "any", "The average size of an error, in the label's units. 0 is perfect."),
    "precision_at_budget": MetricStyle("Alert precision", "percent", "The share of alerts that are true cases."),
    "recall_at_budget": MetricStyle("Alert recall", "percent", "The share of true cases that raise an alert."),
    "nll": MetricStyle("Negative log-likelihood", "any", "How surprised the model is by real graphs. Lower is better."),
    "degree_distance": MetricStyle("Degree distance", "any", "From the real graphs' degrees. 0 is perfect."),
    "clustering_distance": MetricStyle(
        "Clustering distance", "any", "From the real graphs' clustering coefficients. 0 is perfect."
    ),
    "valid": MetricStyle("Valid", "percent", "The share of generated graphs that are valid."),
    "novel": MetricStyle("Novel", "percent", "The share of generated graphs that copy no training graph."),
    "unique": MetricStyle("Unique", "percent", "The share of generated graphs that differ from each other."),
    "mrr": MetricStyle("MRR", "fraction", "One over the rank of the true answer, on average. 1 is perfect."),
    "hits_at_10": MetricStyle("Hits@10", "percent", "How often the true answer is among the first ten."),
    "recall_at_10": MetricStyle("Recall@10", "percent", "The share of a user's liked items among ten recommended."),
    "ndcg_at_10": MetricStyle("NDCG@10", "fraction", "Rewards liked items near the top of the ten. 1 is perfect."),
    "map50": MetricStyle(
        "mAP50", "fraction", "How well the boxes find the objects, averaged over classes. 1 is perfect."
    ),
    "nmi": MetricStyle("NMI", "fraction", "How well the clusters agree with the labels. 0 is chance; 1 is perfect."),
}


def metric_style(name: str) -> MetricStyle:
    words = name.replace("_at_", "@").replace("_", " ")
    return STYLES.get(name) or MetricStyle(words[:1].upper() + words[1:])


def metric_title(name: str) -> str:
    """The metric's name as a column heading."""
    return metric_style(name).title


def metric_in_prose(name: str) -> str:
    """The metric's name inside a sentence: "accuracy", but "AUC"."""
    title = metric_title(name)
    return title if title[1:2].isupper() else title[:1].lower() + title[1:]


def defined(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def format_metric(name: str, value: float | None) -> str:
    """A metric's value as the page shows it: "81.4%", "0.817", "12,345" or "undefined"."""
    if not defined(value):
        return "undefined"
    match metric_style(name).scale:
        case "percent":
            return f"{value:.1%}"
        case "fraction":
            return f"{value:.3f}"
    return significant(value, 4)


def format_gap(name: str, value: float, *, signed: bool = False, unit: bool = True) -> str:
    """The size of a difference between two values of a metric. Only zero is written as zero."""
    if not defined(value):
        return "undefined"
    size = abs(value)
    scale = metric_style(name).scale
    if scale == "percent":
        text = significant(100 * size, 1) if 0 < size < 0.0005 else f"{100 * size:.1f}"
        text += " points" if unit else ""
    elif scale == "fraction":
        text = significant(size, 1) if 0 < size < 0.0005 else f"{size:.3f}"
    else:
        text = significant(size, 3)
    return ("+" if value > 0 else "\N{MINUS SIGN}") + text if signed and value else text


def significant(value: float, digits: int) -> str:
    """At least `digits` significant digits, with an exponent only at the extremes."""
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(value)))
    if not -7 < magnitude < 9:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def format_bytes(count: int) -> str:
    size = float(count)
    units = ["B", "kB", "MB", "GB", "TB"]
    while size >= 999.5 and len(units) > 1:
        size = size / 1000
        units = units[1:]
    return f"{size:.{1 if size < 99.95 and units[0] != 'B' else 0}f} {units[0]}"


def format_seconds(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(names: Sequence[str], limit: int = 5) -> str:
    """Join names as in "a, b and c", counting the rest of a list that is longer than `limit`."""
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_ends(name: str, low: float, high: float) -> str:
    """Those of an interval of a difference."""
    return " to ".join(format_gap(name, end, signed=True, unit=False) for end in (low, high))


def format_level(level: float) -> str:
    """That of an interval."""
    return f"{round(100 * level, 3 if level > 0.999 else 1):g}%"
