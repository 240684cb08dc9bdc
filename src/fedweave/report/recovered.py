"""What the attacks of an audit recovered."""

from collections.abc import Iterator

from fedweave.report.figures import listed
from fedweave.report.panels import Panel, Panels, Table, Tone
from fedweave.store.result import Aim, Audit, Finding, Result

PROVES_NOTHING = "A failed attack proves nothing: a better one may succeed. Only an epsilon holds against all."
_GAINS: dict[Aim, str] = {
    "membership inference": "tell which records trained the model",
    "link stealing": "tell which nodes are linked",
    "feature recovery": "work out features of single rows",
    "label inference": "guess training labels",
}


def audit_of(result: Result) -> Audit | None:
    return Audit.model_validate(result.details["audit"]) if "audit" in result.details else None


def successes(audit: Audit) -> Iterator[str]:
    """A sentence for each kind of attack that beat its baseline, with its worst case."""
    won = [finding for finding in audit.attacks if finding.succeeded]
    for aim, source in dict.fromkeys((finding.attack, finding.source) for finding in won):
        alike = [finding for finding in won if (finding.attack, finding.source) == (aim, source)]
        worst = max(alike, key=lambda one: one.value - one.baseline)
        victims = [one.victim for one in alike]
        whole = f", and {worst.whole[0]:.0%} of its guesses were whole rows" if worst.whole and worst.whole[0] else ""
        yield (
            f"From {source}, {worst.role} could {_GAINS[aim]} at {listed(victims)} better than with no messages: "
            f"{worst.measure} {_value(worst)} against {worst.baseline:.2f}{whole}."
        )


def _outcome(finding: Finding) -> str:
    if finding.succeeded:
        return "Succeeded"
    return "A gain, but too few cases to be sure" if finding.is_notable else "No clear gain"


def _value(finding: Finding) -> str:
    if finding.interval is None:
        return f"{finding.value:.2f}"
    low, high = finding.interval
    return f"{finding.value:.2f} (95% interval {low:.2f} to {high:.2f})"


def _row(finding: Finding) -> list[str]:
    more = "".join(f"; {name}: {value:.2f}" for name, value in finding.more.items())
    whole = [f"; recovered whole: {share:.0%}" for share in finding.whole] if finding.whole else ["", ""]
    return [
        f"{finding.attack.capitalize()}, from {finding.source}",
        finding.role,
        f"{finding.measure}: {_value(finding)} in {finding.cases:,} cases{whole[0]}{more}",
        f"{finding.baseline:.2f}, from {finding.baseline_is}{whole[1]}",
        _outcome(finding),
    ]


def panels(result: Result) -> Panels:
    audit = audit_of(result)
    if not audit:
        return
    columns = ["Attack", "Attacker", "With the messages", "With none", "Outcome"]
    tables = [
        Table(columns, [_row(one) for one in audit.attacks if one.victim == victim], f"Against {victim}", figures=False)
        for victim in dict.fromkeys(finding.victim for finding in audit.attacks)
    ]
    callouts: list[tuple[Tone, str]] = [("bad", sentence) for sentence in successes(audit)]
    if not callouts:
        callouts.append(("neutral", "No attack clearly beat its baseline." if tables else "No attack suits this job."))
    yield Panel(
        "What attacks recovered",
        [
            "Each attack took the place of one role, and studied the very messages that this role received. Beside "
            "it stands what the same attacker gets with no messages. Higher is worse, and 1 is everything."
        ],
        [*callouts, ("caution", PROVES_NOTHING)],
        tables,
        notes=[
            "An attack succeeds if it beats its baseline by more than chance explains, and by a tenth of what was "
            "left to gain. A similarity is a cosine around the average row. "
            "Up to five parties, the largest, are attacked.",
            f"{audit.recorded:,} of {audit.messages:,} messages were recorded: the start of each topic. The recordings "
            "in the run folder are as sensitive as the data.",
            *(f"Not run: {title.lower()[0]}{title[1:]}, since {reason}." for title, reason in audit.not_run.items()),
        ],
        private=True,
    )
