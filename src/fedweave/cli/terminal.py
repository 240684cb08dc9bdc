"""Writing to the terminal. Users' text is never read as markup, nor passed on as a control code."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from fedweave.errors import FedweaveError
from fedweave.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _text(text: str) -> Text:
    encoding = sys.stdout.encoding or "utf-8"
    printable = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    return Text(printable.encode(encoding, "backslashreplace").decode(encoding))


def say(text: str = "", *, wrap: bool = False) -> None:
    _console().print(_text(text), soft_wrap=not wrap)


def remark(text: str) -> None:
    """For people, where standard output is for a program."""
    _console(stderr=True).print(_text(text), soft_wrap=True)


def complain(level: str, text: str) -> None:
    label = Text(f"{level}: ", style="bold red" if level == "error" else "bold yellow")
    _console(stderr=True).print(Text.assemble(label, _text(text)), soft_wrap=True)


def warn(text: str) -> None:
    complain("warning", text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, figures: bool = True) -> None:
    from rich import box
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, title in enumerate(header):
        grid.add_column(_text(title), justify="right" if index and figures else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    _console().print(grid)


@contextmanager
def working(*, resumable: bool = False) -> Iterator[Progress]:
    """Shows a bar on a terminal, and elsewhere a line for each stage.

    Args:
        resumable: whether a checkpoint that the work leaves will outlast the command, and so may be pointed to.
    """
    from rich import progress

    console = _console(stderr=True)
    description = progress.TextColumn("{task.description}", markup=False)
    columns = (
        progress.SpinnerColumn(),
        description,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    )
    task = bar.add_task("starting", total=None)

    def show(stage: str, done: int, total: int) -> None:
        if bar.disable and stage != bar.tasks[0].description:
            console.print(_text(f"{stage} ..."))
        bar.update(task, description=stage, completed=done, total=total)

    try:
        with bar:
            yield show
    except KeyboardInterrupt as stop:
        notes = getattr(stop, "__notes__", []) if resumable else []
        raise FedweaveError("; ".join(["interrupted", *(notes or ["no output was left half-written"])])) from None
