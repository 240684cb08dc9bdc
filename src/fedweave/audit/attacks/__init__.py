"""Each module here is one attack: a `TITLE`, and `attack(scene)`, which yields findings.
`SETTING` names the setting that it is for, if not "horizontal", and `MODELS` the models, if not all.

It raises `NotApplicableError`, or yields nothing, where the job sent nothing that it could use.
"""

import importlib
import math
import pkgutil

from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.progress import Progress
from fedweave.store.audit import Audit, Finding

FAILED = "it failed on this job"


def run_attacks(scene: Scene, progress: Progress) -> Audit:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    modules = [one for one in modules if getattr(one, "SETTING", "horizontal") == scene.job.setting]
    modules = [one for one in modules if scene.job.model.name in getattr(one, "MODELS", [scene.job.model.name])]
    findings: list[Finding] = []
    not_run = {}
    for done, module in enumerate(modules):
        progress("attacking", done, len(modules))
        try:
            if not (found := list(module.attack(scene))):
                raise NotApplicableError("the parties have too few rows or messages of the kind that it needs")
            if not all(math.isfinite(one.value + one.baseline + one.margin) for one in found):
                raise ArithmeticError("a figure is not a finite number")
            findings += found
        except NotApplicableError as reason:
            not_run[module.TITLE] = str(reason)
        except Exception as error:  # The trained models are not yet on the disk, and must not be lost to an attack.
            not_run[module.TITLE] = f"{FAILED} ({type(error).__name__}: {error!s:.200})"
    recorded = sum(map(len, scene.recording.received.values()))
    return Audit(attacks=findings, not_run=not_run, messages=scene.recording.seen, recorded=recorded)
