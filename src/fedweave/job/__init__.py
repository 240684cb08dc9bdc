"""The job file, typed and validated."""

from fedweave.job.files import JobSource, load_job, parse_override
from fedweave.job.job import Job
from fedweave.job.rules import COORDINATOR
from fedweave.job.sections import DataKeys, Model, Party, Privacy, Training

__all__ = [
    "COORDINATOR",
    "DataKeys",
    "Job",
    "JobSource",
    "Model",
    "Party",
    "Privacy",
    "Training",
    "load_job",
    "parse_override",
]
