"""The two long-lived processes: the coordinator's server, and a party's site."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedweave.engines.flare.kit import Kit, load_kit
from fedweave.engines.flare.process import Service, start_server, start_site
from fedweave.errors import InputError
from fedweave.runs.federation.request import CONTROLLER, EXECUTOR
from fedweave.runs.federation.site import SiteHome
from fedweave.store.folder import write_text

_SERVING = "serving.json"


class Serving(BaseModel):
    """How the coordinator's owner started it. Its jobs read this; no job can set it."""

    format: Literal[1] = 1
    kit: str
    at: str | None
    models: list[str]
    record: bool

    @classmethod
    def load(cls, home: Path) -> "Serving":
        return cls.model_validate_json((home / _SERVING).read_bytes())


def coordinator_kit(folder: Path, at: str | None) -> Kit:
    kit = load_kit(folder)
    kit.require("coordinator")
    if at is not None and at not in kit.federation.parties:
        raise InputError(
            f"--at {at}: is none of the parties {', '.join(kit.federation.parties)}; "
            "if it was admitted later, renew this kit"
        )
    return kit


@contextmanager
def serve(
    kit_folder: Path, home: Path, *, at: str | None = None, models: Sequence[str] = (), record: bool = False
) -> Iterator[Service]:
    """Run the coordinator for the length of the block.

    Args:
        home: where it keeps checkpoints, totals and the shared models.
        at: the party on whose machine it runs, which then counts as seeing all that it sees.
        models: users' own models that jobs may name.
        record: keep every frame that passes through it, under `home/recordings`.
    """
    kit = coordinator_kit(kit_folder, at)
    with start_server(kit, home, CONTROLLER) as service:
        write_text(
            home / _SERVING, Serving(kit=str(kit.folder), at=at, models=list(models), record=record).model_dump_json()
        )
        yield service


@contextmanager
def join(site: SiteHome, *, patience: float | None = None, echo: bool = False) -> Iterator[Service]:
    """Run a party's site for the length of the block, which begins once it has reached the coordinator."""
    with start_site(site.kit, site.file, EXECUTOR, patience=patience, echo=echo) as service:
        yield service
