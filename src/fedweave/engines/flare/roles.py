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
from nvflare.apis.fl_constant import FLContextKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal
from nvflare.fuel.f3.cellnet.defs import MessageHeaderKey
from nvflare.fuel.f3.cellnet.defs import ReturnCode as CellCode
from nvflare.fuel.f3.cellnet.fqcn import FQCN
from nvflare.fuel.f3.cellnet.utils import make_reply as cell_reply
from nvflare.fuel.f3.message import Message

from fedweave.engines.flare.kit import party_name, site_name
from fedweave.engines.flare.order import AWAITED, DEPARTURES, PROGRESS, RESULTS, TASK, Order, write_json
from fedweave.engines.flare.workspace import HOME_VARIABLE
from fedweave.engines.mailbox import Mailbox, Tap
from fedweave.errors import FedweaveError
from fedweave.names import COORDINATOR

_TOPIC = "fedweave"
_PLAIN = "fedweave_plain"
_STREAMED = "fedweave_streamed"
_LARGEST_PLAIN = 2**19
"""Bytes. A plain request must fit one frame of the connection."""
_SENDER = "fedweave sender"
_log = logging.getLogger(__name__)


class _CellCarrier:
    """Carries packets as requests between the job's cells.

    FLARE opens a stream and a thread for each request that is not plain, and a job on shares sends many thousands.
    """

    def __init__(self, engine: Any, name: str, job_id: str) -> None:
        self._cell = engine.get_cell()
        self._name = name
        self._job_id = job_id

    def send(self, to: str, packet: bytes, patience: float) -> bytes | None:
        target = FQCN.join([FQCN.ROOT_SERVER if to == COORDINATOR else site_name(to), self._job_id])
        cell, channel = (self._cell, _STREAMED) if len(packet) > _LARGEST_PLAIN else (self._cell.core_cell, _PLAIN)
        request = Message({_SENDER: self._name}, packet)
        reply = cell.send_request(
            channel=channel, topic=_TOPIC, target=target, request=request, timeout=patience, optional=True
        )
        is_answered = reply and reply.get_header(MessageHeaderKey.RETURN_CODE) == CellCode.OK and reply.payload
        return bytes(reply.payload) if is_answered else None

    def listen(self, mailbox: Mailbox) -> None:
        def handle(request: Message) -> Message:
            sender = request.get_header(_SENDER)
            if not isinstance(sender, str) or not isinstance(request.payload, bytes | bytearray | memoryview):
                return cell_reply(CellCode.INVALID_REQUEST)
            return cell_reply(CellCode.OK, body=mailbox.deliver(sender, bytes(request.payload)))

        self._cell.register_request_cb(channel=_STREAMED, topic=_TOPIC, cb=handle)
        self._cell.core_cell.register_request_cb(_PLAIN, _TOPIC, handle)


class _Player(ABC):
    job_id: str
    _order: Order
    _mailbox: Mailbox | None = None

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
        carrier = _CellCarrier(context.get_engine(), name, self.job_id)
        tap = self.tap(order.request, home)
        mailbox = Mailbox(name, order.parties, carrier, order.settings, absent=absent, tap=tap)
        self._mailbox = mailbox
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
    submitted: float
    """When the server took the job, as a Unix time."""

    def __init__(self, order: str) -> None:
        Controller.__init__(self)
        self._order = Order.decode(order)
        self._progress = "{}"

    def publish(self, progress: dict[str, Any]) -> None:
        """Replace the small JSON record that submitters can poll."""
        self._progress = json.dumps(progress)

    def start_controller(self, fl_ctx: FLContext) -> None:
        fl_ctx.get_engine().register_app_command(PROGRESS, lambda *_: {PROGRESS: self._progress})
        fl_ctx.get_engine().register_app_command(AWAITED, lambda *_: {AWAITED: json.dumps(self._awaited())})

    def _awaited(self) -> list[str]:
        return self._mailbox.awaited() if self._mailbox else []

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        folder = Path(fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id()))
        self.results = folder / RESULTS
        self.results.mkdir()
        self.submitted = fl_ctx.get_prop(FLContextKey.JOB_META)["submit_time"]
        deployed = {party_name(client.name) for client in fl_ctx.get_engine().get_clients()}
        self.broadcast(Task(TASK, Shareable()), fl_ctx, min_responses=0)
        absent = [party for party in self._order.parties if party not in deployed]
        departures = self._perform(COORDINATOR, fl_ctx, abort_signal, absent).departures()
        write_json(folder / DEPARTURES, {role: asdict(departure) for role, departure in departures.items()})
        if departures[COORDINATOR].status != 0 and not abort_signal.triggered:
            self.system_panic("the coordinator ended with an error", fl_ctx)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """FLARE requires this method. `control_flow` has closed all that it opened."""
