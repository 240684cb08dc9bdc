"""What the commands print when they end."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fedweave.cli.terminal import say, table
from fedweave.comm.disclosure import MEANING
from fedweave.core.attribution.titles import plain
from fedweave.data.derived import DERIVED
from fedweave.names import some
from fedweave.report.figures import format_metric, listed, metric_title
from fedweave.report.recovered import PROVES_NOTHING, audit_of, successes
from fedweave.report.scope import judged
from fedweave.runs.outputs import feature_report, verdict
from fedweave.store.result import Arm, Metrics, Result

if TYPE_CHECKING:
    from fedweave.runs.check import Findings

_SHOWN_COLUMNS = 60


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


def _reading_rows(findings: "Findings") -> Iterator[list[str]]:
    """Of the very many columns that may be read alike, the first few and a count."""
    seen: Counter[tuple[str, str]] = Counter()
    for one in findings.readings:
        where = "all" if len(one.parties) == len(findings.counts) else some(one.parties, 3, quoted=False)
        seen[one.part, where] += 1
        if seen[one.part, where] <= _SHOWN_COLUMNS:
            yield [one.column, one.part, where, one.values]
    for (part, where), count in seen.items():
        if count > _SHOWN_COLUMNS:
            yield [f"{count - _SHOWN_COLUMNS:,} more", part, where, ""]


def show_findings(findings: "Findings") -> None:
    titles = [findings.unit, "train", "val", "test", "own edges", "edges to elsewhere"]
    if findings.unit != "nodes" and not any(party.edges or party.cross_edges for party in findings.counts.values()):
        titles = titles[:4]
    counts = (
        [name, *(f"{count:,}" for _, count in party)][: 1 + len(titles)] for name, party in findings.counts.items()
    )
    table(["party", *titles], counts)
    for file, form in list(findings.forms.items())[:_SHOWN_COLUMNS]:
        say(f"{file}: {form}")
    if findings.readings:
        table(["column", "read as", "at", "values"], _reading_rows(findings), figures=False)
    layout = findings.layout
    lines = {"Listed features": layout.listed} | {
        f"Categories of {column}": names for column, names in layout.categories.items()
    }
    for fact, names in layout.facts.items():
        if isinstance(names, list):
            # A relation's name and its two types are joined by a control character, and each may be empty.
            spaced = (" ".join(name.split()) for name in names if isinstance(name, str))
            lines[fact.capitalize()] = [plain(name) if fact == DERIVED else name for name in spaced if name]
    for title, names in [*lines.items(), *(("Classes", names) for names in layout.classes or ())]:
        if names and all(isinstance(name, str) for name in names):
            say(f"{title}: {some(names, 8, quoted=False)}")
    if findings.choice:
        say(findings.choice.sentence, wrap=True)
    elif findings.candidates:
        say(f"The run trains {listed(findings.candidates)}, and keeps the one that validates better.", wrap=True)
    say(findings.statement, wrap=True)
    kinds = ([kind, MEANING[kind], reason] for kind, reason in findings.discloses.items())
    table(["would disclose", "the receiver learns", "because of"], kinds, figures=False)
    for sentence in findings.trust:
        say(sentence, wrap=True)
    say("No errors: the job can run.")
