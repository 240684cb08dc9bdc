"""A site's part in a training run or a prediction, from its files to what it keeps."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core import leaks
from fedweave.core.advice import about_course, about_left_out
from fedweave.core.headline import without_copies
from fedweave.core.ledgers import traffic
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Start, Trained, peer
from fedweave.core.test_totals import share_test_totals
from fedweave.data.party import PartyData
from fedweave.errors import DisclosureError, PartyGoneError, Problems, RefusalError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import quiet
from fedweave.runs import baselines
from fedweave.runs import choice as choosing
from fedweave.runs import predict as scoring
from fedweave.runs.check import misspelt_columns
from fedweave.runs.disclosures import model_kinds, planned_kinds
from fedweave.runs.earlier import missing_features, with_earlier_split
from fedweave.runs.federation import policy
from fedweave.runs.federation.party import SiteJob, public_errors
from fedweave.runs.federation.request import FINISHED, WRITTEN
from fedweave.runs.federation.row_budget import RowBudget
from fedweave.runs.federation.totals import caps_on, charged, totals
from fedweave.runs.monitoring import read_labels
from fedweave.runs.outputs import course, summarise, write_run
from fedweave.runs.resume import BEGAN_AGAIN, Attempt, data_identity, job_as_begun, settings_identity, split_as_begun
from fedweave.store.checkpoint import refuse_changes
from fedweave.store.folder import new_folder
from fedweave.store.model import StoredModel
from fedweave.store.ownership import SNAPSHOTS
from fedweave.store.result import Spreading
from fedweave.training.private.budget import earlier_guarantee, require_accountant_for

_SERVED = ("model.name", "privacy.cross_edges", "privacy.sealed")
"""The keys that decide what the coordinator does in a joint prediction."""


def readiness(job: Job, model: StoredModel) -> dict[str, Any]:
    """What the coordinator must know to play its part in a prediction."""
    served = {path: attrgetter(path)(job) for path in _SERVED} if job.joint and job.model.built_in else {}
    return {"version": model.version(), "needs": model.parties if model.joint else [], "keys": served}


def predict(site: SiteJob) -> None:
    home = site.home
    name = site.name
    request = site.request
    model = site.own_model().at_round(site.request.at_round)
    out = home.predictions_folder(request.name)
    run = home.run_folder(str(request.model))
    if out.exists():
        raise RefusalError(f"it already has predictions named {request.name}; choose another --name")
    problems = scoring.absence_problems(model, list(site.job.parties), allow_local=request.allow_local)
    if problems:
        raise RefusalError(problems)
    with public_errors():
        job = scoring.for_scoring(site.job, {name: model}, local=False)
    opens_results = Kind.RESULTS in model_kinds(job)
    if opens_results and job.spec.aligns_rows:
        policy.refuse_other_ids(site.job, model)
    needs = model.parties if model.joint else []
    site.admit(job, {Kind.SEALED: "every job"} | model_kinds(job), [party for party in needs if party != name])
    data = site.read(job, model.schema.known, labelled=False)
    lacking = missing_features(data, model)
    if lacking:
        raise RefusalError(lacking)
    with_labels = scoring.as_trained(site.job, {name: model}, local=False, labelled=True)
    labelled = read_labels(with_labels, data, model, partial(site.opened, with_labels), site.problems.warnings)
    site.record.start({"model": model.version()})
    budget = RowBudget(home, model, feature_of(job).exposed_ids(data)) if opens_results else None
    parties, absent = site.join(list(job.parties), readiness(job, model))
    if budget and not absent:
        budget.spend()

    if absent:
        job = scoring.for_scoring(site.job, {name: model}, local=True)
        model = scoring.without_others(model)
    predictor = feature_of(job).load(model)
    role, _ = scoring.prediction_roles(predictor, data)
    scores = role(site.connect(parties if needs and not absent else [name]))
    with new_folder(out, overwrite=False) as folder:
        written = scoring.write_scores(folder, run, predictor, data, scores, local=bool(absent), labelled=labelled)
        ledgers = traffic({name: site.gate})
        warnings = site.problems.warnings
        predicted = scoring.record_scores(folder, model, absent, {name: written}, ledgers, warnings)
    home.note("\n".join([f"{request.name} has finished: {out}", *predicted.warnings]))
    site.link().send(COORDINATOR, Kind.SEALED, WRITTEN, {})


def _kinds(site: SiteJob) -> dict[Kind, str]:
    """Whether a sum hides a party depends on the others' row counts too, which come only after approval."""
    kinds = planned_kinds(site.job)
    earlier = site.call.earlier
    if earlier and earlier.parties == [site.name] and len(site.job.parties) > 1:
        kinds.setdefault(Kind.UPDATE, "the earlier model is one party's own, and new members are given it")
    if Kind.UPDATE in site.home.allowed:
        kinds.setdefault(Kind.UPDATE, "only if too few parties turn out to have labelled rows; the site file allows it")
    return kinds


def _previous(site: SiteJob) -> StoredModel | None:
    """The site's own copy of the model to go on from. A new member has none."""
    earlier = site.call.earlier
    if not earlier or site.name not in earlier.parties:
        return None
    previous = site.own_model()
    if previous.version() != earlier.version:
        raise RefusalError(f"its model from {site.request.model} is not the one that the coordinator has")
    return previous


def _data(site: SiteJob, job: Job, previous: StoredModel | None) -> PartyData:
    home = site.home
    earlier = site.call.earlier
    if not job.model.built_in:
        feature_of(job.as_one(site.name)).try_own_model()
    data = site.read(job, earlier.known if earlier else None, labelled=True)
    known = replace(data, column_names=data.column_names | set(policy.withheld_among(home, data.keys.ignore)))
    site.problems.warnings += misspelt_columns({site.name: known})
    policy.refuse_revealing_labels(home, data)
    lacking = missing_features(data, previous) if previous else []
    if lacking:
        raise RefusalError(lacking)
    return with_earlier_split(data, home.run_folder(str(site.request.model)), previous)


def _choose(site: SiteJob, link: Link, first: PartyData) -> tuple[Job, PartyData]:
    """`first` is as the first candidate reads it. The site keeps the warnings of the model that is picked."""
    job = site.job
    found = {job.candidates[0]: (first, site.problems)}

    def read(model: str) -> PartyData:
        if model not in found:
            site.problems = Problems()
            found[model] = _data(site, job.naming(model), None), site.problems
        data, site.problems = found[model]
        return data

    choice = choosing.party(link, job, feature_of(job).shape(first), read)
    return job.picking(choice), read(choice.model)


def _federate(
    site: SiteJob, link: Link, job: Job, data: PartyData, start: Start, copy: Start
) -> tuple[Trained, dict[str, Any]]:
    """Also returns what the site knows of the run's course, as fields of its result."""
    feature = feature_of(job)
    role = partial(feature.party, data=data)
    if job.topology == "peers":
        trained, coordinated = peer(link, role, feature.coordinator, start, copy)
        site.problems.warnings += [BEGAN_AGAIN] * coordinated.began_again
        return trained, course(coordinated)
    trained = role(link=link, start=start)
    chosen = trained.model.score_stage
    return trained, {"spreading": Spreading(method=chosen.method, own_share=chosen.own_share)} if chosen else {}


def train(site: SiteJob) -> None:
    job = job_as_begun(site.job, site.record.identity)
    name = site.name
    request = site.request
    record = site.record
    out = site.home.run_folder(request.name)
    if out.exists() and not request.resume:
        raise RefusalError(f"it already has a run named {request.name}; choose another --name")
    site.admit(job, _kinds(site), [party for party in job.parties if party != name])
    job = job.picking(site.call.choice) if site.call.choice and site.call.choice.model in job.candidates else job
    previous = _previous(site)
    if job.privacy.epsilon is not None and job.spec.shares_model:
        with public_errors():
            require_accountant_for(job)
        earlier_guarantee(job, name, previous)
    data = split_as_begun(_data(site, job, previous), record.identity)
    identity = settings_identity(job, previous) | data_identity(data)
    with public_errors():
        refuse_changes(record.identity, identity)
    if request.resume and not job.spec.shares_model and not record.account.exists:
        raise RefusalError(f"it has lost its record of what {request.name} has spent; start the run afresh")
    attempt = Attempt(site.home.folder / SNAPSHOTS / request.name, request.resume, site.call.attempt)
    attempt.begin()
    own = Start(previous, record.account, resumption=attempt.of("party"))
    copy = Start(resumption=attempt.of("sums"))
    record.start(identity)
    with charged(site.home, job, request.name, record.account):
        link = site.connect(site.join(list(job.parties), {})[0])
        if job.candidates:
            job, data = _choose(site, link, data)
            record.identify(settings_identity(job, previous) | data_identity(data))
        start = time.perf_counter()
        trained, fields = _federate(site, link, job, data, own, copy)
    if job.privacy.unit:
        trained.config.findings["privacy_totals"] = totals(site.home, job)
    feature = feature_of(job)
    warnings = [*site.problems.warnings, *policy.about_hosts(site.hosts), *about_left_out(trained.layout)]
    warnings += leaks.about_test_rows({name: data}, feature.copies({name: data}))
    warnings += about_course(trained.config.task, trained.fit.curve)
    finished = RunOutcome(job, {name: data}, {name: trained}, {}, warnings, {"federated": time.perf_counter() - start})
    if request.compare:
        baselines.add_alone(finished, quiet)
    withholds_totals = False
    if job.topology != "peers":
        _, rows = feature.test_rows(finished)
        shown = slice(0 if caps_on(site.home, job) else None)  # Exact metrics would pass a cap.
        titles = feature.summed_variants(finished)
        plain = {title: feature.test_rows(finished.variant(title))[1].scores["federated"][shown] for title in titles}
        scores = {arm: one[shown] for arm, one in rows.scores.items()}
        copies = without_copies(feature, finished)[1].get(name, 0)
        try:
            with suppress(PartyGoneError):  # The model is kept even if there can be no overall metrics.
                share_test_totals(link, trained.config, scores, rows.y[shown], plain, copies)
        except DisclosureError:
            withholds_totals = True
    finished.traffic = traffic({name: site.gate})
    with new_folder(out, overwrite=request.resume) as folder:
        write_run(finished, summarise(finished, scope="site", **fields), folder)
    site.home.note(f"{request.name} has finished: {out / 'report.html'}")
    site.link().send(COORDINATOR, Kind.SEALED, WRITTEN, {})
    if withholds_totals:  # The coordinator waits for them until this site has left.
        return
    with suppress(PartyGoneError):  # Until all have their results, the run may have to be resumed.
        site.link().recv(COORDINATOR, FINISHED)
        attempt.discard()
        record.account.discard_kept()
