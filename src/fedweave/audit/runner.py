"""Runs a job's attacks.

An attack takes a `Scene` and yields findings. It raises `NotApplicableError`, or yields nothing, where the job sent
nothing that it could use. All draw from the scene's one generator, so their order is part of the result.

A feature's `attacks.py` has `attacks(job)`, which takes the place of `usual_attacks`. It may also name a subclass of
`Recording` as `RECORDING`.
"""

import math
from collections.abc import Callable, Iterable, Mapping

from fedweave.audit import membership, updates
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.own_code import imported
from fedweave.progress import Progress
from fedweave.settings.base import Settings
from fedweave.store.result import Audit, Finding

FAILED = "it failed on this job"

Attacks = Mapping[str, Callable[[Scene], Iterable[Finding]]]
"""By title."""


def usual_attacks(job: Settings) -> Attacks:
    """Those that fit any model that the parties share."""
    return {membership.TITLE: membership.attack, updates.TITLE: updates.attack} if job.spec.shares_model else {}


def own_attacks(job: Settings) -> Attacks:
    return {code: imported(code, "extensions.attacks") for code in job.extensions.attacks}


def run_attacks(attacks: Attacks, scene: Scene, progress: Progress) -> Audit:
    findings: list[Finding] = []
    not_run = {}
    for done, (title, attack) in enumerate(attacks.items()):
        progress("attacking", done, len(attacks))
        try:
            found = list(attack(scene))
            if not found:
                raise NotApplicableError("the parties have too few rows or messages of the kind that it needs")
            if not all(math.isfinite(one.value + one.baseline + one.margin) for one in found):
                raise ArithmeticError("a figure is not a finite number")
            findings += found
        except NotApplicableError as reason:
            not_run[title] = str(reason)
        except Exception as error:  # The trained models are not yet on the disk, and must not be lost to an attack.
            not_run[title] = f"{FAILED} ({type(error).__name__}: {error!s:.200})"
    recorded = sum(map(len, scene.recording.received.values()))
    return Audit(attacks=findings, not_run=not_run, messages=scene.recording.seen, recorded=recorded)
