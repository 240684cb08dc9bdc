"""The rules for tasks and protocols from other packages. Reading a job imports none of them."""

from collections.abc import Iterator

from fedweave.settings.base import Settings
from fedweave.settings.messages import when
from fedweave.settings.rounds import single_updates
from fedweave.settings.section import Effect


def _against_task(job: Settings) -> Iterator[str | None]:
    yield when(job.task not in job.spec.extensible, f"{job.task}, whose files it cannot read")
    yield when(job.cross_edges == "scores", 'privacy.cross_edges = "scores", which has to know what a score means')
    yield when(job.training.metric, "training.metric, since the task names its own")


def _against_protocol(job: Settings) -> Iterator[str | None]:
    reason = "which has its own way to send the updates"
    setting = single_updates(job)
    yield when(setting, f"{setting}, {reason}")
    yield when(job.training.compression != "none", f"training.compression, {reason}")
    yield when(job.privacy.encryption == "paillier", f"privacy.encryption, {reason}")
    yield when(job.topology == "peers", 'topology = "peers", which has no coordinator')
    yield when(not job.privacy.secure_aggregation, f"privacy.secure_aggregation = false, {reason}")


def conflicts(job: Settings) -> Iterator[str]:
    private = when(job.privacy.unit, "differential privacy, whose guarantee would then rest on that code")
    for key, against in (("task", _against_task), ("protocol", _against_protocol)):
        if not getattr(job.extensions, key):
            continue
        of_feature = job.spec.own_code_obstacle(key)
        for other in filter(None, [of_feature] if of_feature else [private, *against(job)]):
            yield f"extensions.{key} cannot go with {other}; remove one of them"
    for key in ("protocol_options", "discloses"):
        if getattr(job.extensions, key) and not job.extensions.protocol:
            yield f"extensions.{key}: only extensions.protocol reads this key; remove it"


def effects(job: Settings) -> Iterator[Effect]:
    own = job.extensions
    if own.task:
        yield Effect(f'extensions.task = "{own.task}"', code=own.task)
    if own.protocol:
        setting = f'extensions.protocol = "{own.protocol}"'
        yield Effect(setting, tuple(own.discloses), needs_everyone=True, resumable=False, code=own.protocol)
