"""A site's running total of epsilon for each data set, over all jobs, and the caps of its site file.

Epsilons and deltas are added. That is not tight, but it holds however each job was chosen after the ones before.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from fedweave.errors import InputError, RefusalError
from fedweave.job.job import Job
from fedweave.runs.federation.request import data_names, run_lock
from fedweave.runs.federation.site import SiteHome
from fedweave.settings.dp import is_pure
from fedweave.settings.site import Cap
from fedweave.store.account import Account
from fedweave.store.checksum import is_first_format, verify, with_checksum
from fedweave.store.folder import write_text
from fedweave.training.private.budget import spent
from fedweave.training.private.coverage import undeclared

TOTALS = "privacy.json"
_LABELLED = "labelled record"
_SLACK = 1 + 1e-9
_LOCK_SECONDS = 30


class Entry(BaseModel):
    """One run, on all the data that it read. Without a `unit` it had no differential privacy."""

    run: str
    data: list[str]
    files: list[str]
    unit: str | None
    epsilon: float
    delta: float


class _Book(BaseModel):
    format: int = 2
    runs: dict[str, Entry] = {}


def _read(home: SiteHome) -> _Book:
    path = home.folder / TOTALS
    try:
        keys = json.loads(path.read_bytes())
        if not is_first_format(keys, {"format", "runs"}):
            verify(keys)
        return _Book(runs=keys["runs"])
    except FileNotFoundError:
        return _Book()
    except (OSError, ValueError):
        raise InputError(f"{path}: is damaged, so the spent privacy budgets are unknown; restore it") from None


def _files(home: SiteHome, names: list[str]) -> set[str]:
    """So that a second name for the same file does not start a second total."""
    patterns = [Path(path) for name in names for path in home.rules.data.get(name, ())]
    found = (one for path in patterns for one in (path, *Path(path.anchor).glob(str(path.relative_to(path.anchor)))))
    return {str(one.resolve()) for one in found}


def _names(home: SiteHome, job: Job) -> list[str]:
    party = job.parties[home.kit.member]
    return sorted({name for source in party.files().values() for name in data_names(source)})


def caps_on(home: SiteHome, job: Job) -> dict[str, Cap]:
    """By data name, the caps on what this job reads."""
    files = _files(home, _names(home, job))
    return {name: cap for name, cap in home.rules.budget.items() if files & _files(home, [name])}


def _entries(home: SiteHome, book: _Book, name: str, but: str | None = None) -> list[Entry]:
    files = _files(home, [name])
    return [one for key, one in book.runs.items() if key != but and (name in one.data or files & set(one.files))]


def _unit(job: Job) -> str | None:
    return _LABELLED if job.spec.leaves_unlabelled_open else job.privacy.unit


def _covers(entry: Entry, unit: str | None) -> bool:
    return entry.unit == unit or (entry.unit, unit) == ("record", _LABELLED)


def _total(entries: list[Entry], unit: str | None) -> tuple[float, float]:
    own = [one for one in entries if _covers(one, unit)]
    return sum(one.epsilon for one in own), sum(one.delta for one in own)


def _asked(job: Job) -> tuple[float, float]:
    return job.privacy.epsilon or 0.0, 0.0 if job.privacy.epsilon is None or is_pure(job) else job.privacy.delta


def over_caps(home: SiteHome, job: Job, key: str | None, *, spends: bool = True) -> Iterator[str]:
    """`key` is that of the run's own account, whose entry the job would replace."""
    for name, cap in caps_on(home, job).items():
        epsilon, delta = _total(_entries(home, _read(home), name, key), cap.unit)
        if not job.spec.shares_model:
            yield f"it caps what {name!r} may disclose, and keeps no count of a {job.setting} job"
        elif job.privacy.unit != cap.unit:
            yield f'it lets {name!r} be used only under privacy.unit = "{cap.unit}", with an epsilon'
        elif spends and any(undeclared(job)):
            remedies = ", and ".join(undeclared(job))
            yield f"it caps what {name!r} may disclose, and exact statistics have no epsilon; {remedies}"
        elif spends and (
            epsilon + _asked(job)[0] > cap.epsilon * _SLACK or delta + _asked(job)[1] > cap.delta * _SLACK
        ):
            yield (
                f"the privacy budget of {name!r} has epsilon {max(cap.epsilon - epsilon, 0):.3g} and delta "
                f"{max(cap.delta - delta, 0):.3g} left; lower privacy.epsilon or privacy.delta"
            )


def totals(home: SiteHome, job: Job, but: str | None = None) -> list[dict]:
    """For each data set that the job reads, what all runs have spent under the job's unit."""
    book = _read(home)
    found = []
    for name in _names(home, job) if job.privacy.unit else ():
        entries = _entries(home, book, name, but)
        cap = home.rules.budget.get(name)
        epsilon, delta = _total(entries, _unit(job))
        others = sum(not _covers(one, _unit(job)) for one in entries)
        found.append(
            {"data": name, "epsilon": epsilon, "delta": delta, "cap": cap and cap.epsilon, "other_runs": others}
        )
    return found


@contextmanager
def charged(home: SiteHome, job: Job, run: str, account: Account) -> Iterator[None]:
    """Books the job's whole budget first, so that a crash leaves it booked, and in the end what was spent."""
    names = _names(home, job)

    def enter(amount: tuple[float, float], *, checked: bool) -> None:
        with run_lock(home.folder, f".{TOTALS}", _LOCK_SECONDS):
            # Another job may have taken the rest while this one waited for its approval.
            problems = list(over_caps(home, job, account.key)) if checked else []
            if problems:
                raise RefusalError(problems)
            book = _read(home)
            files = sorted(_files(home, names))
            epsilon, delta = amount
            entry = Entry(run=run, data=names, files=files, unit=_unit(job), epsilon=epsilon, delta=delta)
            book.runs[account.key] = entry
            write_text(home.folder / TOTALS, json.dumps(with_checksum(book.model_dump()), indent=1))

    enter(_asked(job), checked=True)
    try:
        yield
    finally:
        if job.privacy.epsilon is not None and job.spec.shares_model:
            enter(spent(job, account) if account.spent else (0.0, 0.0), checked=False)
