"""From a finished run to its figures, its page and its folder."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from fedweave.core.evaluation import Measured, party_verdict, tolerance_of
from fedweave.core.headline import headline, measure_variants
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Coordinated, Ending
from fedweave.data.drift import profile
from fedweave.job.job import Job
from fedweave.job.registry import MODELS, feature_of, part_of, pick
from fedweave.report.findings import findings
from fedweave.report.page import render_page
from fedweave.report.panels import FeatureReport, Panel
from fedweave.runs.alerts import write_alerts
from fedweave.runs.disclosures import in_one_sentence, planned_kinds
from fedweave.runs.review import intervals_of, review
from fedweave.settings.base import Settings
from fedweave.store.card import ModelCard
from fedweave.store.model import model_path, save_model, save_profile
from fedweave.store.predictions import predictions_path, write_csv
from fedweave.store.reference import Reference
from fedweave.store.result import ARMS, AloneModel, Candidate, Comparison, PartyResult, PartyVerdict, Result
from fedweave.version import __version__


def _described(result: Result) -> FeatureReport:
    setting = result.settings.get("setting", Job.model_fields["setting"].default)
    model = result.model if result.model in MODELS else None
    part = part_of(pick(setting, result.task, model, result.cross_edges), "report")
    return part.describe(result) if part else FeatureReport()


def feature_report(result: Result) -> FeatureReport:
    """With the cautions of a model that was trained on trial, and not kept."""
    report = _described(result)
    tried = result.choice.validation.keys() - {result.model} if result.choice else ()
    others = [_described(result.model_copy(update={"model": model})) for model in tried]
    cautions = [caution for one in (report, *others) for caution in one.privacy_cautions]
    return replace(report, privacy_cautions=list(dict.fromkeys(cautions)))


def exhibits_of(run: RunOutcome) -> Iterable[Panel]:
    """Sections of a local run's page that show private rows. They are in no other file."""
    exhibits = getattr(part_of(run.job.spec, "report"), "exhibits", None)
    return exhibits(run) if exhibits else ()


def render(result: Result, exhibits: Iterable[Panel] = ()) -> str:
    return render_page(result, feature_report(result), exhibits)


def verdict(result: Result) -> list[str]:
    """The verdict as a few lines of plain text, headline first. Party names are not escaped."""
    return [finding.text for finding in findings(result, feature_report(result))]


def description(job: Settings, ending: Ending) -> dict[str, Any]:
    """The fields of a `Result` that every role knows."""
    task = ending.config.task
    classes = ending.model.schema.labels.classes
    return {
        "version": __version__,
        "task": job.task,
        "model": ending.model.settings["model"]["name"],
        "choice": ending.model.choice,
        "model_version": ending.model.version() if ending.model.weights else "",
        "cross_edges": job.cross_edges,
        "members": list(ending.layout.sizes),
        "metric": task.metric,
        "higher_is_better": task.sign > 0,
        "positive": classes[0][1] if classes and len(classes) == 1 and len(classes[0]) == 2 else None,
        "unit": feature_of(job).unit,
        "statement": in_one_sentence(job, planned_kinds(job, ending.layout)),
        "card": ModelCard() if job.spec.labels_rows else None,
        "synthetic": job.report.synthetic,
        "settings": ending.model.settings | {"data": job.settings()["data"]},
    }


def course(coordinated: Coordinated) -> dict[str, Any]:
    """The fields of a `Result` that only the coordinator knows."""
    fit = coordinated.fit
    details = coordinated.config.findings
    return {
        "curves": dict(fit.curves),
        "choice": coordinated.model.choice,
        "spreading": fit.spreading,
        "missed_rounds": dict(fit.missed),
        "details": details,
    }


def _alone_model(run: RunOutcome, name: str, candidates: Mapping[Candidate, Measured]) -> AloneModel | None:
    choice = run.alone_choices.get(name)
    if not choice:
        return None
    test = {which: one.parties[name].test["federated"] for which, one in candidates.items()}
    return AloneModel(model=choice.model, standard=choice.standard, validation=choice.validation, test=test)


def _party_verdict(run: RunOutcome, comparison: Comparison | None) -> PartyVerdict | None:
    has_partners = len(run.job.parties) > 1 or run.job.simulates_devices
    if not (has_partners and comparison and comparison.against_alone):
        return None
    return party_verdict(comparison.against_alone, run.ending.config.task.sign, feature_of(run.job).verdict_count(run))


def summarise(run: RunOutcome, **fields: Any) -> Result:
    """`fields` are those of the result that `run` does not hold."""
    job = run.job
    feature = feature_of(job)
    measured = feature.measure(run)
    variants = measure_variants(feature, run)
    figures = headline(feature, run, measured, variants)
    candidates = {which: feature.measure(run.candidate(which)) for which in get_args(Candidate) if run.alone_choices}
    parties = {}
    for name, verdict in measured.parties.items():
        findings = dict(run.trained[name].config.findings)
        alone = job.simulates_devices or name in run.baselines.get("alone", {})
        counts = feature.counts(run.parties[name])
        parties[name] = PartyResult(
            **dict(run.traffic[name]),
            counts=counts if verdict.rows is None else counts.model_copy(update={"test": verdict.rows}),
            test=verdict.test,
            comparison=verdict.comparison,
            trained_alone=alone if name in run.scores.get("alone", ()) else None,
            alone=_alone_model(run, name, candidates),
            verdict=_party_verdict(run, figures.parties[name].comparison if figures.parties else verdict.comparison),
            edges_left_out=feature.edges_left_out(run.parties[name]),
            dp=findings.pop("dp", []),
            details=findings,
        )
    fields |= {"curves": fields.get("curves", {}) | run.curves, "details": fields.get("details", {}) | measured.details}
    fields["card"] = review(run, parties)
    if run.parties.keys() == job.parties.keys():  # Then the ledgers of all parties are here.
        sent = {entry.kind for ledger in run.traffic.values() for entry in ledger.disclosed}
        fields["statement"] = in_one_sentence(job, sent)
    return Result(
        **description(job, run.ending) | fields,
        test=measured.overall.test,
        alone_models={which: one.overall.test["federated"] for which, one in candidates.items()},
        headline=figures,
        seconds={arm: round(run.seconds[arm], 3) for arm in ARMS if arm in run.seconds},
        parties=parties,
        comparison=measured.overall.comparison,
        tolerance=tolerance_of(run, measured.overall),
        variants={title: one.overall.test["federated"] for title, one in variants.items()} | measured.variants,
        warnings=run.warnings,
    )


def write_result(result: Result, folder: Path, exhibits: Iterable[Panel] = ()) -> None:
    (folder / "report.html").write_text(render(result, exhibits), encoding="utf-8")
    (folder / "result.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")


def write_run(run: RunOutcome, result: Result, folder: Path) -> None:
    feature = feature_of(run.job)
    for name, data in run.parties.items():
        trained = run.trained[name]
        task = trained.config.task
        path = partial(predictions_path, party=name, simulated=run.job.simulates_devices)
        for arm, scores in run.scores.items():
            if name in scores:
                target = path(folder if arm == "federated" else folder / arm)
                intervals = intervals_of(run.job, task, trained.model, data, scores[name])
                model = replace(trained.model, reference=Reference(intervals=intervals))
                feature.write_predictions(target, task, model, data, scores[name])
        if name in run.queues:
            write_alerts(path(folder).parent, data, run.queues[name])
        for file, table in trained.fit.prediction.tables.items():
            write_csv(table, path(folder).with_name(file))
        save_model(trained.model, model_path(folder, name))
        inputs = profile(data.columns, trained.model.schema.features)
        save_profile(inputs, model_path(folder, name))
    write_result(result, folder, exhibits_of(run) if result.scope == "local" else ())
