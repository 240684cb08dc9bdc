"""The report as one HTML page that needs no network and no script."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, get_args

from fedweave.names import COORDINATOR
from fedweave.report import alone, card, figures, findings, parties, privacy, quality, recovered, scope
from fedweave.report.charts import SHOWN_PARTIES, TITLES, curve_charts, interval_chart, trainings
from fedweave.report.panels import FeatureReport, Panel, Panels, Table
from fedweave.report.privacy import kind_totals, receivers, senders
from fedweave.store.result import Arm, Result

if TYPE_CHECKING:
    from jinja2 import Environment


def _choice(result: Result) -> Panels:
    choice = result.choice
    if not choice:
        return
    known = {model: one for model, one in choice.validation.items() if one is not None}
    rows = [[model, figures.format_metric(result.metric, one)] for model, one in known.items()]
    trial = "Both models were trained, so the roles saw what each discloses. The ledger counts both."
    yield Panel(
        "Why this model",
        [f"The job names no model. {choice.sentence}"],
        tables=[Table(["Model", f"Validation {figures.metric_in_prose(result.metric)}"], rows)] if rows else [],
        notes=[trial] if choice.validation else [],
    )


def _panels(result: Result, feature: FeatureReport) -> Panels:
    topics = {
        "risk": [*parties.personal_models(result), *parties.contributions(result), *quality.risk(result)],
        "errors": [*quality.errors(result)],
        "privacy": [*privacy.panels(result, feature)],
        "rounds": [*recovered.panels(result), *parties.rounds(result)],
    }
    topics[feature.follows] += feature.panels
    yield from alone.panels(result)
    yield from _choice(result)
    yield from scope.panels(result)
    for panels in topics.values():
        yield from panels
    if not feature.shows_variants:
        yield from quality.variants(result)
    yield from parties.offers(result)
    yield from card.panels(result)


def render_page(stored: Result, feature: FeatureReport, exhibits: Iterable[Panel]) -> str:
    """The page, to be saved as UTF-8. Its content security policy allows its own stylesheet and no more."""
    result = scope.judged(stored)
    tests = [result.test, *(party.test for party in result.parties.values())]
    measured = [name for test in tests for metrics in test.values() for name in metrics]
    template = environment().get_template("page.html")
    return template.render(
        result=result,
        **stylesheet(),
        findings=findings.findings(stored, feature),
        feature=feature,
        held=stored.parties,
        ranks_within=scope.ranks_within(result),
        lacks_alone=scope.lacks_alone(result),
        members=scope.members(result),
        site=scope.site(result),
        solitary=scope.solitary(result),
        among_peers=scope.among_peers(result),
        arms=[arm for arm in get_args(Arm) if arm in result.test],
        metrics=list(dict.fromkeys([result.metric, *measured])),
        against_alone=interval_chart(result, "alone"),
        against_previous=interval_chart(result, "previous"),
        against_pooled=interval_chart(result, "pooled"),
        pooled_gap=findings.pooled_gap(result, feature),
        trainings=trainings(result),
        curve_charts=curve_charts(result),
        kinds=kind_totals(result),
        senders=senders(result),
        receivers=receivers(result),
        panels=[*exhibits, *_panels(stored, feature)],
        settings=list(_flatten(result.settings)),
    )


def stylesheet() -> dict[str, str]:
    """For a template: the text, and the hash by which the content security policy allows it."""
    text = (files("fedweave.report") / "templates" / "style.css").read_text(encoding="utf-8")
    return {"stylesheet": text, "stylesheet_hash": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}


@cache
def environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    made = Environment(
        loader=PackageLoader("fedweave.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(
        bytes=figures.format_bytes,
        counted=figures.counted,
        listed=figures.listed,
        seconds=figures.format_seconds,
        thousands="{:,}".format,
    )
    made.globals.update(
        COORDINATOR=COORDINATOR,
        LINE_TITLES=TITLES,
        SHOWN_PARTIES=SHOWN_PARTIES,
        format_gap=figures.format_gap,
        format_metric=figures.format_metric,
        metric_in_prose=figures.metric_in_prose,
        metric_style=figures.metric_style,
        metric_title=figures.metric_title,
    )
    return made


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted keys, as `--set` takes them, with their values."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            text = "not set" if value is None else json.dumps(value, ensure_ascii=False, default=str)
            yield f"{prefix}{key}", text
