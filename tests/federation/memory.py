"""A federation without FLARE: the real roles, site files and mailboxes, as threads over an in-memory carrier."""

import copy
import json
import shutil
import sys
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import torch

from fedweave.comm import wire
from fedweave.engines.flare.session import ServerUnreachableError
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import ProtocolError
from fedweave.job.tables import Party
from fedweave.names import COORDINATOR
from fedweave.runs.federation import coordinator, playing, submit
from fedweave.runs.federation.recording import recorder
from fedweave.runs.federation.services import Serving
from fedweave.runs.federation.site import SiteHome


def eventually(condition, seconds=120):
    """Waits in growing steps, so that a long wait leaves the cores to the roles."""
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "the condition never came true"
        time.sleep(min(0.01 + waited / 10, 0.4))
    return result


def deploy(federation, keys, prefix=""):
    """Put a job's data frames at their sites, and return the job with data names in their place."""
    parties = {}
    for name, party in keys["parties"].items():
        tables = {key: table for key, table in party.items() if isinstance(table, pd.DataFrame)}
        for key, table in tables.items():
            table.to_parquet(federation.sites[name] / f"{prefix}{key}.parquet")
        known = SiteHome(federation.sites[name]).rules.data
        files = {key: path for key, path in party.items() if key in Party.file_keys() and isinstance(path, str)}
        files |= {key: f"{prefix}{key}.parquet" for key in tables}
        federation.allow(name, data=known | {prefix + key: path for key, path in files.items()})
        parties[name] = party | {key: prefix + key for key in files}
    return keys | {"parties": parties}


def predictions(federation, folder, parties="abc"):
    """The sites' predictions from a folder such as "runs/NAME", by id."""
    paths = (federation.sites[party] / folder / "parties" / party / "predictions.csv" for party in parties)
    text = dict.fromkeys(["id", "split", "prediction"], str)
    return (
        pd.concat(pd.read_csv(path, dtype=text, keep_default_na=False) for path in paths).set_index("id").sort_index()
    )


def stored(federation, party, path):
    return json.loads((federation.sites[party] / path).read_bytes())


def tag_of(frame):
    """None for a frame that is encrypted."""
    try:
        return wire.decode(frame).tag
    except ProtocolError:
        return None


class Killed(BaseException):
    pass


class _TurnTaking(Mailbox):
    """Roles compute one at a time, each with its own random state, as they would in processes of their own."""

    def __init__(self, job, name, **options):
        super().__init__(name, job.parties, _Wire(job, name), job.settings, **options)
        self.job = job

    @contextmanager
    def waiting(self):
        state = torch.get_rng_state()
        self.job.federation.turn.release()
        try:
            yield
        finally:
            self.job.federation.turn.acquire()
            torch.set_rng_state(state)

    def send(self, to, frame):
        self.job.federation.before_sending(self, to, frame)
        super().send(to, frame)

    def receive(self, senders, deadline):
        with self.waiting():
            return super().receive(senders, deadline)

    def die(self):
        """Fall silent, once what was sent before has arrived."""
        with self.waiting():
            eventually(lambda: not any(line.queue or line.in_flight for line in self._lines.values()))
        self.job.cut.add(self.name)
        self.abort()
        raise Killed


class _Wire:
    def __init__(self, job, sender):
        self.job, self.sender = job, sender

    def send(self, to, packet, patience):
        self.job.federation.largest_packet = max(self.job.federation.largest_packet, len(packet))
        return None if {self.sender, to} & self.job.cut else self.job.mailboxes[to].deliver(self.sender, packet)


class _Job:
    def __init__(self, federation, number, request, parties, settings):
        self.federation, self.request, self.parties, self.settings = federation, request, parties, settings
        self.cut, self.progress, self.aborted, self.began = set(), None, False, time.monotonic()
        self.submitted = time.time() - federation.queued
        self.results = federation.home / "results" / number
        self.results.mkdir(parents=True)
        self.recording = federation.home / "recordings" / f"{number}.frames"
        absent = federation.offline & set(parties)
        self.mailboxes = {party: _TurnTaking(self, party) for party in parties if party not in absent}
        self.mailboxes[COORDINATOR] = _TurnTaking(self, COORDINATOR, absent=absent, tap=recorder(self.recording))
        self._before = [thread for job in federation.started for thread in job.threads]
        self.threads = [threading.Thread(target=self._play, args=[role], daemon=True) for role in self.mailboxes]
        for thread in self.threads:
            thread.start()

    def _play(self, role):
        federation = self.federation
        for thread in self._before:  # A role that waited for a run's lock would keep its turn meanwhile.
            thread.join()
        try:
            with self.mailboxes[role] as mailbox, federation.turn:
                if role == COORDINATOR:
                    playing.play_coordinator(
                        self.request, mailbox, federation.home, self.results, self._publish, self.submitted
                    )
                else:
                    playing.play_party(mailbox, federation.sites[role] / "site.toml")
        except Killed:
            pass

    def _publish(self, progress):
        self.progress = progress


class Memory:
    """Stands in for the server, the sessions and the lookout. `offline` names the sites that are not connected."""

    def __init__(self, template, folder, monkeypatch):
        shutil.copytree(template.home.parent, folder)
        self._loopback = copy.copy(template)
        self.sites = self._loopback.sites = {party: folder / party for party in template.sites}
        self.allow, self.home, self.kit = self._loopback.allow, folder / COORDINATOR, template.submitter
        self.turn, self.offline, self.started, self.largest_packet = threading.Lock(), set(), [], 0
        self.returning = set()
        """The parties that the lookout finds again."""
        self.unanswered = 0
        """How many of the submitter's next questions get lost."""
        self.queued = 0
        """The seconds for which each job is taken to have waited for its start."""
        self._hooks = []
        self.home.mkdir()
        self.serve()
        monkeypatch.setattr(submit, "open_session", lambda kit, **options: nullcontext(_Session(self)))
        monkeypatch.setattr(coordinator, "Lookout", lambda kit, request, mailbox: _Lookout(self, request, mailbox))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(playing, "GRACE_SECONDS", 0)

    def serve(self, at=None, models=()):
        serving = Serving(kit=str(self.kit), at=at, models=list(models), record=True)
        (self.home / "serving.json").write_text(serving.model_dump_json())

    def when(self, role, tag, action, *, after=0):
        """Once, call `action(mailbox)` as a role is about to send this tag, having sent it `after` times."""
        self._hooks.append(SimpleNamespace(role=role, tag=tag, action=action, left=after))

    def kill(self, role, tag, *, after=0):
        self.when(role, tag, lambda mailbox: mailbox.die(), after=after)

    def before_sending(self, mailbox, to, frame):
        for hook in self._hooks:
            if hook.role == mailbox.name and hook.tag == tag_of(frame):
                hook.left -= 1
                if hook.left == -1:
                    hook.action(mailbox)

    def train(self, job, name="run", **options):
        return submit.submit(job, self.kit, name, **{"compare": False} | options)

    def predict(self, job, run="run", name="scores", **options):
        return submit.predict(run, job, self.kit, name, **options)

    def log(self, party):
        return (self.sites[party] / "log.txt").read_text()

    def close(self):
        for job in self.started:
            for mailbox in job.mailboxes.values():
                mailbox.abort()
            for thread in job.threads:
                thread.join(60)


class _Session:
    def __init__(self, federation):
        self.federation, self.started = federation, federation.started

    def submit(self, request, parties, settings, **classes):
        number = str(len(self.started))
        self.started.append(_Job(self.federation, number, json.loads(json.dumps(request)), parties, settings))
        return number

    def wait(self, number, seconds):
        """A job has finished only once every role has, so a role that hangs fails its test."""
        if self.federation.unanswered:
            self.federation.unanswered -= 1
            raise ServerUnreachableError("no answer")
        job, deadline = self.started[int(number)], time.monotonic() + seconds
        for thread in job.threads:
            thread.join(max(deadline - time.monotonic(), 0))
        finished = not any(thread.is_alive() for thread in job.threads)
        assert finished or time.monotonic() - job.began < 120, "a role hangs"
        return SimpleNamespace(id=number, finished=finished, phase="aborted" if job.aborted else "", detail="ended")

    def jobs(self):
        return [self.wait(str(number), 0) for number in range(len(self.started))]

    def progress(self, number):
        return self.started[int(number)].progress

    def abort(self, number):
        job = self.started[int(number)]
        job.aborted = True
        for mailbox in job.mailboxes.values():
            mailbox.abort()

    def download(self, number, folder: Path):
        shutil.copytree(self.started[int(number)].results, folder, dirs_exist_ok=True)


class _Lookout:
    def __init__(self, federation, request, mailbox):
        self.federation, self.request, self.mailbox = federation, request, mailbox

    def has_returned(self, absent):
        return bool(self.federation.returning & set(absent))

    def hand_over(self):
        request = self.request.model_copy(update={"resume": True, "regroupings": self.request.regroupings + 1})
        self.federation.returning = set()
        return _Session(self.federation).submit(request.model_dump(), self.mailbox.parties, self.mailbox.settings)

    def close(self):
        pass
