"""Each module here is one attack: a `TITLE`, and `attack(scene)`, which yields findings.
`SETTING` names the setting that it is for, if not "horizontal", and `MODELS` the models, if not all.

It raises `NotApplicableError`, or yields nothing, where the job sent nothing that it could use.
"""

import importlib
import math
import pkgutil
from collections.abc import Callable, Iterable

from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.own_code import imported
from fedweave.progress import Progress
from fedweave.settings.base import Settings
from fedweave.store.audit import Audit, Finding

FAILED = "it failed on this job"


def own_attacks(job: Settings) -> dict[str, Callable[[Scene], Iterable[Finding]]]:
    return {code: imported(code, "extensions.attacks") for code in job.extensions.attacks}


def run_attacks(scene: Scene, progress: Progress) -> Audit:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    modules = [one for one in modules if getattr(one, "SETTING", "horizontal") == scene.job.setting]
    modules = [one for one in modules if scene.job.model.name in getattr(one, "MODELS", [scene.job.model.name])]
    attacks = {one.TITLE: one.attack for one in modules} | own_attacks(scene.job)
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
