"""Runs every role of a job on this machine, and writes the run folder."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Observer
from fedweave.comm.wire import Message
from fedweave.core.ledgers import dumped, reopened_gate, traffic
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Coordinated, Start, ledgers_kept, peer
from fedweave.data.party import PartyData
from fedweave.data.paths import input_files
from fedweave.engines.local import Role
from fedweave.engines.processes import Errand
from fedweave.errors import DivergenceError, InputError, Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.job.rules import unread_keys
from fedweave.names import COORDINATOR
from fedweave.progress import Progress, quiet
from fedweave.runs import baselines
from fedweave.runs import choice as choosing
from fedweave.runs.accounts import discard_accounts, open_accounts
from fedweave.runs.check import Earlier, Examined, examine, examine_candidates
from fedweave.runs.earlier import continuing, find_models
from fedweave.runs.outputs import course, summarise, write_run
from fedweave.runs.playing import Passage, play
from fedweave.runs.resume import (
    BEGAN_AGAIN,
    Attempt,
    begun_identity,
    data_identity,
    job_as_begun,
    settings_identity,
    split_as_begun,
    why_not_resumed,
)
from fedweave.runs.returning import packed, unpacked
from fedweave.runs.tracking import Tracker, Tracking
from fedweave.runs.validated import validated
from fedweave.settings.base import Settings
from fedweave.settings.choice import Choice
from fedweave.store.account import Account
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.folder import CHECKPOINT, check_target, holds, is_unfinished, locking_out, new_folder
from fedweave.store.ownership import SNAPSHOTS, snapshots_in
from fedweave.store.predictions import copy_predictions
from fedweave.store.result import Result
from fedweave.store.snapshots import discard_snapshots
from fedweave.training.callbacks import Callbacks
from fedweave.training.device import cpu_threads

if TYPE_CHECKING:
    from torch import nn


def _roles(
    job: Settings,
    examined: Examined,
    earlier: Earlier | None,
    callbacks: Callbacks,
    accounts: Mapping[str, Account],
    attempt: Attempt,
    keep_ledgers: Errand,
) -> dict[str, Role]:
    feature = feature_of(job)
    own = earlier.own if earlier else {}
    shared = earlier.model.shared_part() if earlier else None
    roles: dict[str, Role] = {}
    for index, (name, data) in enumerate(examined.parties.items()):
        as_party = partial(feature.party, data=data)
        start = Start(own.get(name), accounts.get(name), resumption=attempt.of(str(index), keep_ledgers))
        if job.topology != "peers":
            roles[name] = partial(as_party, start=start)
            continue
        resumption = attempt.of(f"{index}-sums") if index else attempt.of("0-sums", keep_ledgers)
        copy = Start(shared, callbacks=Callbacks(quiet if index else callbacks.progress), resumption=resumption)
        roles[name] = partial(peer, as_party=as_party, as_coordinator=feature.coordinator, start=start, copy=copy)
    if job.topology != "peers":
        start = Start(shared, callbacks=callbacks, resumption=attempt.of(COORDINATOR, keep_ledgers))
        roles[COORDINATOR] = partial(feature.coordinator, start=start)
    return roles


def _federate(
    job: Settings,
    examined: Examined,
    earlier: Earlier | None,
    callbacks: Callbacks,
    observer: Observer | None,
    accounts: Mapping[str, Account],
    attempt: Attempt,
) -> tuple[RunOutcome, Coordinated]:
    checkpoint = callbacks.checkpoint
    passage = Passage(packed, partial(unpacked, feature_of(job)), Errand(checkpoint.save))
    roles = _roles(job, examined, earlier, callbacks, accounts, attempt, passage.errand)
    allowed = examined.findings.discloses
    if job.simulates_devices:  # What passes between these two roles stands for other messages: see `Feature.traffic`.
        allowed = dict.fromkeys(Kind, "")
    gates = {name: reopened_gate(name, allowed, checkpoint.ledgers.get(name)) for name in (*job.parties, COORDINATOR)}
    checkpoint.current_ledgers = partial(dumped, gates)
    began = time.perf_counter()
    if job.topology == "peers":
        checkpoint.choice = job.choice
        checkpoint.begin()
    with ledgers_kept(checkpoint) if job.topology == "peers" else nullcontext():
        trained = play(job, examined.parties.values(), roles, gates, observer, passage)
    if job.topology == "peers":
        coordinated = trained[next(iter(roles))][1]
        trained = {name: trained[name][0] for name in job.parties}
    else:
        coordinated = trained[COORDINATOR]
        trained = {name: trained[name] for name in job.parties}
    seconds = time.perf_counter() - began
    warnings = examined.findings.warnings
    curves = dict(coordinated.fit.curves)
    outcome = RunOutcome(job, examined.parties, trained, traffic(gates), warnings, {"federated": seconds}, curves)
    return outcome, coordinated


def _choose(
    job: Job, examined: Examined, progress: Progress, observer: Observer | None
) -> tuple[Examined, dict[str, Any]]:
    """Plays the choice among the job's candidates. Also returns the ledgers, with which the run goes on."""
    is_open = bool(examined.job.candidates)
    each = examine_candidates(examined, progress) if is_open else dict.fromkeys(job.candidates, examined)
    shape_of = feature_of(examined.job).shape

    def read(name: str, model: str) -> PartyData:
        return each[model].parties[name]

    roles: dict[str, Role] = {
        name: partial(choosing.party, job=job, shape=shape_of(data), read=partial(read, name))
        for name, data in examined.parties.items()
    }
    roles[COORDINATOR] = partial(choosing.coordinator, job=job, progress=progress)
    allowed = {kind for one in each.values() for kind in one.findings.discloses}
    gates = {name: Gate(name, allowed) for name in roles}
    with cpu_threads(job.training.threads):
        passage = Passage(Choice.model_dump, Choice.model_validate)
        choice = play(job, examined.parties.values(), roles, gates, observer, passage)[COORDINATOR]
    return replace(each[choice.model], job=job.picking(choice)), dumped(gates)


def _add_lesser_jobs(run: RunOutcome, examined: Examined, progress: Progress) -> None:
    for title, keys in feature_of(run.job).lesser_jobs().items():
        callbacks = Callbacks(lambda _, done, total, title=title: progress(title, done, total))  # type: ignore[misc]
        lesser, _ = _federate(run.job.changed(keys), examined, None, callbacks, None, {}, Attempt())
        scores = lesser.scores["federated"]
        run.trained = {
            name: replace(one, fit=replace(one.fit, variants={**one.fit.variants, title: scores[name]}))
            for name, one in run.trained.items()
        }


def _both(first: Observer | None, second: Observer | None) -> Observer | None:
    if first is None or second is None:
        return second if first is None else first  # An observer may be an empty list, and so false.

    def observe(receiver: str, sender: str, message: Message) -> None:
        first(receiver, sender, message)
        second(receiver, sender, message)

    return observe


def _identity(examined: Examined, earlier: Earlier | None) -> dict[str, Any]:
    identity = settings_identity(examined.job, earlier.model if earlier else None)
    for data in examined.parties.values():
        identity |= data_identity(data)
    return identity


def _stored_state(
    job: Job, out: Path | None, identity: dict[str, Any], *, resume: bool
) -> tuple[Checkpoint, dict[str, Account]]:
    """A job that cannot resume stores neither a checkpoint nor accounts."""
    if out is None or why_not_resumed(job):
        return Checkpoint(), {}
    checkpoint = Checkpoint(out / CHECKPOINT, identity)
    if resume and (out / CHECKPOINT).exists():
        checkpoint.restore()
    return checkpoint, open_accounts(job, out, identity, resume=resume)


def _new_attempt(out: Path | None, checkpoint: Checkpoint) -> Attempt:
    attempt = Attempt(out / SNAPSHOTS if out and checkpoint.path else None, checkpoint.begun)
    if out and not attempt.resumed and snapshots_in(out / SNAPSHOTS):
        (out / CHECKPOINT).unlink(missing_ok=True)  # That of the run to which the snapshots belong.
        discard_snapshots(out / SNAPSHOTS)
    return attempt


def _refuse_unfinished(job: Job, out: Path, identity: dict[str, Any], *, audit: bool) -> None:
    """Advises --resume only where that would be accepted."""
    reason = why_not_resumed(job) or ("--audit needs a run from its first round" if audit else None)
    try:
        _stored_state(job, out, identity, resume=True)
    except InputError as error:
        reason = reason or error.problems[0].removeprefix("--resume: ").rpartition("; ")[0]
    if reason:
        raise InputError(f"{out}: holds an unfinished run, and {reason}; add --overwrite, or choose another --out")
    raise InputError(f"{out}: holds an unfinished run; add --resume to go on with it, or --overwrite to replace it")


@contextmanager
def _given_up_on_failure(out: Path | None, checkpoint: Checkpoint, *, resume: bool) -> Iterator[None]:
    """Removes the state of a run that could only fail in the same way again, or whose model cannot resume."""
    stores = checkpoint.path is not None
    try:
        yield
    except (DivergenceError, InputError):
        if not resume:
            checkpoint.give_up()
        raise
    except KeyboardInterrupt as stop:
        if checkpoint.begun and checkpoint.path and checkpoint.path.exists():
            stop.add_note(f"{out} holds the checkpoint, from which --resume goes on")
        raise
    finally:
        if out and stores and checkpoint.path is None:
            discard_accounts(out)
            discard_snapshots(out / SNAPSHOTS)


def _check_options(
    out: Path | None, job: Job, inputs: list[Path], *, overwrite: bool, resume: bool, audit: bool
) -> None:
    if audit and resume:
        raise InputError(
            "--audit needs a run's messages from its first round, and --resume has lost those; leave one out"
        )
    if audit:
        from fedweave.audit.runner import own_attacks

        own_attacks(job)
    reason = why_not_resumed(job)
    if resume and reason:
        raise InputError(f"--resume: {reason}; start the run afresh")
    if out is None:
        if resume:
            raise InputError("resume needs the run folder, as out")
        return
    if resume and (out / CHECKPOINT).is_file():
        Checkpoint(out / CHECKPOINT).load()  # Damage is named before any data is read.
    if resume and not is_unfinished(out) and holds(out, "result.json"):
        raise InputError(f"--resume: the run in {out} has finished; to train it further, use --from with a new --out")
    check_target(out, overwrite=overwrite or is_unfinished(out), inputs=inputs)


@locking_out
def run(
    job: JobSource,
    out: str | os.PathLike[str] | None = None,
    *,
    compare: bool = False,
    audit: bool = False,
    excel: bool = False,
    validate: bool = False,
    model: Callable[[int, int], "nn.Module"] | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    start_from: str | os.PathLike[str] | None = None,
    progress: Progress = quiet,
    warn: Callable[[str], None] | None = None,
    observer: Observer | None = None,
    trackers: Sequence[Tracker] = (),
) -> Result:
    """Train one model among the job's parties, with the real cryptography, on this machine.

    Args:
        job: the path of a job file, a `Job`, or a dict of its keys.
        out: the run folder to write. Without it only the figures are returned.
        compare: also train each party alone, and on the pooled data.
        audit: record what each role receives, attack it as that role, and keep the recordings in `out`.
        excel: also write each `predictions.csv` as a workbook, for people.
        validate: also measure the final scores on the validation rows, as `details["validation_metric"]`.
        model: builds the network from `(in_channels, out_channels)`, in place of `model.name`.
        overrides: values by dotted key, such as `{"training.rounds": 50}`.
        overwrite: replace an earlier run at `out`. Files there that fedweave did not write are kept.
        resume: go on from the checkpoint that a stopped run left in `out`.
        start_from: a finished run whose model is trained further, and compared with the new one.
        progress: called with what is being done, the steps done, and the most there can be.
        warn: called with each warning before the job's model is trained. The result lists them too.
        observer: called with the receiver, the sender and each opened message of the federated run.
            It sees what every role sees, so treat what it keeps as private.
        trackers: get each round's figures and the test figures, as `TensorBoard` and `MLflow` do.

    Raises:
        InputError: before any training, listing every problem with the job and its data, or if `out` is in use.
        FedweaveError: if training diverges or the folder cannot be written.
    """
    loaded = load_job(job, {**(overrides or {}), **({"model.name": model} if model else {})})
    earlier = None
    folder = None if out is None else Path(out)
    inputs = list(input_files(job, loaded))
    problems = Problems()
    if start_from is not None:
        earlier = Earlier(Path(start_from), *find_models(Path(start_from), list(loaded.parties)))
        loaded = continuing(loaded, earlier.model)
        inputs.append(earlier.run)
    elif not resume:
        problems.errors += unread_keys(loaded)
    with problems.gathering():
        _check_options(folder, loaded, inputs, overwrite=overwrite, resume=resume, audit=audit)
    goes_on = folder is not None and (resume or not overwrite) and (folder / CHECKPOINT).exists()
    begun = {}
    if folder and goes_on:
        begun = begun_identity(folder / CHECKPOINT)
        loaded = choosing.as_begun(job_as_begun(loaded, begun), folder / CHECKPOINT)
    examined = examine(loaded, problems, progress, earlier)
    if begun:
        as_begun = {name: split_as_begun(one, begun) for name, one in examined.parties.items()}
        examined = replace(examined, parties=as_begun)
    if folder and is_unfinished(folder) and not (overwrite or resume):
        _refuse_unfinished(examined.job, folder, _identity(examined, earlier), audit=audit)
    ledgers: dict[str, Any] = {}
    if loaded.candidates and not goes_on:
        examined, ledgers = _choose(loaded, examined, progress, observer)
    loaded = examined.job
    checkpoint, accounts = _stored_state(loaded, folder, _identity(examined, earlier) if folder else {}, resume=resume)
    checkpoint.ledgers |= ledgers
    attempt = _new_attempt(folder, checkpoint)
    if resume and not attempt.resumed:
        examined.findings.warnings.append(f"{out}: no checkpoint to resume from, so the run starts at its first round")
    for warning in examined.findings.warnings:
        if warn:
            warn(warning)

    recording = None
    if audit:
        from fedweave.runs import audit as auditing  # The attacks bring torch, whatever the model.

        recording = auditing.new_recording(loaded)
    tracking = Tracking(trackers, folder, progress, warn)
    callbacks = Callbacks(tracking, checkpoint)
    callbacks = replace(callbacks, on_update=recording.on_update) if recording else callbacks
    with cpu_threads(loaded.training.threads), tracking.closed_on_failure():
        with _given_up_on_failure(folder, checkpoint, resume=resume):
            finished, coordinated = _federate(
                loaded, examined, earlier, callbacks, _both(observer, recording), accounts, attempt
            )
        if coordinated.began_again:
            finished.warnings.append(BEGAN_AGAIN)
            if warn:
                warn(BEGAN_AGAIN)
        finished.traffic = feature_of(loaded).traffic(finished)
        if compare:
            baselines.add_alone(finished, progress)
            baselines.add_pooled(finished, examined.matches, progress)
            _add_lesser_jobs(finished, examined, progress)
        fields = course(coordinated)
        if validate:
            fields["details"] = fields["details"] | validated(finished)
        if recording:
            found = auditing.audit(finished, examined.matches, recording, progress)
            fields["details"] = fields["details"] | {"audit": found.model_dump()}
    progress("measuring", 0, 1)
    result = summarise(finished, coordinator=finished.traffic[COORDINATOR], **fields)
    if folder:
        with new_folder(folder, overwrite=overwrite or resume) as written:
            write_run(finished, result, written)
            if recording:
                auditing.write_recordings(recording, written)
            if excel:
                copy_predictions(written, numeric_predictions=loaded.is_regression)
    tracking.finish(result)
    return result
