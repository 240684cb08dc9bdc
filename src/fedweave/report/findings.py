"""The verdict: whether joining was worth it, and what it revealed, in plain words."""

from collections.abc import Iterator

from fedweave.report import alone
from fedweave.report.figures import (
    counted,
    defined,
    format_ends,
    format_gap,
    format_level,
    format_metric,
    listed,
    metric_in_prose,
)
from fedweave.report.panels import FeatureReport, Finding, Tone
from fedweave.report.privacy import disclosure, privacy
from fedweave.report.scope import (
    Baseline,
    against,
    cautions,
    judged,
    lacks_alone,
    lead,
    mostly_copies,
    ranks_within,
    simulated,
    site,
    solitary,
)
from fedweave.store.result import Arm, Difference, PartyResult, Result

TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad"}


def findings(stored: Result, feature: FeatureReport) -> list[Finding]:
    """The headline comes first."""
    result = judged(stored)
    found = [_headline(result)]
    if result.synthetic:
        text = "The data is synthetic: these figures show how fedweave works, not what real data would gain."
        found.append(Finding("Synthetic data", text, "caution"))
    found += _summed(result) if result.scope == "coordinator" else _overall(result, feature)
    found += cautions(stored)
    several = len(result.parties) > 1 and not mostly_copies(result)
    if several:
        found += _each_party(result, feature)
    found += alone.findings(stored)
    gap = pooled_gap(result, feature)
    if gap and (several or simulated(result)):
        found.append(gap)
    found += [*feature.caveats, *_caveats(result, feature), *_since_previous(result), *_dropped_out(result)]
    return [*found, *_elsewhere(result), *disclosure(result, feature), *privacy(result)]


def outcome(part: Result | PartyResult, baseline: Baseline = "alone") -> str | None:
    """How federated compares: "better", "worse", "unclear", or None where it is not known."""
    difference = against(part, baseline)
    return difference.outcome if difference else None


def pooled_gap(result: Result, feature: FeatureReport) -> Finding | None:
    """The gap to pooled, judged against the tolerance."""
    gap = against(result, "pooled")
    if not gap:
        return None
    size = format_gap(result.metric, gap.value)
    tolerance = result.tolerance
    behind = gap.value < 0 if result.higher_is_better else gap.value > 0
    standing = f"is {size} {'behind' if behind else 'ahead of'}" if gap.value else "is level with"
    text = f"The federated model {standing} {feature.pooled_model} ({_figure(result, 'pooled')})"
    if not behind:
        text += ", so nothing was lost by keeping the data apart"
    if not tolerance:
        return Finding("Against pooling", f"{text}.")
    if behind:
        text += (
            f", which is {'within' if tolerance.met else 'outside'} the "
            f"{'declared' if tolerance.declared else 'default'} tolerance of "
            f"{format_gap(result.metric, tolerance.value)}"
        )
    if not tolerance.certain:
        return Finding("Against pooling", f"{text}; the test rows are too few to be sure of that.", "caution")
    return Finding("Against pooling", f"{text}.", "good" if tolerance.met else "bad")


def _headline(result: Result) -> Finding:
    if result.scope == "coordinator":
        return Finding("Verdict", _summed_headline(result))
    if mostly_copies(result):
        text = "Most test rows are copies of training rows, and too few are left to say how good the model is."
        return Finding("Verdict", text, "caution")
    if outcome(result, "previous") and (solitary(result) or not outcome(result)):
        return _previous_headline(result)
    hurt = _worse_off(result, "alone")
    here = site(result)
    tone: Tone = "neutral"
    match outcome(result):
        case _ if solitary(result):
            text = "This run has one party only, so there was no one to join."
        case None if not _test_rows(result):
            where = f" at {here}" if here else ""
            text = f"There are no labelled test rows{where}, so this run cannot say whether joining was worth it."
        case None if "alone" not in result.test:
            text = "The model is trained, but this run did not measure whether joining was worth it."
        case None:
            text = f"This run cannot say whether joining was worth it: {_metric(result)} is undefined."
        case "better" if hurt:
            text = f"Joining was worth it overall, but it hurt {hurt}."
            tone = "caution"
        case "better":
            text = f"Joining was worth it{_for_whom(result)}."
            tone = "good"
        case "worse" if here:
            text = f"Joining was not worth it for {here}: it did better alone."
            tone = "bad"
        case "worse":
            text = "Joining was not worth it: overall, the parties did better alone."
            tone = "bad"
        case _:
            text = f"Joining brought no clear gain{_for_whom(result)}" + (f", and it hurt {hurt}." if hurt else ".")
            tone = "caution" if hurt else "neutral"
    return Finding("Verdict", text, tone)


def _previous_headline(result: Result) -> Finding:
    found = outcome(result, "previous")
    standing = "not clearly better or worse" if found == "unclear" else found
    text = f"The new model is {standing} than the previous one{_for_whom(result)}"
    hurt = _worse_off(result, "previous")
    if hurt and found != "worse":
        return Finding("Verdict", f"{text}, but it is worse for {hurt}.", "caution")
    return Finding("Verdict", f"{text}.", TONES.get(found, "neutral"))


def _summed_headline(result: Result) -> str:
    if result.headline and result.headline.copies:
        return "The model is trained. Some test rows are copies, so only each site's own report can judge it."
    gain = lead(result, "alone")
    if gain is not None and not solitary(result):
        seems = "to have helped" if gain > 0 else "to have hurt" if gain else "to have made no difference"
        return f"Joining appears {seems} overall, going by the summed figures."
    gain = lead(result, "previous")
    if gain is not None:
        seems = "better than" if gain > 0 else "worse than" if gain else "level with"
        return f"The new model appears {seems} the previous one overall, going by the summed figures."
    return "The model is trained. Only each site's own report can say whether joining was worth it."


def _summed(result: Result) -> Iterator[Finding]:
    """The overall figures as the coordinator has them: no rows, and so no intervals."""
    if not _measured(result):
        text = f"There is no overall {_metric(result)} for this run: see each site's own report."
        yield Finding("Overall", text, "caution")
        return
    others: dict[Baseline, str] = {"alone": "with each party alone", "previous": "with the previous model"}
    beside = [f"{_figure(result, arm)} {words}" for arm, words in others.items() if lead(result, arm) is not None]
    text = f"{_on_rows(result)} was {_figure(result, 'federated')}"
    if beside:
        text += f", against {listed(beside)}. There are no intervals here, so a small difference may be chance"
    yield Finding("Overall", f"{text}.")
    if result.approximate and not ranks_within(result):
        text = "These figures come from securely summed histograms, so rank metrics such as AUC are approximate."
        yield Finding("Approximate", text)


def _overall(result: Result, feature: FeatureReport) -> Iterator[Finding]:
    if mostly_copies(result):
        return
    topic = "This site" if site(result) else "Overall"
    on_rows = _on_rows(result)
    gain = against(result, "alone")
    if gain and not solitary(result):
        how = "alone" if site(result) else f"with each {'device' if simulated(result) else 'party'} alone"
        before = f"{_figure(result, 'alone')} {how}"
        text = f"{on_rows} was {_figure(result, 'federated')} together and {before}: {_difference(result, gain)}"
        yield Finding(topic, text, TONES.get(gain.outcome, "neutral"))
    elif _measured(result):
        if not against(result, "previous"):
            yield Finding(topic, f"{on_rows} was {_figure(result, 'federated')}.")
    elif _test_rows(result):
        whose = "each party's" if ranks_within(result) and len(result.parties) > 1 else "the"
        yield Finding(
            topic, f"{on_rows} is undefined, as happens when {whose} test rows all have one class.", "caution"
        )
    elif feature.unmeasured:
        yield Finding(topic, feature.unmeasured)
    else:
        text = "With no labelled test rows the model is unmeasured: mark some labelled rows as test."
        yield Finding("Next step", text, "caution")


def _each_party(result: Result, feature: FeatureReport) -> Iterator[Finding]:
    if "alone" not in result.test or not _test_rows(result):
        return
    parties = result.parties

    def having(wanted: str | None) -> list[str]:
        return _having(result, "alone", wanted)

    hurt = having("worse")
    if hurt:
        figures = [
            f"{name} ({_figure(result, 'alone', name)} alone, {_figure(result, 'federated', name)} together)"
            for name in hurt
        ]
        yield Finding("Worse", f"Joining was worse for {listed(figures, 4)}.", "bad")
    helped = having("better")
    if helped:
        yield Finding("Worth it", f"Joining was worth it for {_whom(result, helped)}.", "good")
    unclear = having("unclear")
    if unclear:
        yield Finding("No clear gain", f"Joining brought no clear gain for {_whom(result, unclear)}.")
    # A party that only brings columns, or only teaches, gets no predictions to measure.
    offers = result.details.get("vertical", {}).get("offers", {})
    givers = {*feature.teachers, *(name for name, offer in offers.items() if not offer["labels"])}
    untested = [name for name in having(None) if not parties[name].counts.test and name not in givers]
    if untested:
        yield Finding("Not measured", f"There are no labelled test rows at {listed(untested)}.")
    undefined = [name for name in having(None) if parties[name].counts.test]
    if undefined:
        text = f"No comparison for {listed(undefined)}: {_metric(result)} undefined on the test rows there."
        yield Finding("Not measured", text)


def simpler_models(stored: Result) -> Iterator[Finding]:
    """For a feature whose model is never shown without its plain baselines."""
    result = judged(stored)
    if not _measured(result):
        return
    kept = result.test["federated"][result.metric] or 0.0
    errors = {name: error for name, test in result.variants.items() if defined(error := test.get(result.metric))}
    if errors:
        text = " ".join(f"{name}: {format_metric(result.metric, error)}." for name, error in errors.items())
        beaten = min(errors.values()) < kept
        text = f"Simpler models, on the same rows. {text}"
        if beaten:
            text += " The federated model is not the best of them."
        yield Finding("Simpler models", text, "caution" if beaten else "neutral")


def _caveats(result: Result, feature: FeatureReport) -> Iterator[Finding]:
    """Why the gain over the baselines is less than it looks."""
    if solitary(result) or "alone" not in result.test:
        return
    unlabelled = feature.guessers or [name for name, party in result.parties.items() if party.trained_alone is False]
    if unlabelled and _test_rows(result):
        lacking = lacks_alone(result)
        text = (
            f'With no {lacking} to train alone, {listed(unlabelled)} could only guess: "alone" ignores the data '
            "there, which flatters the gain."
        )
        yield Finding(f"No {lacking}", text, "caution")


def _since_previous(result: Result) -> Iterator[Finding]:
    change = against(result, "previous")
    if not change:
        return
    text = (
        f"{_on_rows(result)} was {_figure(result, 'federated')} with the new model and "
        f"{_figure(result, 'previous')} with the previous one: {_difference(result, change)}"
    )
    yield Finding("Against previous", text, TONES.get(change.outcome, "neutral"))
    if len(result.parties) == 1:
        return
    worse = _having(result, "previous", "worse")
    if worse:
        figures = [
            f"{name} ({_figure(result, 'previous', name)} before, {_figure(result, 'federated', name)} now)"
            for name in worse
        ]
        yield Finding("Now worse", f"The new model is worse for {listed(figures, 4)}.", "bad")
    better = _having(result, "previous", "better")
    if better:
        yield Finding("Now better", f"The new model is better for {_whom(result, better)}.", "good")
    unclear = _having(result, "previous", "unclear")
    if unclear:
        yield Finding("Much as before", f"The new model is within noise of the previous for {_whom(result, unclear)}.")


def _dropped_out(result: Result) -> Iterator[Finding]:
    missed = [f"{name} for {counted(count, 'round')}" for name, count in result.missed_rounds.items() if count]
    if missed:
        text = f"Training went on without {listed(missed)}, so the model may have learned less from the data there."
        yield Finding("Dropped out", text, "caution")


def _elsewhere(result: Result) -> Iterator[Finding]:
    """Where to find what this result does not hold."""
    if result.scope == "coordinator":
        text = "Each party's own results, and its ledger of what it sent, stay at its site, in its own report."
        yield Finding("Each party", text)
    elif "alone" not in result.test and not solitary(result):
        beside = "this site alone" if site(result) else "each party alone and all data pooled"
        yield Finding("Baselines", f"Run the job again with --compare to see it beside {beside}.")


def _having(result: Result, baseline: Baseline, wanted: str | None) -> list[str]:
    return [name for name, party in result.parties.items() if outcome(party, baseline) == wanted]


def _whom(result: Result, names: list[str]) -> str:
    if len(names) == len(result.parties):
        return "every party" if len(names) > 5 else f"every party: {listed(names)}"
    return listed(names)


def _worse_off(result: Result, baseline: Baseline) -> str:
    """The parties that did worse, short enough for a headline."""
    names = _having(result, baseline, "worse")
    return listed(names) if len(names) <= 2 else f"{len(names)} of the {len(result.parties)} parties"


def _for_whom(result: Result) -> str:
    here = site(result)
    return f" for {here}" if here else "" if solitary(result) else " overall"


def _on_rows(result: Result) -> str:
    rows = "the parties' test rows" if result.scope == "coordinator" else counted(_test_rows(result), "test row")
    within = " within each party" if ranks_within(result) else ""
    return f"On {rows}, {_metric(result)}{within}" + ("" if result.higher_is_better else " (lower is better)")


def _difference(result: Result, gap: Difference) -> str:
    ends = format_ends(result.metric, gap.low, gap.high)
    size = format_gap(result.metric, gap.value, signed=True)
    text = f"a difference of {size} ({format_level(gap.level)} interval {ends})"
    return text + (", which is within noise." if gap.outcome == "unclear" else ".")


def _measured(result: Result) -> bool:
    return defined(result.test.get("federated", {}).get(result.metric))


def _test_rows(result: Result) -> int:
    return sum(party.counts.test for party in result.parties.values())


def _metric(result: Result) -> str:
    return metric_in_prose(result.metric)


def _figure(result: Result, arm: Arm, party: str | None = None) -> str:
    test = result.test if party is None else result.parties[party].test
    return format_metric(result.metric, test.get(arm, {}).get(result.metric))
