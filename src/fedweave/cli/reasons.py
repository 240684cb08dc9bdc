"""What `explain` and `predict` print."""

from collections.abc import Iterator
from pathlib import Path

from fedweave.cli.terminal import say, table, warn
from fedweave.core.attribution.titles import plain
from fedweave.report.figures import counted, defined, format_gap, format_metric, metric_title
from fedweave.store.explanation import Explanation, FeatureReason, Sum
from fedweave.store.result import Measurement, Predicted

_SCALES = {"log-odds": "log-odds", "logit": "class's logit", "label": "prediction"}


def _value(reason: FeatureReason) -> str:
    return "" if reason.value is None else reason.date or f"{reason.value:,.12g}"


def _show_sum(found: Explanation, whole: Sum) -> None:
    say(f"The contributions add up to the {_SCALES[whole.scale]}.")
    rows = [
        ("a usual row", whole.base),
        *((one.text or one.feature, one.effect) for one in found.features),
        ("all other features", whole.unlisted),
        ("in all", whole.total),
    ]
    table(["Feature", "Contribution"], ([title, f"{part:+.4g}"] for title, part in rows))


def show_explanation(found: Explanation) -> None:
    for warning in found.warnings:
        warn(warning)
    say(f"{found.party}, {found.subject}: the score for {found.prediction} is {found.score:.4g}.")
    if found.sum:
        _show_sum(found, found.sum)
        return
    if any(one.text for one in found.features):
        say("An effect is how much lower the score would be without that feature.")
        table(["Feature", "Effect"], ([one.text or "", f"{one.effect:+.3g}"] for one in found.features))
        return
    say("An effect is how much lower the score would be without that feature or edge.")
    if found.features:
        rows = ([plain(one.feature), one.of, _value(one), f"{one.effect:+.3g}"] for one in found.features)
        table(["Feature", "Of", "Value", "Effect"], rows)
    if found.edges:
        names = (f"{one.src} - {one.dst}" + (f" ({one.where})" if one.where else "") for one in found.edges)
        table(["Edge", "Effect"], ([name, f"{one.effect:+.3g}"] for name, one in zip(names, found.edges, strict=True)))
    for kind in (kind for kind, reasons in (("feature", found.features), ("edge", found.edges)) if not reasons):
        say(f"No {kind} of this party changes the score.")


def _metric_rows(found: Measurement) -> Iterator[list[str]]:
    for name in dict.fromkeys([found.metric, *found.metrics]):
        change = found.change.get(name)
        yield [
            metric_title(name),
            format_metric(name, found.metrics.get(name)),
            format_metric(name, found.at_training.get(name)),
            format_gap(name, change, signed=True) if defined(change) else "",
        ]


def _show_measurement(party: str, found: Measurement) -> None:
    left_out = f", without {found.trained_on:,} that trained or validated" if found.are_new and found.trained_on else ""
    say()
    say(f"{party} has {counted(found.rows, 'labelled row')}{left_out}:")
    table(["metric", "now", "test at training", "change"], _metric_rows(found))
    if found.covered is not None:
        say(f"{found.covered:.1%} of the labels lie in their intervals.")


def show_predicted(predicted: Predicted, out: Path) -> None:
    for warning in predicted.warnings:
        warn(warning)
    say(f"Model version {predicted.model_version}.")
    for name, party in predicted.parties.items():
        kinds = sorted({entry.kind for entry in party.disclosed} - {"sealed"})
        path = (out / "parties" / name if (out / "parties").exists() else out) / "predictions.csv"
        say(f"{path if path.exists() else f'{name} gets no predictions'} (disclosed: {', '.join(kinds) or 'nothing'})")
        if party.alerts is not None:
            say(f"{path.with_name('alerts.csv')} ({counted(party.alerts, 'alert')})")
    for name, party in predicted.parties.items():
        if party.measured:
            _show_measurement(name, party.measured)
        if party.measured and party.score_drift is not None:
            largest = max(party.drift, key=party.drift.__getitem__, default="")
            inputs = (
                f"; of its inputs, at most {party.drift[largest]:.2f} ({largest})" if party.drift.get(largest) else ""
            )
            say(f"Drift of its scores: {party.score_drift:.2f}{inputs}.")
