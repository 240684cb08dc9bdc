"""What `check` says of a job with `privacy.epsilon`."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedweave.core.round_roles import BatchRoles
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.statistics import agree_schema
from fedweave.errors import Problems
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import some
from fedweave.settings.dp import WHOLE_UNITS, is_pure
from fedweave.settings.messages import suggestion
from fedweave.store.model import StoredModel
from fedweave.training.batches import BatchTrainer
from fedweave.training.private.budget import earlier_guarantee, refuse_stateful, refuse_unsound, require_accountant_for
from fedweave.training.private.coverage import exact_statistics

_FEW_PARTIES = 50


def _try_own_model(job: Job, parties: Mapping[str, PartyData], layout: Layout) -> None:
    """On one party's rows, with that party's own statistics."""
    data = parties[layout.trainers[0]]
    roles = feature_of(job).roles
    config = feature_of(job).resolve_defaults(layout, agree_schema(data, layout, lambda _: np.asarray))
    stage = roles.first_stage(config, layout, None)
    if job.privacy.unit == "record" and isinstance(roles, BatchRoles):
        refuse_unsound(BatchTrainer(data.name, config, stage, roles.examples(config, data), data))
    else:
        refuse_stateful(config, stage.initial_model(config))


def _advice(job: Job, parties: Mapping[str, PartyData], layout: Layout, *, inherited: bool) -> Iterator[str]:
    privacy = job.privacy
    units = max(
        data.edges.count if privacy.unit == "edge" else layout.sizes[name].train for name, data in parties.items()
    )
    units = len(parties) if privacy.unit == "party" else units
    if not is_pure(job) and privacy.delta * units >= 1:
        yield f"privacy.delta: {privacy.delta:g} would allow one of {units:,} to be given away whole; lower it"
    exact = exact_statistics(job, layout) if privacy.unit in WHOLE_UNITS and not inherited else []
    if exact:
        yield (
            f"the epsilon does not cover the summed statistics of {some(exact, quoted=False)}; "
            "declare each column's range under privacy.bounds, and none is summed"
        )
    if privacy.unit == "party" and len(parties) < _FEW_PARTIES:
        yield f"noise that hides one of {len(parties)} parties whole leaves little to learn; it suits hundreds"
    if any(data.keys.split not in data.column_names for data in parties.values()):
        yield (
            "under privacy.epsilon the split is drawn by id and not by class, so other rows test than without it; "
            "to compare, use --compare or give the tables a split column"
        )


def examine_privacy(
    job: Job, parties: Mapping[str, PartyData], layout: Layout, earlier: Mapping[str, StoredModel], problems: Problems
) -> None:
    """`earlier` has the parties' own models from the run that `--from` names."""
    with problems.gathering():
        require_accountant_for(job)
    known = {"*", *job.party(next(iter(job.parties))).label}
    known |= {name for one in (layout, *layout.parts.values()) for name in (*one.numbers, *one.listed)}
    for name in sorted(job.privacy.bounds.keys() - known):
        problems.error(
            f"privacy.bounds: no table has a column of numbers {name!r}; correct it{suggestion(name, known)}"
        )
    for name, model in earlier.items():
        with problems.gathering():
            earlier_guarantee(job, name, model)
    if not job.model.built_in and job.privacy.unit in WHOLE_UNITS and not problems.errors:
        with problems.gathering():
            _try_own_model(job, parties, layout)
    problems.warnings += _advice(job, parties, layout, inherited=bool(earlier))
