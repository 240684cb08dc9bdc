"""The classes that FLARE builds for a job. Subclass both, and give each a `play`."""

# ruff: noqa: E402

import json
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedweave.engines.flare.extra import require_flare

require_flare()

from nvflare.apis.controller_spec import Task
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from fedweave.engines.flare.kit import party_name, site_name
from fedweave.engines.flare.order import DEPARTURES, PROGRESS, RESULTS, TASK, Order, write_json
from fedweave.engines.flare.workspace import HOME_VARIABLE
from fedweave.engines.mailbox import Mailbox, Tap
from fedweave.errors import FedweaveError
from fedweave.names import COORDINATOR

_TOPIC = "fedweave"
_log = logging.getLogger(__name__)


class _AuxCarrier:
    """Carries packets on FLARE's aux channel."""

    def __init__(self, engine: Any, name: str) -> None:
        self._engine = engine
        self._name = name

    def send(self, to: str, packet: bytes, patience: float) -> bytes | None:
        target = "server" if to == COORDINATOR else site_name(to)
        request = Shareable({"sender": self._name, "packet": packet})
        with self._engine.new_context() as context:
            replies = self._engine.send_aux_request([target], _TOPIC, request, patience, context, optional=True)
        answer = (replies or {}).get(target, {}).get("answer")
        return answer if isinstance(answer, bytes) else None

    def listen(self, mailbox: Mailbox) -> None:
        def handle(topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
            sender = request.get("sender")
            packet = request.get("packet")
            if not isinstance(sender, str) or not isinstance(packet, bytes):
                return make_reply(ReturnCode.BAD_REQUEST_DATA)
            return Shareable({"answer": mailbox.deliver(sender, packet)})

        self._engine.register_aux_message_handler(_TOPIC, handle)


class _Player(ABC):
    job_id: str
    _order: Order

    @abstractmethod
    def play(self, request: dict[str, Any], mailbox: Mailbox, home: Path) -> None:
        """Play this role of one job, in a process of its own. `mailbox.name` says which role it is.

        An exception is written to this machine's log, and the others learn only its exit status. To tell
        them more, call `mailbox.close(reason, status)` first.

        Args:
            request: as submitted, and not to be trusted.
            mailbox: every party has shown up in it, or is among its `departures()`.
            home: what this machine's owner gave when starting the server or site.
        """

    def tap(self, request: dict[str, Any], home: Path) -> Tap | None:
        """Override to record every frame that passes through this role's mailbox."""
        return None

    def _perform(self, name: str, context: FLContext, abort: Signal, absent: Collection[str] = ()) -> Mailbox:
        order = self._order
        home = Path(os.environ[HOME_VARIABLE])
        self.job_id = context.get_job_id()
        carrier = _AuxCarrier(context.get_engine(), name)
        tap = self.tap(order.request, home)
        mailbox = Mailbox(name, order.parties, carrier, order.settings, absent=absent, tap=tap)
        carrier.listen(mailbox)
        finished = threading.Event()

        def heed_abort() -> None:
            while not finished.wait(0.1):
                if abort.triggered:
                    mailbox.abort()
                    return

        threading.Thread(target=heed_abort, daemon=True).start()
        # Not through FLARE's own logging methods: it hands what they report to any submitter who asks.
        try:
            with mailbox:
                self.play(order.request, mailbox, home)
        except FedweaveError as error:
            _log.error("job %s: %s", self.job_id, error)
        except BaseException:
            _log.exception("job %s failed", self.job_id)
        finally:
            finished.set()
        return mailbox


class MailboxExecutor(_Player, Executor):
    """A party."""

    def __init__(self, order: str) -> None:
        Executor.__init__(self)
        self._order = Order.decode(order)

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        self._perform(party_name(fl_ctx.get_identity_name()), fl_ctx, abort_signal)
        return make_reply(ReturnCode.OK)


class MailboxController(_Player, Controller):
    """The coordinator. The job has failed if it leaves with a status other than 0."""

    results: Path
    """An empty folder when `play` begins. The submitter can download what is left in it."""

    def __init__(self, order: str) -> None:
        Controller.__init__(self)
        self._order = Order.decode(order)
        self._progress = "{}"

    def publish(self, progress: dict[str, Any]) -> None:
        """Replace the small JSON record that submitters can poll."""
        self._progress = json.dumps(progress)

    def start_controller(self, fl_ctx: FLContext) -> None:
        engine = fl_ctx.get_engine()
        engine.register_app_command(PROGRESS, lambda *_: {PROGRESS: self._progress})
        engine.server.check_engine_frequency = 0.5  # Seconds until FLARE notices that the job has ended.

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        folder = Path(fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id()))
        self.results = folder / RESULTS
        self.results.mkdir()
        deployed = {party_name(client.name) for client in fl_ctx.get_engine().get_clients()}
        self.broadcast(Task(TASK, Shareable()), fl_ctx, min_responses=0)
        absent = [party for party in self._order.parties if party not in deployed]
        departures = self._perform(COORDINATOR, fl_ctx, abort_signal, absent).departures()
        write_json(folder / DEPARTURES, {role: asdict(departure) for role, departure in departures.items()})
        if departures[COORDINATOR].status != 0 and not abort_signal.triggered:
            self.system_panic("the coordinator ended with an error", fl_ctx)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """FLARE requires this method. `control_flow` has closed all that it opened."""
