"""Whose view a result is, and what it was compared with."""

from typing import Any, Literal

from fedweave.report.figures import defined
from fedweave.store.result import Difference, PartyResult, Result

Baseline = Literal["alone", "previous", "pooled"]


def members(result: Result) -> list[str]:
    """All parties of the job, also those whose results stayed at their sites."""
    return result.members or list(result.parties)


def solitary(result: Result) -> bool:
    """Whether the job has one party only, for which alone, federated and pooled are the same."""
    return not simulated(result) and len(members(result) if result.scope == "local" else result.members) == 1


def simulated(result: Result) -> bool:
    """Whether the one party stands for many devices."""
    return any(party.computed for party in result.parties.values())


def site(result: Result) -> str | None:
    """The party whose own report this is, if it is a site's."""
    return next(iter(result.parties), None) if result.scope == "site" else None


def among_peers(result: Result) -> bool:
    return result.settings.get("topology") == "peers"


def lacks_alone(result: Result) -> str:
    """What a party is missing that cannot train alone. In a vertical job only those with labels try."""
    return "columns" if result.details.get("vertical") else "labels"


def against(part: Result | PartyResult, baseline: Baseline) -> Difference | None:
    difference: Difference | None = getattr(part.comparison, f"against_{baseline}", None)
    return difference


def lead(result: Result, baseline: Baseline) -> float | None:
    """How far federated is ahead overall by the point figures: positive is better, also for an error."""
    before = result.test.get(baseline, {}).get(result.metric)
    after = result.test.get("federated", {}).get(result.metric)
    if not (defined(before) and defined(after)):
        return None
    return after - before if result.higher_is_better else before - after


def details_by_party(result: Result, topic: str) -> dict[str, Any]:
    return {name: party.details[topic] for name, party in result.parties.items() if topic in party.details}
