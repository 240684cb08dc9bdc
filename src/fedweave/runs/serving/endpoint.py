"""Where a service listens, who may call it, and how much. This needs no extra, so a mistake is named at once."""

import ipaddress
import os
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from fedweave.errors import InputError

TOKEN_VARIABLE = "FEDWEAVE_TOKEN"
_SHORTEST_TOKEN = 16
_NEW_TOKEN = "python -c 'import secrets; print(secrets.token_urlsafe())' makes one"


def read_token(path: Path | None) -> str | None:
    """From a file, or else from the environment. An argument would show in the list of processes."""
    if path is None:
        return os.environ.get(TOKEN_VARIABLE, "").strip() or None
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read as a token ({error}); name a text file that holds one") from None


@dataclass(frozen=True)
class Endpoint:
    host: str = "127.0.0.1"
    port: int = 8000
    """Zero takes any that is free."""
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    """A PEM file with the certificate chain and its private key, for HTTPS."""
    max_bytes: int = 4 << 20
    """Of a request's body."""
    rate: int = 6000
    """The most requests for scores in any minute, from all callers together."""

    def __post_init__(self) -> None:
        token = self.token
        if token is None and not self.is_loopback:
            raise InputError(
                f"--host {self.host}: other machines could call the model, so they must show a token; "
                f"put one in {TOKEN_VARIABLE}, or in a file named by --token-file ({_NEW_TOKEN})"
            )
        if token is not None and not (len(token) >= _SHORTEST_TOKEN and all("!" <= one <= "~" for one in token)):
            raise InputError(f"the token must be {_SHORTEST_TOKEN} or more ASCII characters, unspaced; {_NEW_TOKEN}")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def tls(self) -> ssl.SSLContext | None:
        if self.certificate is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, password="")
        except OSError as error:
            raise InputError(
                f"{self.certificate}: cannot be used for HTTPS ({error}); "
                "name a PEM file with the certificate and its unencrypted private key"
            ) from None
        return context

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except (OSError, TypeError) as error:
            raise InputError(
                f"cannot listen on {self.url_host}:{self.port} ({error}); choose another --port or --host"
            ) from None
        # Connections inherit this. Without it, each answer's body waits 40 ms for its header to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
