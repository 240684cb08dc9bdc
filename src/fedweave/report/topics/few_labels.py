"""What each part of FedSSL added."""

from collections.abc import Iterator

from fedweave.features.few_labels.settings import LADDER
from fedweave.report.figures import format_gap, format_metric, metric_title
from fedweave.report.headline import judged, mostly_copies
from fedweave.report.panels import Panel, Panels, Table, Tone
from fedweave.store.result import Difference, Result


def _gains(result: Result) -> list[Difference | None]:
    """Of each model over the one before it, from the second on."""
    return [one and Difference(**one) for one in result.details.get("few_labels", {}).get("gains", ())]


def generator_share(result: Result) -> Iterator[tuple[Tone, str]]:
    if LADDER[-1] not in judged(result).variants or not (gains := _gains(result)) or not (gain := gains[-1]):
        return
    by = f"{format_gap(result.metric, gain.value, signed=True)} against pseudo-labelling without it"
    if gain.outcome == "better":
        yield "good", f"The generator helped: {by}."
    else:
        did = "made the model worse" if gain.outcome == "worse" else "added nothing that these test rows can show"
        yield "caution", f"The generator {did}: {by}. model.blend = 0 leaves it out, and trains faster."


def panels(result: Result) -> Panels:
    if mostly_copies(result) or not (gains := _gains(result)):
        return
    result = judged(result)
    metric = result.metric
    models = {**result.variants, "FedSSL": result.test["federated"]}

    def added(gain: Difference | None) -> str:
        if not gain:
            return ""
        low, high = (format_gap(metric, end, signed=True, unit=False) for end in (gain.low, gain.high))
        return f"{format_gap(metric, gain.value, signed=True)} ({low} to {high})"

    rows = [
        [name, format_metric(metric, test[metric]), added(gain)]
        for (name, test), gain in zip(models.items(), [None, *gains], strict=True)
    ]
    notes = ["The 95% intervals are over test rows. Another seed, or other labelled rows, can move a figure further."]
    if result.settings["privacy"]["epsilon"]:
        notes.append("The labelled-only models were trained without noise.")
    yield Panel(
        "What each part added",
        ["Each model has one more part of FedSSL than the one above it. All are the same classifier."],
        list(generator_share(result)),
        [Table(["Model", metric_title(metric), "Gain over the one above"], rows)],
        notes=notes,
    )
