"""The traffic and time that an owner should expect of a job."""

from collections.abc import Iterator

from fedweave.data.party import PartyFiles
from fedweave.job.job import Job
from fedweave.runs.federation.request import Request
from fedweave.runs.federation.site import SiteHome


def describe(home: SiteHome, request: Request, job: Job, files: PartyFiles) -> Iterator[str]:
    yield from ()
