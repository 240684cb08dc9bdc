"""What a run prints when it ends."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from fedweave.cli.terminal import say, table
from fedweave.report.figures import format_metric, listed, metric_title
from fedweave.report.recovered import PROVES_NOTHING, audit_of, successes
from fedweave.report.scope import judged
from fedweave.runs.outputs import feature_report, verdict
from fedweave.store.result import Arm, Metrics, Result


def _guarantees(result: Result) -> Iterator[str]:
    holders: dict[str, list[str]] = {}
    for name, party in result.parties.items():
        for one in party.dp:
            budget = f"epsilon {one['epsilon']:.3g} and delta {one['delta']:g}"
            only = f" ({one['only']} only)" if "only" in one else ""
            text = f"{budget} for the unit '{one['unit']}'{only}, against {one['observer']}"
            holders.setdefault(text, []).append(name)
    for text, names in holders.items():
        yield f"Privacy of {listed(names)}: {text}. The report lists what that does not cover."


def show_result(result: Result, out: Path) -> None:
    def row(name: str, test: Mapping[Arm, Metrics]) -> list[str]:
        return [name, *(format_metric(result.metric, metrics[result.metric]) for metrics in test.values())]

    shown = judged(result)
    tested = {name: party for name, party in shown.parties.items() if party.counts.test}
    titles = [f"test {metric_title(result.metric)}", *shown.test]
    rows = [*(row(name, party.test) for name, party in tested.items()), row("overall", shown.test)]
    words = {
        "verdict": [party.verdict.outcome if party.verdict else "" for party in tested.values()],
        "alone is": [party.alone.model if party.alone else "" for party in tested.values()],
    }
    for title, column in words.items():
        if any(column):
            titles.append(title)
            rows = [[*cells, word] for cells, word in zip(rows, [*column, ""], strict=True)]
    table(titles, rows)
    picked = [result.choice.sentence] if result.choice else []
    for sentence in [*verdict(result), *picked, *feature_report(result).remarks, *_guarantees(result)]:
        say(sentence, wrap=True)
    audit = audit_of(result)
    if audit:
        say()
        for sentence in [*(list(successes(audit)) or ["No attack clearly beat its baseline."]), PROVES_NOTHING]:
            say(sentence, wrap=True)
    say()
    say(f"Report:      {out / 'report.html'}")
    if audit:
        say(f"Recordings:  {out / 'sensitive-recordings'} (as sensitive as the data)")
    if result.coordinator.computed:
        say(f"Predictions: {out / 'predictions.csv'}")
    elif result.scope == "local":
        say(f"Predictions: {out / 'parties' / 'NAME' / 'predictions.csv'}")
        if result.card and any(party.alerts is not None for party in result.card.parties.values()):
            say(f"Alerts:      {out / 'parties' / 'NAME' / 'alerts.csv'}")
