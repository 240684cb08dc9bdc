"""Runs a server or a site from its kit, as a child process that never outlives this one."""

import ipaddress
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fedweave.engines.flare import boot, workspace
from fedweave.engines.flare.authority import ORGANISATION
from fedweave.engines.flare.contact import ForeignServerError, ServerUnreachableError, check_standing, proxy_for
from fedweave.engines.flare.extra import require_flare
from fedweave.engines.flare.kit import Kit, site_name
from fedweave.engines.flare.revocations import load_revocations, refuse_revoked
from fedweave.errors import FedweaveError, InputError

_WORKSPACE = "flare"
_LOCK = "running.lock"
_LOG = "log.txt"
_EARLIER_LOG = "log.earlier.txt"
_RETRY_SECONDS = 1
_log = logging.getLogger(__name__)


class Service:
    """A running server or site."""

    def __init__(self, kit: Kit, process: subprocess.Popen[bytes]) -> None:
        self.kit = kit
        self.pid = process.pid
        self.log = kit.folder / _LOG
        self._process = process
        self._refusal: FedweaveError | None = None

    def wait(self, seconds: float | None = None) -> None:
        """Let it run for this long, or without end. Raises `FedweaveError` if it dies."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(seconds)
            raise self._refusal or FedweaveError(
                f"FLARE ended at {self.kit.member} with status {status}; see {self.log}"
            )

    def follow_revocations(self) -> None:
        """Keep a site's list up to date while it runs, say why the coordinator is out of reach, and end if refused."""
        has_met = False
        complaint = None
        while self._process.poll() is None:
            try:
                check_standing(self.kit, load_revocations(self.kit.folder), wait=has_met and not complaint)
                has_met = True
                complaint = None
            except FedweaveError as error:
                may_pass = isinstance(error, ServerUnreachableError) or (
                    has_met and isinstance(error, ForeignServerError)
                )
                if not may_pass:
                    self._refusal = error
                    self.kill()
                elif complaint != str(error) and self._process.poll() is None:
                    complaint = str(error)
                    _log.warning("%s. The site keeps trying.", complaint)
                time.sleep(_RETRY_SECONDS)

    def kill(self) -> None:
        """End it and its jobs' processes now. The other roles notice by its silence."""
        import psutil  # type: ignore[import-untyped]

        children = []
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # So that it starts no job after they are listed.
            with suppress(psutil.Error):
                children = psutil.Process(self.pid).children(recursive=True)
        self._process.kill()
        for member in children:
            with suppress(psutil.Error):
                member.kill()
        self._process.wait()


@contextmanager
def start_server(
    kit: Kit, home: Path, controller: str, *, patience: float | None = 60, echo: bool = False
) -> Iterator[Service]:
    """Run the coordinator's server for the length of the block, which begins once it listens.

    In the main thread, SIGTERM and SIGHUP end the block with `SystemExit`.

    Args:
        home: handed to `play`.
        controller: the dotted path of the one `MailboxController` that jobs may name.
        patience: the seconds that it may take to be ready, or None for no limit.
        echo: let what jobs write to standard error reach this process's, instead of the kit's log.
    """
    require_flare()
    kit.require("coordinator")
    refuse_revoked(kit, load_revocations(kit.folder))
    with _claim(kit):
        check_port(kit.federation.host, kit.federation.port)
        workspace.write_server(kit, kit.folder / _WORKSPACE, controller)
        with _run(kit, home, "server", [], patience, echo) as service:
            yield service


@contextmanager
def start_site(
    kit: Kit, home: Path, executor: str, *, patience: float | None = 60, echo: bool = False
) -> Iterator[Service]:
    """As `start_server`, for a party and its `MailboxExecutor`. The block begins once it has joined the server."""
    require_flare()
    kit.require("party")
    refuse_revoked(kit, load_revocations(kit.folder))
    proxy_for(kit.federation.host, kit.federation.port)
    with _claim(kit):
        workspace.write_site(kit, kit.folder / _WORKSPACE, executor)
        # The heartbeat is how a restarted server learns of the site.
        options = [f"uid={site_name(kit.member)}", "heart_beat_interval=2"]
        with _run(kit, home, "client", options, patience, echo) as service:
            yield service


@contextmanager
def _claim(kit: Kit) -> Iterator[None]:
    """The system drops this lock with the process, so none is ever stale."""
    if sys.platform == "win32":
        raise InputError("a coordinator or a site needs Linux or macOS, as NVIDIA FLARE does; on Windows, use WSL")
    try:
        lock = FileLock(kit.folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{kit.folder}: another process is running from this kit; stop it first") from None
    with lock:
        yield


def check_port(host: str, port: int) -> None:
    try:
        address = host if ipaddress.ip_address(host).is_loopback else ""
    except ValueError:
        address = "127.0.0.1" if host.lower() == "localhost" else ""
    # The server of a killed process takes a moment to follow it.
    deadline = time.monotonic() + 1
    while True:
        try:
            socket.create_server((address, port)).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                reason = os.strerror(error.errno or 0).lower()
                raise InputError(f"cannot listen on port {port}: {reason}; free it for the federation") from None
        time.sleep(0.1)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, leave))
        yield


@contextmanager
def _run(kit: Kit, home: Path, side: str, options: list[str], patience: float | None, echo: bool) -> Iterator[Service]:
    folder = kit.folder / _WORKSPACE
    log = kit.folder / _LOG
    options = ["secure_train=true", f"org={ORGANISATION}", "config_folder=config", *options]
    arguments = ["-m", str(folder), "-s", f"fed_{side}.json", "--set", *options]
    if log.exists():
        log.replace(kit.folder / _EARLIER_LOG)
    with _exiting_on_signals(), log.open("ab") as output:
        process = subprocess.Popen(
            boot.command(f"nvflare.private.fed.app.{side}.{side}_train", arguments),
            cwd=folder,
            env=os.environ | {workspace.HOME_VARIABLE: str(home.resolve())},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=None if echo else output,
            start_new_session=True,
        )
        service = Service(kit, process)
        try:
            if kit.role == "party":
                threading.Thread(target=service.follow_revocations, daemon=True).start()
            started = time.monotonic()
            while not (folder / workspace.READY).exists():
                service.wait(0.05)
                if patience is not None and time.monotonic() - started > patience:
                    goal = "start the server" if side == "server" else "join the server"
                    address = f"{kit.federation.host}:{kit.federation.port}"
                    raise FedweaveError(f"{kit.member} could not {goal} at {address} in {patience:g} s; see {log}")
            yield service
        finally:
            service.kill()
