"""The rules that span a job's tables. Each refuses a setting whose promise could not be kept."""

import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedweave.names import COORDINATOR
from fedweave.settings.devices import mismatched
from fedweave.settings.topics import gathered
from fedweave.settings.vertical import misplaced

if TYPE_CHECKING:
    from fedweave.job.job import Job


def name_problem(name: str) -> str | None:
    """Why this text cannot name a party, if so. A party's name is also that of its folder."""
    if name.casefold() == COORDINATOR:
        return "is the name of the role that sums the updates"
    if not 0 < len(name.encode(errors="replace")) <= 200 or name != name.strip() or name.startswith("."):
        return "must be 1 to 200 bytes long, and neither start with a dot nor start or end with a space"
    if any(character in "/\\" or not character.isprintable() for character in name):
        return "must hold no slash and no control character, since it also names a folder"
    if sys.platform == "win32" and re.search(r'(?i)[<>:"|?*]|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', name):
        return "cannot name a folder on Windows"
    return None


def _parties(job: "Job") -> Iterator[str]:
    folded: dict[str, str] = {}
    parties = {name: job.party(name) for name in job.parties}
    for name, party in parties.items():
        problem = name_problem(name)
        if problem:
            yield f"parties: the name {name!r} {problem}; rename the party"
        twin = folded.setdefault(name.casefold(), name)
        if twin != name:
            yield f"parties: {twin!r} and {name!r} differ only in case and could share a folder; rename one"
        if party.edges is not None and not len(party.id) == len(party.source) == len(party.target):
            yield f"parties.{name}: id, source and target must each name the same number of columns"
        if len(set(party.label)) < len(party.label) or set(party.label) & set(party.id):
            yield f"parties.{name}: label must name each column once, and no id column"
    if job.setting != "horizontal":
        return
    shared = job.privacy.labels != "own"
    if shared and len({len(party.label) for party in parties.values()}) > 1:
        yield "label: every party must name the same number of label columns, in the same order"
    places = {(name, place) for party in parties.values() for place, name in enumerate(party.label)}
    if shared and len(places) > len({name for name, _ in places}):
        yield "label: the parties' label columns are matched by position, so list them in the same order"
    if len({party.directed for party in parties.values()}) > 1:
        yield "directed: an edge between two parties has a direction for both or for neither; set it once, under [data]"
    if len({party.positive for party in parties.values()}) > 1:
        yield "positive: every party must name the same class; set it once, under [data]"


def _training(job: "Job") -> Iterator[str]:
    training = job.training
    model = job.model
    if training.validation + training.test >= 1:
        yield "training.validation and training.test leave no rows to train on; make their sum less than 1"
    if training.metric and (
        (training.metric in ("rmse", "mae")) != job.is_regression
        or (training.metric == "map50" and job.task != "detection")
    ):
        yield f"training.metric: {training.metric} does not measure {job.task}; remove the key"
    if model.name == "gat" and model.heads and model.hidden % model.heads:
        yield f"model.heads: {model.heads} must divide model.hidden, which is {model.hidden}"


def _dropouts(job: "Job") -> Iterator[str]:
    fewest = job.privacy.min_parties
    count = len(job.parties)
    if fewest is None or fewest == count:
        return
    if not count / 2 < fewest < count:
        yield (
            f"privacy.min_parties: must be over half of the {count} parties and at most all, "
            "or the coordinator could gather enough shares to unmask one"
        )
    elif job.needs_everyone:
        yield f"privacy.min_parties: {job.needs_everyone} needs every party in every round; remove the key"


def conflicts_in(job: "Job") -> Iterator[str]:
    problems = list(mismatched(job))
    if problems:
        yield from problems
        return
    for rule in (_parties, _training, misplaced, *gathered("conflicts", job.setting), _dropouts):
        yield from rule(job)
