"""Each party's verdict, the model that stood for it alone, and the edges that the federation left out."""

from collections.abc import Iterator

from fedweave.report.figures import format_ends, format_gap, format_level, format_metric, listed, metric_in_prose
from fedweave.report.panels import Finding, Panel, Panels, Table
from fedweave.report.scope import against, judged, solitary
from fedweave.store.result import JOB_MODEL, AloneModel, Result


def _models(result: Result) -> dict[str, AloneModel]:
    return {name: party.alone for name, party in result.parties.items() if party.alone}


def _chosen(result: Result) -> Iterator[Finding]:
    models = _models(result)
    blind = [name for name, one in models.items() if one.validation[JOB_MODEL] is None and one.model == JOB_MODEL]
    users: dict[str, list[str]] = {}
    for name in (name for name in models if name not in blind):
        users.setdefault(models[name].model, []).append(name)
    if users:
        chosen = "; ".join(f"{model} for {listed(names, 3)}" for model, names in users.items())
        yield Finding("Alone", f"Alone is the model that the party's own validation rows chose: {chosen}.")
    if blind and not solitary(result):
        text = (
            f"The validation rows of {listed(blind)} cannot choose a model, so alone is the job's model there. "
            "A standard model may do better, which would shrink the gain."
        )
        yield Finding("Alone", text, "caution")


def _passed_over(stored: Result) -> Iterator[Finding]:
    """Where a gain is claimed, and the model that validation did not choose would have halved it."""
    overall = against(judged(stored), "alone")
    metric = stored.metric
    sign = 1 if stored.higher_is_better else -1
    found = []
    for name, party in stored.parties.items():
        if not (party.alone and party.verdict):
            continue
        other = party.alone.test["standard" if party.alone.model == JOB_MODEL else "job"].get(metric)
        chosen, federated = (party.test[arm].get(metric) for arm in ("alone", "federated"))
        is_claimed = party.verdict.outcome == "worth it" or (overall is not None and overall.outcome == "better")
        if not is_claimed or other is None or chosen is None or federated is None:
            continue
        if 0 < sign * (federated - chosen) < 2 * sign * (other - chosen):
            found.append(f"{name} ({format_metric(metric, other)} against {format_metric(metric, chosen)})")
    if found:
        text = (
            f"On the test rows, a model that validation passed over does better alone for {listed(found, 4)}. "
            "With it, at least half of the gain there would be gone."
        )
        yield Finding("Passed over", text, "caution")


def _left_out(result: Result) -> Iterator[Finding]:
    shares = {name: party.edges_left_out for name, party in result.parties.items() if party.edges_left_out is not None}
    if solitary(result) or not any(shares.values()):
        return
    ends = dict.fromkeys(f"{share:.1%}" for share in (min(shares.values()), max(shares.values())))
    whose = "each party's edges" if len(shares) > 1 else f"the edges of {next(iter(shares))}"
    text = (
        f'privacy.cross_edges = "drop" left out {" to ".join(ends)} of {whose}: those that lead to others pass no '
        "message in the federated model."
    )
    yield Finding("Edges left out", text)


def findings(stored: Result) -> Iterator[Finding]:
    yield from _chosen(stored)
    yield from _passed_over(stored)
    yield from _left_out(stored)


def _verdicts(result: Result) -> Panels:
    metric = result.metric
    rows = []
    level = None
    for name, party in result.parties.items():
        if party.verdict:
            gain = party.verdict.difference
            level = gain.level
            figures = [format_metric(metric, party.test[arm].get(metric)) for arm in ("alone", "federated")]
            difference = [format_gap(metric, gain.value, signed=True), format_ends(metric, gain.low, gain.high)]
            rows.append([name, party.verdict.outcome, *figures, *difference])
    if level:
        text = (
            f"Each row compares {metric_in_prose(metric)} on the party's own test rows. Joining is worth it only "
            "where the whole interval shows a gain. The more parties a job has, the wider each interval is, so that "
            "all of them together hold with 95% confidence."
        )
        columns = ["Party", "Verdict", "Alone", "Federated", "Difference", f"{format_level(level)} interval"]
        yield Panel("The verdict for each party", [text], tables=[Table(columns, rows)])


def _candidates(result: Result) -> Panels:
    metric = result.metric
    rows = [
        [
            name,
            one.model,
            one.standard,
            *(format_metric(metric, one.validation[model]) for model in (JOB_MODEL, one.standard)),
            *(format_metric(metric, test.get(metric)) for test in one.test.values()),
        ]
        for name, one in _models(result).items()
        if result.details.get("vertical", {}).get("holders", {}).get(name, {}).get("metric", metric) == metric
    ]
    if rows:
        text = (
            "Each party trained the job's model by itself, and standard models from scikit-learn on what it can see. "
            f"Its validation rows chose among them, by {metric_in_prose(metric)}. The test figures are of all its "
            "test rows, and had no part in the choice."
        )
        figures = [f"{rows}, {model}" for rows in ("Validation", "Test") for model in ("job's", "standard")]
        table = Table(["Party", "Alone is", "Best standard model", *figures], rows)
        yield Panel("What each party could do alone", [text], tables=[table])


def panels(stored: Result) -> Panels:
    yield from _verdicts(judged(stored))
    yield from _candidates(stored)
