"""The way to the coordinator's port, through a proxy if need be, and what is asked there outside FLARE."""

import base64
import http.client
import ipaddress
import ssl
import urllib.request
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from cryptography import x509

from fedweave.engines.flare.kit import CERTIFICATE, KEY, ROOT, Federation, Kit
from fedweave.engines.flare.revocations import Revocations, keep_revocations, refuse_revoked
from fedweave.errors import FedweaveError, InputError

REVOCATIONS_PATH = "/revocations"
LONGEST_WAIT = 45
"""Seconds for which the coordinator holds back its list while it has nothing new."""
_SECONDS_TO_CONNECT = 10
_LARGEST_LIST = 2**20
_UNKNOWN_ROOT = range(18, 22)
"""OpenSSL's codes for a certificate that leads to no trusted root."""
_BAD_SIGNATURE = 7
"""OpenSSL's code where another root has the same name."""


class ServerUnreachableError(FedweaveError):
    """The server does not answer. Try again once it is back."""


class ForeignServerError(InputError):
    """The server's certificate is not under the root of one's own."""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def proxy_for(host: str, port: int) -> SplitResult | None:
    """That of HTTPS_PROXY, unless NO_PROXY names the host, or it would have to reach this machine's loopback."""
    named = urllib.request.getproxies_environment().get("https")
    if not named or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    try:
        proxy = urlsplit(named if "://" in named else f"http://{named}")
        if _is_loopback(host) and not _is_loopback(proxy.hostname or ""):
            return None
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise InputError(f"HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT; correct it, or add {host} to NO_PROXY")


def proxy_address(proxy: SplitResult) -> str:
    """Without its password."""
    return f"http://{proxy.netloc.rpartition('@')[2]}"


def proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


@dataclass(frozen=True)
class Caller:
    """A member or the organiser, with the names of its certificate and key in `folder`."""

    folder: Path
    federation: Federation
    certificate: str = CERTIFICATE
    key: str = KEY

    def _connection(self, proxy: SplitResult | None) -> http.client.HTTPSConnection:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # A signed list is good from whichever member it comes.
        try:
            context.load_verify_locations(self.folder / ROOT)
            context.load_cert_chain(self.folder / self.certificate, self.folder / self.key)
        except OSError:
            raise InputError(f"{self.folder / self.key}: is not the private key of {self.certificate}") from None
        server = self.federation.host, self.federation.port
        first = (str(proxy.hostname), proxy.port or http.client.HTTP_PORT) if proxy else server
        connection = http.client.HTTPSConnection(*first, timeout=_SECONDS_TO_CONNECT, context=context)
        if proxy:
            connection.set_tunnel(*server, proxy_headers(proxy))
        return connection

    def exchange(self, own: Revocations, *, wait: bool = False) -> tuple[Revocations, x509.Certificate]:
        """Hand the coordinator a list. Returns the one that it has then, and its certificate.

        Args:
            wait: up to `LONGEST_WAIT`, until it has a longer one.
        """
        proxy = proxy_for(self.federation.host, self.federation.port)
        server = f"the server at {self.federation.host}:{self.federation.port}"
        route = f" through the proxy {proxy_address(proxy)}" if proxy else ""
        try:
            with closing(self._connection(proxy)) as connection:
                connection.connect()
                certificate = x509.load_der_x509_certificate(connection.sock.getpeercert(binary_form=True) or b"")
                connection.sock.settimeout(_SECONDS_TO_CONNECT + LONGEST_WAIT * wait)
                connection.request("POST", REVOCATIONS_PATH + "?wait" * wait, own.model_dump_json())
                answer = connection.getresponse()
                content = answer.read(_LARGEST_LIST)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code in (_BAD_SIGNATURE, *_UNKNOWN_ROOT):
                raise ForeignServerError(
                    f"{self.folder}: belongs to another federation than {server}{route}, or something in between "
                    "opens TLS; check the kit with the organiser, and have any proxy pass TLS through"
                ) from None
            raise ServerUnreachableError(f"cannot trust {server}: {error.verify_message}; tell the organiser") from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or error
            raise ServerUnreachableError(f"cannot reach {server}{route} ({cause}); check that it runs") from None
        if answer.status != HTTPStatus.OK:
            raise ServerUnreachableError(f"{server} answers with status {answer.status}; use one fedweave everywhere")
        return Revocations.checked(content, self.folder, server), certificate


def check_standing(kit: Kit, known: Revocations, *, wait: bool = False) -> Revocations:
    """Bring a kit's list up to date. Raises `InputError` if the kit is revoked or of another federation."""
    found, certificate = Caller(kit.folder, kit.federation).exchange(known, wait=wait)
    revocations = keep_revocations(kit.folder, found)
    refuse_revoked(kit, revocations)
    if revocations.bars(certificate):
        raise ServerUnreachableError(
            f"the organiser has revoked the certificate of the server at {kit.federation.host}:{kit.federation.port}"
        )
    return revocations
