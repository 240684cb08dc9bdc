"""A result's page and verdict, with what its feature adds to them."""

from collections.abc import Iterable

from fedweave.core.outcome import RunOutcome
from fedweave.job.job import Job
from fedweave.job.registry import MODELS, part_of, pick
from fedweave.report.findings import findings
from fedweave.report.page import render_page
from fedweave.report.panels import FeatureReport, Panel
from fedweave.store.result import Result


def feature_report(result: Result) -> FeatureReport:
    setting = result.settings.get("setting", Job.model_fields["setting"].default)
    part = part_of(pick(setting, result.task, result.model if result.model in MODELS else None), "report")
    return part.describe(result) if part else FeatureReport()


def exhibits_of(run: RunOutcome) -> Iterable[Panel]:
    """Sections of a local run's page that show private rows. They are in no other file."""
    exhibits = getattr(part_of(run.job.spec, "report"), "exhibits", None)
    return exhibits(run) if exhibits else ()


def render(result: Result, exhibits: Iterable[Panel] = ()) -> str:
    return render_page(result, feature_report(result), exhibits)


def verdict(result: Result) -> list[str]:
    """The verdict as a few lines of plain text, headline first. Party names are not escaped."""
    return [finding.text for finding in findings(result, feature_report(result))]
