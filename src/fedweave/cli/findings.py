"""What `check` prints."""

from collections import Counter
from collections.abc import Iterator

from fedweave.cli.terminal import say, table
from fedweave.comm.disclosure import MEANING
from fedweave.core.attribution.titles import plain
from fedweave.data.derived import DERIVED
from fedweave.names import some
from fedweave.report.figures import listed
from fedweave.runs.check import Findings

_SHOWN_COLUMNS = 60


def _reading_rows(findings: Findings) -> Iterator[list[str]]:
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


def show_findings(findings: Findings) -> None:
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
