"""`fedweave serve`, and the options of any command that listens for requests."""

from pathlib import Path
from typing import Annotated

import typer

import fedweave
from fedweave.cli.options import Settings, overrides
from fedweave.cli.terminal import say, warn
from fedweave.errors import InputError
from fedweave.extras import require_extra
from fedweave.runs.serving.endpoint import TOKEN_VARIABLE, Endpoint, read_token

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A party's model folder: RUN/parties/NAME/model.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token.")]
Port = Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 takes any that is free.")]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=f"Holds the token that callers must show, in place of {TOKEN_VARIABLE}."),
]
Certificate = Annotated[
    Path | None, typer.Option(metavar="PEM", help="Serve HTTPS, with the certificate and private key in this file.")
]
MaxRows = Annotated[int, typer.Option(metavar="N", min=1, help="The most rows in a request.")]
MaxBytes = Annotated[int, typer.Option(metavar="N", min=1, help="The largest body of a request.")]
Rate = Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help="The most requests in any minute.")]


def announce(endpoint: Endpoint, url: str) -> None:
    if not (endpoint.is_loopback or endpoint.certificate):
        warn("without --certificate, the token and the rows cross the network in the clear; add it, or a TLS proxy")
    say(f"Listening on {url}: POST /predict, GET /openapi.json, GET /health. Ctrl-C stops it.")


def command(
    model: ModelFolder,
    port: Port = Endpoint.port,
    host: Host = Endpoint.host,
    token_file: TokenFile = None,
    certificate: Certificate = None,
    max_rows: MaxRows = 1000,
    max_bytes: MaxBytes = Endpoint.max_bytes,
    rate: Rate = Endpoint.rate,
    settings: Settings = None,
) -> None:
    """Score rows over HTTP with a party's model folder."""
    endpoint = Endpoint(host, port, read_token(token_file), certificate, max_bytes, rate)
    require_extra("fedweave serve", "serve", "fastapi", "uvicorn")
    from fedweave.runs.federation.desk_service import desk_of, desk_service
    from fedweave.runs.serving.app import run_service
    from fedweave.runs.serving.offline import offline_service

    desk = desk_of(model)
    if desk and settings:
        raise InputError("--set: this model scores through a standing job; give the key to `federation stand`")
    if desk and endpoint.token is None:
        raise InputError(
            f"{model}: any user of this machine could look customers up through the other parties, so callers must "
            f"show a token; put one in {TOKEN_VARIABLE}, or in a file named by --token-file"
        )
    if desk:
        service = desk_service(desk)
    else:
        service = offline_service(fedweave.load_predictor(model, overrides=overrides(settings)), max_rows)
    say(f"Model version {service.version}.")
    run_service(service, endpoint, lambda url: announce(endpoint, url))
