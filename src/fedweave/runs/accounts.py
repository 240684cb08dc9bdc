"""The parties' accounts of their privacy, in the folder of a local run."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.store.account import Account
from fedweave.store.folder import is_unfinished
from fedweave.store.ownership import ACCOUNTS, CHECKPOINT, accounts_in


def open_accounts(
    job: Job, out: str | os.PathLike[str] | None, identity: dict[str, Any], *, resume: bool
) -> dict[str, Account]:
    """By party. A resumed run goes on with what the stopped one had spent.

    A feature that shares no model has keys of its own for noise, so its jobs always get accounts.
    """
    if out is None or (job.privacy.epsilon is None and job.spec.shares_model):
        return {}
    out = Path(out)
    accounts = {name: Account(out / ACCOUNTS / f"{index}.json", identity) for index, name in enumerate(job.parties)}
    if resume and is_unfinished(out):
        for account in accounts.values():
            account.restore()
        return accounts
    (out / CHECKPOINT).unlink(missing_ok=True)  # An older run's rounds must never meet these empty accounts.
    discard_accounts(out)
    for path in (account.path for account in accounts.values() if account.path and account.path.exists()):
        raise InputError(f"{path}: is not as fedweave wrote it, and will not be replaced; move it away")
    for account in reversed(accounts.values()):  # The first, which marks the run as begun, comes last.
        account.save()
    return accounts


def discard_accounts(out: Path) -> None:
    for path in list(accounts_in(out)):
        path.unlink()
    with suppress(OSError):
        (out / ACCOUNTS).rmdir()
