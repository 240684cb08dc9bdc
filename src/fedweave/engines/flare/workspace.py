"""Writes the locked-down FLARE workspace for a kit."""

import shutil
from pathlib import Path
from typing import Any

from fedweave.engines.flare import kit as kits
from fedweave.engines.flare.kit import Kit
from fedweave.engines.flare.order import write_json
from fedweave.names import COORDINATOR

HOME_VARIABLE = "FEDWEAVE_ROLE_HOME"
READY = "ready"
"""The file that appears in the workspace once a server listens, or a site has joined."""
INNER_SCHEME = "unix"
INNER_SOCKET = "jobs.socket"
"""In the workspace: where a server or a site listens for the processes of its jobs."""
_PROBE_SECONDS = 3.5
"""The server's wait for a site to answer a probe or take a job. A session waits 5 s for the server."""

_SCHEME = "http"
_COMPONENTS = "fedweave.engines.flare.components"
_JOB_FOLDERS = "????????-????-????-????-????????????"

# Roles and rights that are not listed are denied.
_RIGHTS = dict.fromkeys(["submit_job", "manage_job", "download_job", "view", "app_command"], "any")
_DENIED = dict.fromkeys(["byoc", "shell_commands", "operate", "clone_job"], "none")

# No log goes to a file in the workspace, since a submitter can download those of the server.
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"out": {"class": "logging.StreamHandler", "formatter": "plain", "stream": "ext://sys.stdout"}},
    "loggers": {"root": {"level": "ERROR", "handlers": ["out"]}, "fedweave": {"level": "INFO"}},
}


def write_server(kit: Kit, workspace: Path, controller: str) -> None:
    federation = kit.federation
    tls = _prepare(kit, workspace, "server", kits.CERTIFICATE)
    server = {"name": federation.name, "service": _service(kit), "admin_port": federation.port, **tls}
    write_json(workspace / "startup/fed_server.json", {"format_version": 2, "servers": [server]})
    limits = {"max_num_clients": 1000, "heart_beat_timeout": 600, "admin_timeout": _PROBE_SECONDS}
    limits["check_engine_frequency"] = 0.5  # Seconds until FLARE notices that a job has ended.
    scheduling = {"max_jobs": 8, "min_schedule_interval": 0.5, "max_schedule_interval": 2.0}
    components = [
        _component("job_scheduler", "nvflare.app_common.job_schedulers.job_scheduler.DefaultJobScheduler", scheduling),
        _component("job_manager", "nvflare.apis.impl.job_def_manager.SimpleJobDefManager", {"uri_root": "store/jobs"}),
        _component("job_store", f"{_COMPONENTS}.JobStore"),
        _component("keeper", f"{_COMPONENTS}.ServerKeeper"),
    ]
    _lock_down(workspace, controller, components, servers=[{"admin_storage": "transfer", **limits}])


def write_site(kit: Kit, workspace: Path, executor: str) -> None:
    tls = _prepare(kit, workspace, "client", kits.CERTIFICATE)
    server = {"name": kit.federation.name, "service": _service(kit), "identity": COORDINATOR}
    client = {"fqsn": kits.site_name(kit.member), "is_leaf": True, **tls}
    write_json(workspace / "startup/fed_client.json", {"format_version": 2, "servers": [server], "client": client})
    manager = "nvflare.app_common.resource_managers.list_resource_manager.ListResourceManager"
    components = [
        _component("resource_manager", manager, {"resources": {}}),
        _component("keeper", f"{_COMPONENTS}.SiteKeeper"),
    ]
    _lock_down(workspace, executor, components, client={"retry_timeout": 30, "maint_msg_timeout": 10.0})


def write_admin(kit: Kit, workspace: Path) -> None:
    _prepare(kit, workspace, "client", kits.ADMIN_CERTIFICATE)
    admin = {
        "project_name": kit.federation.name,
        "username": kits.admin_name(kit.member),
        "server_identity": COORDINATOR,
        "scheme": _SCHEME,
        "host": kit.federation.host,
        "port": kit.federation.port,
        "connection_security": "mtls",
        "uid_source": "user_input",
        "with_file_transfer": True,
        "upload_dir": "transfer",
        "download_dir": "transfer",
        "client_key": "client.key",
        "client_cert": "client.crt",
        "ca_cert": "rootCA.pem",
    }
    write_json(workspace / "startup/fed_admin.json", {"format_version": 1, "admin": admin})
    write_json(workspace / "local/resources.json", {"format_version": 1, "admin": {"authenticate_msg_timeout": 5.0}})


def _prepare(kit: Kit, workspace: Path, side: str, certificate: str) -> dict[str, str]:
    """Clear all that an earlier start left but the job store, link the credentials, and name them as FLARE does."""
    (workspace / READY).unlink(missing_ok=True)
    for stale in [*(workspace / name for name in ("startup", "local", "transfer")), *workspace.glob(_JOB_FOLDERS)]:
        shutil.rmtree(stale, ignore_errors=True)
    for name in ("startup", "local", "transfer"):
        (workspace / name).mkdir(parents=True)
    workspace.chmod(0o700)
    names = {"ssl_private_key": f"{side}.key", "ssl_cert": f"{side}.crt", "ssl_root_cert": "rootCA.pem"}
    for name, source in zip(names.values(), (kits.KEY, certificate, kits.ROOT), strict=True):
        (workspace / "startup" / name).symlink_to(kit.folder / source)
    return {**names, "connection_security": "mtls"}


def _service(kit: Kit) -> dict[str, str]:
    return {"target": f"{kit.federation.host}:{kit.federation.port}", "scheme": _SCHEME}


def _component(name: str, path: str, arguments: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"id": name, "path": path, "args": arguments or {}}


def _lock_down(workspace: Path, allowed_class: str, components: list[dict[str, Any]], **more: Any) -> None:
    resources = {
        "format_version": 2,
        "class_list_enforcement_mode": "enforce",
        "class_allow_list": [allowed_class],
        "allow_log_streaming": False,
        "components": [*components, _component("process_launcher", f"{_COMPONENTS}.Launcher")],
        **more,
    }
    authorization = {"format_version": "1.0", "permissions": {"lead": _RIGHTS | _DENIED}}
    write_json(workspace / "local/resources.json", resources)
    write_json(workspace / "local/authorization.json", authorization)
    write_json(workspace / "local/comm_config.json", {"internal": {"scheme": INNER_SCHEME, "resources": {}}})
    write_json(workspace / "local/log_config.json", _LOGGING)
