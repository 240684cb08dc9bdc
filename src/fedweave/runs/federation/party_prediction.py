"""A site's part in a prediction. The scores, and the drift of its inputs, stay with it."""

from fedweave.comm.disclosure import Kind
from fedweave.core.ledgers import traffic
from fedweave.errors import RefusalError
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.runs import predict as scoring
from fedweave.runs.disclosures import model_kinds
from fedweave.runs.earlier import missing_features
from fedweave.runs.federation.party import SiteJob, public_errors
from fedweave.runs.federation.request import WRITTEN
from fedweave.store.folder import new_folder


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
        job = scoring.as_trained(site.job, {name: model}, local=False)
    needs = model.parties if model.joint else []
    site.admit(job, {Kind.SEALED: "every job"} | model_kinds(job), [party for party in needs if party != name])
    data = site.read(job, model.schema.known, labelled=False)
    lacking = missing_features(data, model)
    if lacking:
        raise RefusalError(lacking)
    site.record.start({"model": model.version()})
    parties, absent = site.join(list(job.parties), {"version": model.version(), "needs": needs})

    if absent:
        job = scoring.as_trained(site.job, {name: model}, local=True)
        model = scoring.without_others(model)
    predictor = feature_of(job).load(model)
    role, _ = scoring.prediction_roles(predictor, data)
    scores = role(site.connect(parties if needs and not absent else [name]))
    with new_folder(out, overwrite=False) as folder:
        written = scoring.write_scores(folder, run, predictor, data, scores, local=bool(absent))
        ledgers = traffic({name: site.gate})
        warnings = site.problems.warnings
        predicted = scoring.record_scores(folder, model, absent, {name: written}, ledgers, warnings)
    home.note("\n".join([f"{request.name} has finished: {out}", *predicted.warnings]))
    site.link().send(COORDINATOR, Kind.SEALED, WRITTEN, {})
