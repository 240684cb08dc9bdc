"""A job as FLARE sees it: three JSON files that name two classes and hand both the same order."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedweave.engines.flare.kit import site_name
from fedweave.engines.mailbox import MailboxSettings

TASK = "play"
UNTITLED = "fedweave"
PROGRESS = "progress"
AWAITED = "awaited"
RESULTS = "results"
DEPARTURES = "departures.json"
"""What the coordinator leaves in the job's folder on the server."""


@dataclass(frozen=True)
class Order:
    request: dict[str, Any]
    parties: tuple[str, ...]
    settings: MailboxSettings

    def encode(self) -> str:
        """In base64, since FLARE fills in braces in a job's text, and builds any table that has a "path"."""
        return base64.b64encode(json.dumps(asdict(self)).encode()).decode()

    @classmethod
    def decode(cls, text: str) -> "Order":
        keys = json.loads(base64.b64decode(text))
        return cls(keys["request"], tuple(keys["parties"]), MailboxSettings(**keys["settings"]))


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2))


def write_job(
    folder: Path, order: Order, present: Sequence[str], *, controller: str, executor: str, title: str = UNTITLED
) -> None:
    arguments = {"order": order.encode()}
    meta = {"name": title, "deploy_map": {"app": ["server", *map(site_name, present)]}, "min_clients": 1}
    server = {
        "format_version": 2,
        "server": {"task_request_interval": 0.5},
        # The mailbox decides who is gone, and the coordinator what follows from it.
        "dead_client_grace_period": 1e9,
        "workflows": [{"id": "coordinator", "path": controller, "args": arguments}],
    }
    client = {
        "format_version": 2,
        "default_task_fetch_interval": 0.1,
        "runner_sync_timeout": 1.0,
        "max_runner_sync_timeout": order.settings.start_timeout,
        "executors": [{"tasks": [TASK], "executor": {"path": executor, "args": arguments}}],
    }
    write_json(folder / "meta.json", meta)
    write_json(folder / "app/config/config_fed_server.json", server)
    write_json(folder / "app/config/config_fed_client.json", client)
