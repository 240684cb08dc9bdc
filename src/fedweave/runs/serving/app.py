"""The HTTP side of a service, on FastAPI. It knows nothing of how rows are scored."""

import hmac
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pydantic_core
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from fedweave.errors import FedweaveError, InputError
from fedweave.runs.serving.endpoint import Endpoint

_MINUTE = 60.0
_MOST_PROBLEMS = 50
_MOST_CONNECTIONS = 256
_PROBLEMS = {"type": "object", "properties": {"detail": {"type": "array", "items": {"type": "string"}}}}
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    422: "A row cannot be scored. Each message names the row, counted from 1, and the column.",
    429: "Too many requests. Retry-After gives the seconds to wait.",
}


@dataclass(frozen=True)
class Service:
    title: str
    version: str
    request: Mapping[str, Any]
    response: Mapping[str, Any]
    """JSON schemas of the bodies of `POST /predict`."""
    answer: Callable[[Any], Mapping[str, Any]]
    """From the parsed body, which nothing has checked. It runs on worker threads, several at once.

    An `InputError` becomes status 422, any other `FedweaveError` 503, and `refusal` gives any status.
    """


def refusal(status: int, *problems: str, headers: Mapping[str, str] | None = None) -> HTTPException:
    return HTTPException(status, list(problems[:_MOST_PROBLEMS]), headers)


class RateLimit:
    """At most so many requests in any minute."""

    def __init__(self, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._times: deque[float] = deque(maxlen=most)
        self._clock = clock

    def wait(self) -> float:
        """The seconds until a request may pass. If that is zero, this one is counted."""
        now = self._clock()
        if len(self._times) == self._times.maxlen and now < self._times[0] + _MINUTE:
            return self._times[0] + _MINUTE - now
        self._times.append(now)
        return 0.0


def _admit(request: Request, token: str | None) -> None:
    if token is None:
        if "origin" in request.headers:  # Any page in a browser on this machine can reach loopback.
            raise refusal(403, "web pages may not call a service that has no token")
        return
    scheme, _, shown = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(shown.strip().encode(), token.encode()):
        raise refusal(401, "send the token as Authorization: Bearer TOKEN", headers={"WWW-Authenticate": "Bearer"})


def _json(content: Any) -> Response:
    return Response(pydantic_core.to_json(content, inf_nan_mode="null"), media_type="application/json")


def _answer(service: Service, body: bytes) -> Response:
    try:
        parsed = pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise refusal(400, f"the body is not JSON in UTF-8 ({error}); /openapi.json describes it") from None
    try:
        return _json(service.answer(parsed))
    except InputError as error:
        raise refusal(422, *error.problems) from None
    except FedweaveError as error:
        raise refusal(503, str(error)) from None


def _described(app: FastAPI, service: Service, endpoint: Endpoint) -> dict[str, Any]:
    """The bodies' schemas are added last, since FastAPI would drop the nulls and look for references in them."""

    def content(schema: Mapping[str, Any]) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema}}}

    document = app.openapi()
    operation = document["paths"]["/predict"]["post"]
    operation["requestBody"] = {"required": True} | content(service.request)
    operation["responses"] = {
        "200": {"description": "The scores."} | content(service.response),
        "413": {"description": f"The body has over {endpoint.max_bytes:,} bytes, or too many rows."},
        **{str(status): {"description": text} | content(_PROBLEMS) for status, text in _REFUSALS.items()},
    }
    if endpoint.token:
        document["components"] = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        operation["security"] = [{"token": []}]
    return document


def build_app(service: Service, endpoint: Endpoint) -> FastAPI:
    """`POST /predict`, `GET /openapi.json`, and `GET /health`, which alone needs no token."""
    app = FastAPI(
        title=service.title,
        version=service.version,
        openapi_url=None,  # And so no pages of documentation, which would load scripts from the internet.
        max_body_size=endpoint.max_bytes,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    if endpoint.token is None:  # Another name would be that of a web page's host, pointed at this machine.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", endpoint.url_host])
    limit = RateLimit(endpoint.rate)

    @app.get("/health", operation_id="health")
    async def health() -> dict[str, str]:
        """Says that the service is ready."""
        return {"status": "ok"}

    @app.post("/predict", operation_id="predict")
    async def predict(request: Request) -> Response:
        """Scores rows."""
        _admit(request, endpoint.token)
        wait = limit.wait()
        if wait:
            problem = f"over {endpoint.rate:,} requests in a minute; send several rows in one, or raise --rate"
            raise refusal(429, problem, headers={"Retry-After": str(math.ceil(wait))})
        try:
            body = await request.body()
        except ClientDisconnect:
            raise refusal(400, "the body was cut short") from None
        return await run_in_threadpool(_answer, service, body)

    document = _described(app, service, endpoint)

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi(request: Request) -> Response:
        _admit(request, endpoint.token)
        return _json(document)

    return app


def run_service(service: Service, endpoint: Endpoint, ready: Callable[[str], None]) -> None:
    """Answer until interrupted. `ready` is called with the URL, once connections are accepted. No row is logged."""
    tls = endpoint.tls()
    config = uvicorn.Config(
        build_app(service, endpoint),
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=10,
        ssl_context_factory=(lambda *_: tls) if tls else None,
    )
    with endpoint.listen() as listener, suppress(KeyboardInterrupt):
        ready(f"{'https' if tls else 'http'}://{endpoint.url_host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
