"""The two kinds of connection that FLARE's processes make, as drivers of its transport.

FLARE's own web driver knows neither proxies nor revocation. And between a site or server and its jobs' processes it
would listen on a loopback port in the clear, which any user of the machine could connect to.
"""

import asyncio
import socket
import socketserver
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web
from cryptography import x509
from nvflare.fuel.f3.drivers.aio_context import AioContext
from nvflare.fuel.f3.drivers.aio_http_driver import MAX_FRAME_SIZE, WS_PATH, WsConnection
from nvflare.fuel.f3.drivers.base_driver import BaseDriver
from nvflare.fuel.f3.drivers.connector_info import ConnectorInfo
from nvflare.fuel.f3.drivers.driver_params import DriverCap, DriverParams
from nvflare.fuel.f3.drivers.net_utils import get_ssl_context, get_tcp_urls
from nvflare.fuel.f3.drivers.socket_conn import SocketConnection

from fedweave.engines.flare import contact
from fedweave.engines.flare.revocations import Revocations, RevocationWatch, keep_revocations
from fedweave.engines.flare.workspace import INNER_SCHEME, INNER_SOCKET
from fedweave.errors import InputError

_WATCH_SECONDS = 0.25

WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def _peer(end: WebSocket | web.Request) -> x509.Certificate:
    return x509.load_der_x509_certificate(end.get_extra_info("ssl_object").getpeercert(binary_form=True))


class WebDriver(BaseDriver):
    """WebSockets under mutual TLS, with no peer whose certificate is revoked."""

    def __init__(self) -> None:
        super().__init__()
        self._context = AioContext.get_global_context()
        self._ended: Future[None] = Future()

    @staticmethod
    def supported_transports() -> list[str]:
        return ["http", "https"]

    @staticmethod
    def capabilities() -> dict[str, Any]:
        return {DriverCap.SEND_HEARTBEAT.value: True, DriverCap.SUPPORT_SSL.value: True}

    @staticmethod
    def get_urls(scheme: str, resources: dict[str, Any]) -> tuple[str, str]:
        return get_tcp_urls("https", resources)

    def _prepare(self, connector: ConnectorInfo, *, serves: bool) -> tuple[str, int]:
        parameters = connector.params
        self.connector = connector
        self._tls = get_ssl_context(parameters, serves)
        # The workspace links to the files in the kit.
        self._watch = RevocationWatch(Path(parameters[DriverParams.CA_CERT.value]).readlink().parent)
        return parameters[DriverParams.HOST.value], int(parameters[DriverParams.PORT.value])

    def listen(self, connector: ConnectorInfo) -> None:
        self._context.run_coro(self._serve(*self._prepare(connector, serves=True))).result()

    def connect(self, connector: ConnectorInfo) -> None:
        self._context.run_coro(self._call(*self._prepare(connector, serves=False))).result()

    def shutdown(self) -> None:
        self.close_all()
        self._ended.cancel()

    async def _serve(self, host: str, port: int) -> None:
        application = web.Application()
        application.router.add_get(f"/{WS_PATH}", self._accept)
        application.router.add_post(contact.REVOCATIONS_PATH, self._exchange_lists)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=self._tls).start()
            await asyncio.wait([asyncio.wrap_future(self._ended)])
        finally:
            await runner.cleanup()

    async def _call(self, host: str, port: int) -> None:
        proxy = contact.proxy_for(host, port)
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(
                f"wss://{host}:{port}/{WS_PATH}",
                ssl=self._tls,
                proxy=contact.proxy_address(proxy) if proxy else None,
                proxy_headers=contact.proxy_headers(proxy) if proxy else None,
            ) as line,
        ):
            await self._carry(line)

    async def _accept(self, request: web.Request) -> web.StreamResponse:
        if self._watch.current().bars(_peer(request)):
            raise web.HTTPForbidden
        line = web.WebSocketResponse(max_msg_size=MAX_FRAME_SIZE)
        await line.prepare(request)
        await self._carry(line)
        return line

    async def _exchange_lists(self, request: web.Request) -> web.Response:
        """A revoked member is answered too, so that it can tell its owner why it is refused."""
        try:
            theirs = Revocations.checked(await request.read(), self._watch.folder, "the list")
            keep_revocations(self._watch.folder, theirs)
        except InputError:
            raise web.HTTPBadRequest from None
        deadline = time.monotonic() + contact.LONGEST_WAIT * ("wait" in request.query)
        while len(self._watch.current()) <= len(theirs) and time.monotonic() < deadline:
            await asyncio.sleep(_WATCH_SECONDS)
        return web.Response(text=self._watch.current().model_dump_json())

    async def _until_revoked(self, peer: x509.Certificate) -> None:
        while not self._watch.current().bars(peer):
            await asyncio.sleep(_WATCH_SECONDS)

    @staticmethod
    async def _read(line: WebSocket, connection: WsConnection) -> None:
        async for message in line:
            if connection.closing or message.type != aiohttp.WSMsgType.BINARY:
                return
            connection.process_frame(message.data)

    async def _carry(self, line: WebSocket) -> None:
        peer = _peer(line)
        if self._watch.current().bars(peer):
            return
        connection = WsConnection(line, self._context, self.connector, self._tls)
        self.add_connection(connection)
        tasks = [asyncio.create_task(self._read(line, connection)), asyncio.create_task(self._until_revoked(peer))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            self.close_connection(connection)


class InnerDriver(BaseDriver):
    """A Unix socket in the workspace, which only its owner can enter.

    Its path is relative to the workspace, in which every process runs, since that of a socket must be short.
    """

    def __init__(self) -> None:
        super().__init__()
        self._server: socketserver.ThreadingUnixStreamServer | None = None

    @staticmethod
    def supported_transports() -> list[str]:
        return [INNER_SCHEME]

    @staticmethod
    def capabilities() -> dict[str, Any]:
        return {DriverCap.SEND_HEARTBEAT.value: True, DriverCap.SUPPORT_SSL.value: False}

    @staticmethod
    def get_urls(scheme: str, resources: dict[str, Any]) -> tuple[str, str]:
        return f"{scheme}://0", f"{scheme}://0"

    def _carry(self, line: socket.socket) -> None:
        connection = SocketConnection(line, self.connector)
        self.add_connection(connection)
        connection.read_loop()
        self.close_connection(connection)

    def listen(self, connector: ConnectorInfo) -> None:
        carry = self._carry

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                carry(self.request)

        self.connector = connector
        Path(INNER_SOCKET).unlink(missing_ok=True)
        self._server = socketserver.ThreadingUnixStreamServer(INNER_SOCKET, Handler)
        self._server.serve_forever()

    def connect(self, connector: ConnectorInfo) -> None:
        self.connector = connector
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(INNER_SOCKET)
            self._carry(line)

    def shutdown(self) -> None:
        self.close_all()
        if self._server:
            self._server.shutdown()
