"""The `fedweave` command. Exit status: 0 done, 2 bad input or a refused setting, 1 anything else."""

import atexit
import gc
import logging
import os
import signal
import sys
from pathlib import Path

from fedweave.cli.commands import app
from fedweave.cli.terminal import complain, warn
from fedweave.errors import FedweaveError, InputError

_MOST_PROBLEMS = 200
_BETWEEN_COLLECTIONS = 50_000
"""New objects. With Python's usual 700, a fifth of a short command goes to searching its modules for garbage."""


class _Warner(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def main() -> None:
    gc.set_threshold(_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    log = logging.getLogger("fedweave")
    log.addHandler(_Warner(logging.WARNING))
    log.propagate = False
    # Huge pages halve the time of a step on a large graph, which is otherwise spent on page faults.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Being told to end unwinds like Ctrl-C, so that partial output is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="fedweave")
    except InputError as error:
        for problem in error.problems[:_MOST_PROBLEMS]:
            complain("error", problem)
        if len(error.problems) > _MOST_PROBLEMS:
            complain("error", f"and {len(error.problems) - _MOST_PROBLEMS:,} more")
        sys.exit(error.exit_status)
    except FedweaveError as error:
        for line in str(error).splitlines():
            complain("error", line)
        sys.exit(error.exit_status)
    except Exception as error:
        if os.environ.get("FEDWEAVE_DEBUG"):
            raise
        complain("error", f"{type(error).__name__}: {error} (set FEDWEAVE_DEBUG=1 to see where)")
        sys.exit(1)
