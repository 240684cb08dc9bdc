"""An HTTP CONNECT proxy on loopback, which leads to one port of this machine and nowhere else."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

LOGIN = "bank:p%40ss"
_EXPECTED = b"proxy-authorization: basic " + base64.b64encode(b"bank:p@ss").lower()


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        request, *headers = iter(lambda: self.rfile.readline().strip(), b"")
        if _EXPECTED not in map(bytes.lower, headers):
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        self.server.asked.append(request.decode().rpartition(" ")[0])
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.request: far, far: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := (source := select.select(other, [], [])[0][0]).recv(2**18):
                other[source].sendall(chunk)


@contextmanager
def connect_proxy(target):
    """Gives the server, whose `asked` lists the requests that had the right login, and whose `address` is its own."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.target, server.asked, server.address = target, [], f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
