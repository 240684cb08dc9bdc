"""Runs a demo, on one machine or as a federation on loopback."""

import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from fedweave.core.demo import Demo
from fedweave.errors import InputError
from fedweave.job.registry import all_parts
from fedweave.progress import Progress, quiet
from fedweave.settings.messages import suggestion
from fedweave.store.folder import check_target, locked, new_folder
from fedweave.store.result import Result


def demos() -> dict[str, Demo]:
    return {one.name: one for one in sorted((part.DEMO for part in all_parts("demo")), key=lambda one: one.rank)}


def free_folder() -> Path:
    names = (f"fedweave-demo{f'-{number}' if number > 1 else ''}" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _run_locally(job: Path, out: Path, overrides: Mapping[str, Any] | None, progress: Progress) -> Result:
    from fedweave.runs.run import run  # Listing the demos should not wait for torch.

    return run(job, out, compare=True, overrides=overrides, progress=progress)


def _run_distributed(job: Path, out: Path, overrides: Mapping[str, Any] | None, progress: Progress) -> Result:
    from fedweave.runs.federation.loopback import rehearse

    return rehearse(job, out, overrides, progress)


def demo(
    name: str = "payments",
    out: str | os.PathLike[str] | None = None,
    *,
    distributed: bool = False,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
) -> Result:
    """Generate an example's parties under `out/data`, and run them beside their baselines.

    Args:
        out: the run folder; by default `fedweave-demo`, with a number if that exists.
        distributed: run a coordinator and a site for each party as processes of their own, on loopback.
    """
    known = demos()
    if name not in known:
        raise InputError(f"there is no demo {name!r}; choose from {', '.join(known)}{suggestion(name, known)}")
    out = free_folder() if out is None else Path(out)
    engine = _run_distributed if distributed else _run_locally
    with locked(out):
        check_target(out, overwrite=overwrite)
        with new_folder(out, overwrite=overwrite) as folder:
            known[name].write(folder / "data")
            result = engine(folder / "data" / "job.toml", folder / "run", overrides, progress)
            for path in list((folder / "run").iterdir()):
                path.rename(folder / path.name)
            (folder / "run").rmdir()
    return result
