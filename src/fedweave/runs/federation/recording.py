"""Every frame that passed through the coordinator: a line of JSON for each, and then its bytes."""

import json
from collections.abc import Iterator
from pathlib import Path

from fedweave.engines.mailbox import Tap

RECORDING_FORMAT = 1


def recorder(path: Path) -> Tap:
    path.parent.mkdir(parents=True, exist_ok=True)

    def record(sender: str, receiver: str, frame: bytes) -> None:
        heading = {"format": RECORDING_FORMAT, "from": sender, "to": receiver, "bytes": len(frame)}
        with path.open("ab") as file:
            file.writelines([json.dumps(heading).encode(), b"\n", frame])

    return record


def read_recording(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """The sender, the receiver and the bytes of each frame. A last one that is not whole is left out."""
    with path.open("rb") as file:
        while (line := file.readline()).endswith(b"\n"):
            heading = json.loads(line)
            frame = file.read(heading["bytes"])
            if len(frame) < heading["bytes"]:
                return
            yield heading["from"], heading["to"], frame
