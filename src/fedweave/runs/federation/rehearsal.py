"""One job on a federation that is founded for it on loopback, with sites that allow just what it asks for."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedweave.engines.flare.extra import require_flare
from fedweave.errors import InputError
from fedweave.job.files import load_job
from fedweave.progress import Progress, quiet
from fedweave.runs.disclosures import planned_kinds
from fedweave.store.result import Result

_NAME = "demo"


def rehearse(job: Path, out: Path, overrides: Mapping[str, Any] | None = None, progress: Progress = quiet) -> Result:
    """Train and predict jointly. Each site's results are kept in `out/sites/NAME`, and all else is removed."""
    require_flare()
    from fedweave.runs.federation.loopback import Loopback
    from fedweave.runs.federation.request import data_names
    from fedweave.runs.federation.submit import predict, submit

    loaded = load_job(job, overrides, anchor=False)
    if loaded.topology == "peers":
        raise InputError('a rehearsal reports the coordinator\'s totals, which topology = "peers" has none of')
    if loaded.simulates_devices:
        raise InputError("[devices] is a simulation on one machine, and has no sites to start; leave out --distributed")
    with tempfile.TemporaryDirectory(prefix="fedweave-") as scratch:
        progress("starting the coordinator and the sites", 0, 1)
        federation = Loopback(Path(scratch), list(loaded.parties))
        kinds = [one.value for one in planned_kinds(loaded)]
        for name, party in loaded.parties.items():
            paths = (path for source in party.files().values() for path in data_names(source))
            files = {path: str(job.absolute().parent / path) for path in paths}
            federation.allow(name, data=files, disclose=kinds, models=loaded.own_code)
        with federation.running({"models": loaded.own_code}):
            result = submit(loaded, federation.submitter, _NAME, out, progress=progress).result
            predict(_NAME, loaded, federation.submitter, _NAME, progress=progress)
        for name, site in federation.sites.items():
            shutil.copytree(site / "runs" / _NAME, out / "sites" / name)
            shutil.copytree(site / "predictions" / _NAME, out / "sites" / name / "joint-prediction")
    assert result is not None
    return result
