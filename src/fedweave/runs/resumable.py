"""Whether a stopped run can go on, as far as its job shows."""

from fedweave.job import Job


def why_not_resumed(job: Job) -> str | None:
    if job.topology == "peers":
        return 'under topology = "peers" no role keeps a checkpoint'
    effect = next((one for one in job.effects if not one.resumable), None)
    return effect and f"under {effect.setting} no checkpoint holds the whole state"
