"""Holds a submitted job against a site file. What it finds is safe to tell the submitter."""

from collections.abc import Iterator, Mapping

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.job import Job
from fedweave.job.sections import FILE_KEYS
from fedweave.runs.federation.request import Request, data_names
from fedweave.runs.federation.site import SiteHome


def _tables(job: Job, name: str) -> dict[str, list[str]]:
    party = job.parties[name]
    return {key: data_names(getattr(party, key)) for key in FILE_KEYS if getattr(party, key) is not None}


def objections(
    home: SiteHome, request: Request, job: Job, kinds: Mapping[Kind, str], peers: list[str]
) -> Iterator[str]:
    rules = home.rules
    for kind in (kind for kind in kinds if kind not in home.allowed):
        yield f"it does not disclose '{kind}', which follows from this: {kinds[kind]}"
    for peer in (peer for peer in peers if peer not in rules.peers):
        yield f"its site file does not list {peer} among its peers"
    for names in _tables(job, home.kit.member).values():
        yield from (f"its site file has no data named {name!r}" for name in names if name not in rules.data)
    if not job.model.built_in and job.model.name not in rules.models:
        yield f"its site file does not allow the model {job.model.title}"
    if request.action == "train" and job.privacy.min_count < rules.min_count:
        yield f"it names no category that it holds fewer than {rules.min_count} times; raise privacy.min_count"


def with_local_files(home: SiteHome, job: Job) -> Job:
    """The job with this site's data names replaced by its files. No other party's entry is ever opened."""
    name, keys = home.kit.member, job.as_dict()
    for key, names in _tables(job, name).items():
        keys["parties"][name][key] = [path for data_name in names for path in home.rules.data[data_name]]
    return Job(**keys)


def summary(home: SiteHome, request: Request, job: Job, kinds: Mapping[Kind, str], hosts: list[str]) -> str:
    """For the owner who is asked to approve."""
    name, keys = home.kit.member, job.party(home.kit.member)
    others = ", ".join(party for party in job.parties if party != name) or "no other party"
    if request.action == "train":
        start = f", going on from {request.model}" if request.model else ""
        lines = [f"Train the model {request.name} ({job.model.title}, {job.task}){start}, with {others}."]
        lines.append(
            f"It predicts {', '.join(keys.label)} from every column but {', '.join([*keys.id, *keys.ignore])}."
        )
    else:
        lines = [f"Predict with the model {request.model}, beside {others}. The predictions stay here."]
    for key, names in _tables(job, name).items():
        lines.append(f"It reads as {key}: {', '.join(path for one in names for path in home.rules.data[one])}")
    if home.rules.withheld:
        lines.append(f"Withheld from it: {', '.join(home.rules.withheld)}")
    if hosts:
        lines.append(f"The coordinator sits at {', '.join(hosts)}, which sees all that the coordinator sees.")
    lines.append("Others would learn:")
    return "\n".join([*lines, *(f"  {kind}: {MEANING[kind]} ({reason})" for kind, reason in kinds.items())])
