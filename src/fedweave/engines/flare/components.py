"""What fedweave adds to FLARE's long-lived server and site processes, whose working folder is the workspace."""

import shlex
import threading
import time
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey, SystemComponents
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import JobMetaKey, RunStatus
from nvflare.apis.job_launcher_spec import JobProcessArgs
from nvflare.app_common.job_launcher.process_launcher import ProcessJobLauncher
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage
from nvflare.utils.job_launcher_utils import get_client_job_args, get_server_job_args

from fedweave.engines.flare.boot import command
from fedweave.engines.flare.workspace import READY


class Launcher(ProcessJobLauncher):
    """Starts a job's process through `boot`. Unlike FLARE's own launcher, it allows spaces in paths."""

    def get_command(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> str:
        given = fl_ctx.get_prop(FLContextKey.JOB_PROCESS_ARGS)
        module = given[JobProcessArgs.EXE_MODULE][1]
        names = get_server_job_args if ".server." in module else get_client_job_args
        words = []
        for name in names():
            if name in given and name != JobProcessArgs.EXE_MODULE:
                flag, value = given[name]
                words += [flag, *value.split()] if name == JobProcessArgs.OPTIONS else [flag, str(value)]
        return shlex.join(command(module, words))


class JobStore(FilesystemStorage):
    def __init__(self) -> None:
        super().__init__(root_dir=str(Path.cwd()))


class SiteKeeper(FLComponent):
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            Path(READY).touch()


class ServerKeeper(FLComponent):
    """Abandons the jobs of an earlier life, and keeps a site's death from ending a job."""

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        engine = fl_ctx.get_engine()
        if event_type == EventType.SYSTEM_BOOTSTRAP:
            jobs = engine.get_component(SystemComponents.JOB_MANAGER)
            unfinished = [RunStatus.SUBMITTED, RunStatus.DISPATCHED, RunStatus.RUNNING]
            for job in jobs.get_jobs_by_status(unfinished, fl_ctx):
                jobs.set_status(job.job_id, RunStatus.ABANDONED, fl_ctx)
        elif event_type == EventType.SYSTEM_START:
            threading.Thread(target=self._announce, args=[engine.server], daemon=True).start()
        elif event_type == EventType.JOB_STARTED:
            # FLARE fails a job on a bad outcome from any site, and waits 15 minutes for a missing one.
            job_id = fl_ctx.get_prop(FLContextKey.EVENT_DATA)[JobMetaKey.JOB_ID.value]
            for client in engine.get_clients():
                engine.job_runner.resolve_client_outcome(job_id, client.name)

    @staticmethod
    def _announce(server: Any) -> None:
        while server.admin_server is None:
            time.sleep(0.02)
        Path(READY).touch()
