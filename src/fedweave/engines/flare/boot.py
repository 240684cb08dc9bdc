"""The entry point of every FLARE process: runs one of FLARE's modules, for no longer than its parent lives."""

import os
import runpy
import sys
import threading
import time
from collections.abc import Sequence

from fedweave.engines.flare.internals import tune_flare


def command(module: str, arguments: Sequence[str]) -> list[str]:
    """The command line with which this process starts that module. -P keeps the workspace off the import path."""
    return [sys.executable, "-P", "-u", "-m", "fedweave.engines.flare.boot", str(os.getpid()), module, *arguments]


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    parent = int(sys.argv.pop(1))
    module = sys.argv.pop(1)
    threading.Thread(target=_follow, args=[parent], daemon=True).start()
    tune_flare()
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
