"""Kills one role of a tiny job at a random moment, and resumes the run if it has not ended. Over all settings.

    python benchmarks/kills.py [--kills 100] [--only TEXT] [--seed 0]

It needs Linux and the development install. The victim is the process of a local run, or the coordinator or a site of a
federation. There each role is a process with its own folder, and Unix sockets carry the packets in FLARE's place;
`federation_faults.py` kills roles on FLARE. The kernel ends the victim without warning, after a CPU time that is drawn
evenly from what it needs for the whole run.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

import pytest

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import FedweaveError
from fedweave.names import COORDINATOR
from fedweave.runs.federation import playing
from fedweave.runs.federation.loopback import Loopback
from fedweave.runs.resume import BEGAN_AGAIN

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import resume_kit
from federation import memory

LOCAL = "the local run"
SILENCE = {"federation": {"timeout": 5}}
ENDED, WENT_ON, BEGAN, FAILED = "Ended", "Went on from a checkpoint", "Began again", "Failed"
JOBS = resume_kit.LED_BY_THE_COORDINATOR | resume_kit.JOBS | resume_kit.SOLVED_AT_ONCE | resume_kit.WITH_FRESH_DRAWS
Process = multiprocessing.get_context("fork").Process


def timed(work, lifetime, spent):
    """In a child. Nothing handles SIGPROF, so it ends the process as SIGKILL would."""
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, lifetime)
    work()
    signal.setitimer(signal.ITIMER_PROF, 0)
    spent.write_text(json.dumps(time.process_time() - start))


class Sockets:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name

    def send(self, to, packet, patience):
        with suppress(OSError, EOFError), Client(str(self.folder / to)) as connection:
            connection.send_bytes(self.name.encode())
            connection.send_bytes(packet)
            return connection.recv_bytes()
        return None

    def listen(self, mailbox):
        with Listener(str(self.folder / self.name), backlog=64) as listener:
            while True:
                with suppress(OSError, EOFError), listener.accept() as connection:
                    answer = mailbox.deliver(connection.recv_bytes().decode(), connection.recv_bytes())
                    if answer is not None:
                        connection.send_bytes(answer)


class RolesInProcesses:
    """Stands in for a job of the tests' federation, whose roles are threads."""

    progress, aborted, mailboxes = None, False, {}

    def __init__(self, federation, number, request, parties, settings):
        self.federation, self.request, self.parties, self.settings = federation, request, parties, settings
        self.results = federation.home / "results" / number
        self.results.mkdir(parents=True)
        self.sockets = Path(tempfile.mkdtemp(dir=federation.home.parent.parent))
        self.began = time.monotonic()
        self.processes = {role: Process(target=self._start, args=[role]) for role in (COORDINATOR, *parties)}
        self.threads = list(self.processes.values())
        for process in self.threads:
            process.start()

    def _play(self, mailbox):
        federation = self.federation
        if mailbox.name == COORDINATOR:
            playing.play_coordinator(self.request, mailbox, federation.home, self.results, lambda progress: None)
        else:
            playing.play_party(mailbox, federation.sites[mailbox.name] / "site.toml")

    def _start(self, role):
        carrier = Sockets(self.sockets, role)
        mailbox = Mailbox(role, self.parties, carrier, self.settings)
        threading.Thread(target=carrier.listen, args=[mailbox], daemon=True).start()
        with mailbox:
            timed(lambda: self._play(mailbox), self.federation.lifetimes.get(role, 0), self.sockets / f"{role}.json")


class Locally:
    def __init__(self, keys, folder):
        self.keys, self.folder = keys, folder
        fedweave.run(keys, folder / "unbroken")  # It also loads the modules, which the children inherit.
        self.run("timed", {})
        self.seconds = {LOCAL: json.loads((folder / "seconds").read_text())}

    def run(self, name, lifetimes):
        """Returns whether a role was killed, and whether the run ended."""

        def work():
            fedweave.run(self.keys, self.folder / name)

        process = Process(target=timed, args=[work, lifetimes.get(LOCAL, 0), self.folder / "seconds"])
        process.start()
        process.join()
        return process.exitcode == -signal.SIGPROF, (self.folder / name / "result.json").exists()

    def resume(self, name):
        return fedweave.run(self.keys, self.folder / name, resume=True).warnings

    def contents(self, name):
        return resume_kit.contents(self.folder / name)


class AcrossSites:
    def __init__(self, keys, federation):
        self.federation = federation
        for party in keys["parties"]:
            federation.allow(party, disclose=[kind.value for kind in Kind])
        self.job = memory.deploy(federation, keys | SILENCE)
        if not self.run("unbroken", {})[1]:
            sys.exit("the unbroken run has failed")
        self.seconds = {one.stem: json.loads(one.read_text()) for one in federation.started[-1].sockets.glob("*.json")}

    def run(self, name, lifetimes):
        self.federation.lifetimes = lifetimes
        ended = False
        with suppress(FedweaveError):
            ended = bool(self.federation.train(self.job, name))
        return any(one.exitcode == -signal.SIGPROF for one in self.federation.started[-1].threads), ended

    def resume(self, name):
        self.federation.lifetimes = {}
        done = self.federation.train(self.job, name, resume=True)
        return [*done.notes, *(done.result.warnings if done.result else ())]

    def contents(self, name):
        return {party: resume_kit.contents(site / "runs" / name) for party, site in self.federation.sites.items()}


def kill_and_resume(place, victim, name, rng):
    """Returns the share of the victim's CPU time at which it was killed, the run's name, and the outcome."""
    for tries in range(100):
        share = rng.random()
        killed, ended = place.run(f"{name}-{tries}", {victim: share * place.seconds[victim]})
        if killed:
            break
    name = f"{name}-{tries}"
    if ended:
        return share, name, ENDED
    try:
        notes = place.resume(name)
    except FedweaveError as error:
        print(error, file=sys.stderr)
        return share, name, FAILED
    return share, name, BEGAN if any(note == BEGAN_AGAIN or "no checkpoint" in note for note in notes) else WENT_ON


def can_be_sent(keys):
    job = fedweave.load_job(keys)
    return not (callable(job.model.name) or list(job.spec.unsendable()))


def trials(title, count, founded, folder, rng):
    """Yields the outcome of each kill, and whether the run then equals the unbroken one. Half are local."""
    keys = JOBS[title].keys()
    places = {}
    with pytest.MonkeyPatch.context() as patch:
        resume_kit.shorten_keys(keys, patch)
        patch.setattr(memory, "_Job", RolesInProcesses)
        places[True] = Locally(keys, folder)
        for number in range(count):
            is_local = not can_be_sent(keys) or rng.random() < 1 / 2
            if is_local not in places:
                places[False] = AcrossSites(keys, memory.Memory(founded, folder / "federation", patch))
            place = places[is_local]
            victim = rng.choice(sorted(place.seconds))
            share, name, outcome = kill_and_resume(place, victim, f"run-{number}", rng)
            is_same = None
            if outcome != FAILED and title not in resume_kit.WITH_FRESH_DRAWS:
                is_same = place.contents(name) == place.contents("unbroken")
            print(f"{title}: {victim} at {share:.0%}: {outcome}, same: {is_same}", file=sys.stderr, flush=True)
            yield outcome, is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--only", default="", help="the jobs whose title holds this text")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    titles = [title for title in JOBS if options.only in title]
    rng.shuffle(titles)
    counts = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as root:
        os.environ["FEDWEAVE_SECRET_FILE"] = str(Path(root, "secret.json"))
        founded = Loopback(Path(root, "founded"), list("abc"))
        for title, count in Counter(titles[number % len(titles)] for number in range(options.kills)).items():
            folder = Path(tempfile.mkdtemp(dir=root))
            setting = fedweave.load_job(JOBS[title].keys()).setting
            for outcome, is_same in trials(title, count, founded, folder, rng):
                counts[setting].update(["Kills", outcome, is_same])
            shutil.rmtree(folder)
    columns = ["Kills", ENDED, WENT_ON, BEGAN, FAILED]
    print("| Setting |", " | ".join(columns), "| The same weights and predictions |\n" + "|---" * 7 + "|")
    for setting, one in sorted(counts.items()):
        print(
            f"| {setting} |",
            " | ".join(str(one[name]) for name in columns),
            f"| {one[True]} of {one[True] + one[False]} |",
        )
    sys.exit(any(one[FAILED] or one[False] for one in counts.values()))


if __name__ == "__main__":
    main()
