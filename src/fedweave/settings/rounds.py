"""The rounds of training: strategies, who takes part, and what is sent."""

from collections.abc import Iterator
from typing import Any

from fedweave.settings.base import Settings
from fedweave.settings.messages import apart, suggestion
from fedweave.settings.round_keys import RoundKeys, Simulation
from fedweave.settings.section import Effect

_MASKS_OFF = "privacy.secure_aggregation = false"
_PEERS = 'topology = "peers"'
_CONTRIBUTIONS = "report.contributions = true"
_PLAIN = ("local_steps", "peer_graph", "learning_rate", "decay")


def _written(path: str, value: Any) -> str:
    return path if isinstance(value, dict) else f'{path} = "{value}"' if isinstance(value, str) else f"{path} = {value}"


def among_peers(job: Settings) -> str | None:
    return _PEERS if job.topology == "peers" else None


def in_use(job: Settings) -> dict[str, str]:
    """By dotted key, as a user writes it, each setting beyond plain rounds of `gradient`, `fedavg` or `gossip`."""
    keys = {key: getattr(job.training, key) for key in RoundKeys.model_fields if key not in _PLAIN}
    plain = {key: [RoundKeys.model_fields[key].default] for key in keys} | {
        "strategy": [None, "gradient", "fedavg", "gossip"]
    }
    used = {f"training.{key}": value for key, value in keys.items() if value not in plain[key]}
    used |= {f"simulation.{key}": value for key, value in job.simulation if value is not None}
    return {path: _written(path, value) for path, value in used.items()}


def single_updates(job: Settings) -> str | None:
    """The setting under which the coordinator has to see each party's own update, if there is one."""
    training = job.training
    used = in_use(job)
    needs = {
        "training.aggregation": training.aggregation != "mean",
        "training.strategy": training.strategy in ("fedbuff", "sfl"),
        "training.compression": training.compression == "top-k",
        "training.parties_per_round": training.parties_per_round == 1 < len(job.parties),
    }
    own = next((used[path] for path, holds in needs.items() if holds), None)
    return own or (_CONTRIBUTIONS if job.report.contributions else None)


def goes_on_without(job: Settings) -> list[str]:
    """The settings under which a round may end without a party that was asked."""
    used = in_use(job)
    paths = ["training.deadline", "simulation.dropout"]
    if job.training.strategy == "fedbuff":
        paths.append("training.strategy")
    return [used[path] for path in paths if path in used]


def foreign_effects(job: Settings) -> list[Effect]:
    own = list(effects(job))
    return [effect for effect in job.effects if effect not in own]


def defaults(job: Settings) -> dict[str, Any]:
    return {"training.optimizer": "sgd"} if job.training.strategy == "scaffold" else {}


def _peers(job: Settings) -> Iterator[str]:
    pairs = job.training.peer_graph
    gossips = job.training.strategy_name == "gossip"
    odd = [pair for pair in pairs if len(set(pair) & job.parties.keys()) < 2]
    if (gossips != bool(pairs) and job.training.strategy != "sfl") or (gossips and job.topology != "peers"):
        yield 'gossip needs topology = "peers", no other strategy, and training.peer_graph, as in [["a", "b"]]'
    elif odd:
        yield f"training.peer_graph: {odd[0]} must name two different parties of the job"
    elif gossips:
        reached = set(pairs[0])
        while more := {name for pair in pairs if reached & set(pair) for name in pair} - reached:
            reached |= more
        cut_off = [name for name in job.parties if name not in reached]
        if cut_off:
            yield f"training.peer_graph: no path leads from {pairs[0][0]} to {', '.join(cut_off)}; add a pair"


def _unread_keys(job: Settings) -> Iterator[str]:
    training = job.training
    name = job.training.strategy_name
    used = in_use(job)
    readers = {
        "proximal": (name in ("fedprox", "sfl") or ":" in name, 'strategy = "fedprox" or "sfl"'),
        "server_learning_rate": (name not in ("gradient", "gossip"), "a strategy with local steps and a coordinator"),
        "buffer_size": (name == "fedbuff", 'strategy = "fedbuff"'),
        "max_staleness": (name == "fedbuff", 'strategy = "fedbuff"'),
        "strategy_options": (":" in name, "a user's own strategy"),
        "selection": (training.parties_per_round is not None, "a job that sets training.parties_per_round"),
        "bits": (training.compression == "quantise", 'compression = "quantise"'),
        "upload_share": (training.compression in ("top-k", "layers"), 'compression = "top-k" or "layers"'),
        "trim": (training.aggregation == "trimmed-mean", 'aggregation = "trimmed-mean"'),
    }
    for key, (applies, reader) in readers.items():
        if f"training.{key}" in used and not applies:
            yield f"training.{key}: only {reader} reads this key; remove it"
    for key, value in job.simulation:
        for party in (party for party in (value if isinstance(value, dict) else ()) if party not in job.parties):
            yield f"simulation.{key}: the job has no party {party!r}{suggestion(party, job.parties)}"


def _counts(job: Settings) -> Iterator[str]:
    training = job.training
    everyone = len(job.parties)
    for key in ("parties_per_round", "buffer_size"):
        if (getattr(training, key) or 0) > everyone:
            yield f"training.{key}: the job has only {everyone} parties; lower it"
    count = training.parties_per_round or everyone
    if training.aggregation != "mean" and count < 3:
        yield f"training.aggregation: among {count} updates none can be outvoted; it takes three parties a round"
    elif training.aggregation == "trimmed-mean" and not training.trimmed(count):
        yield f'training.trim: this share of {count} updates is less than one; raise it, or use "median"'
    if training.aggregation != "mean" and job.threshold == 2:
        yield "training.aggregation: a round of two updates can outvote neither; raise privacy.min_parties to 3"
    for setting in (one for one in goes_on_without(job) if not one.startswith("training.strategy")):
        if not job.needs_everyone and job.threshold is None:
            yield (
                f"{setting}: a round needs all {everyone} parties to hide each other, so none can be left out; "
                "lower privacy.min_parties, or remove the key"
            )
        elif setting.startswith("training.deadline") and count < everyone and cohort_threshold(job, count) == count:
            yield f"{setting}: all {count} parties of a round are needed; raise training.parties_per_round"


def cohort_threshold(job: Settings, count: int) -> int | None:
    """As `Settings.threshold`, for a sum among `count` selected parties: in the same proportion, and over half."""
    fewest = job.threshold
    if fewest is None:
        return None
    return min(count, max(min(3, fewest), count // 2 + 1, fewest * count // len(job.parties)))


def _pairs(job: Settings) -> Iterator[tuple[str | None, str | None, str]]:
    """Two settings, each None if it is not in use, and why they cannot go together."""
    training = job.training
    used = in_use(job)
    name = job.training.strategy_name
    strategy = _written("training.strategy", name)
    fedbuff, scaffold, gossip = (strategy if name == one else None for one in ("fedbuff", "scaffold", "gossip"))
    cohort, robust, compression = (
        used.get(f"training.{key}") for key in ("parties_per_round", "aggregation", "compression")
    )
    agreed = compression if training.compression in ("quantise", "layers") else None
    masks = "secure_aggregation" in job.privacy.model_fields_set and job.privacy.secure_aggregation
    insists = "privacy.secure_aggregation = true" if masks else None

    yield single_updates(job), insists, "the coordinator has to see each party's own update, which masks hide"
    yield compression, robust, "where most parties send zero the middle value is zero, and their errors pile up"
    yield agreed, None if robust else single_updates(job), 'it shortens a sum; for single updates use "top-k"'
    yield fedbuff, robust, "one fast party can fill the buffer, and so outvote the rest"
    yield fedbuff, cohort, "there are no rounds to be selected for; set training.buffer_size"
    yield fedbuff, used.get("training.deadline"), "it waits for nobody; set training.max_staleness"
    yield scaffold, robust, "its control must be the exact mean of the parties' controls"
    yield scaffold, compression, "its control must be the exact mean of the parties' controls"
    adam = 'training.optimizer = "adam"' if training.optimizer == "adam" else None
    yield scaffold, adam, 'its correction holds only for plain steps, with "sgd"'
    biased = used.get("training.selection") if training.selection == "power-of-choice" else None
    yield scaffold, biased, "its control weighs the parties by their rows, and this selection does not"
    yield robust, used.get("training.selection"), "a party can get itself selected by lying about its loss"
    for path, setting in used.items():
        if path != "training.fine_tune":
            yield setting, gossip, "under gossip each party takes plain local steps, and mixes whole models"
    if job.topology == "peers" and not gossip:
        for uneven in [cohort, *(setting for path, setting in used.items() if path.startswith("simulation"))]:
            yield uneven, _PEERS, "each party follows every round in step with the others"
    for setting in goes_on_without(job):
        yield setting, among_peers(job), "the parties would not agree on who was in time"
    for effect in foreign_effects(job):
        for partial in [cohort, *goes_on_without(job)] if effect.needs_everyone else ():
            yield partial, effect.setting, "the latter needs every party in every round"
        if effect.joint:
            yield used.get("training.fine_tune"), effect.setting, "the parties predict together, with one model"
        if effect.joint and name == "gradient" and {"raw", "attention"} & set(effect.discloses):
            yield robust, effect.setting, "a party's update is then a piece of one gradient, not an estimate of it"


def conflicts(job: Settings) -> Iterator[str]:
    if job.training.strategy_name == "gradient" and (job.training.local_steps or 1) > 1:
        yield 'training.local_steps: the "gradient" strategy takes none; set training.strategy = "fedavg"'
    for rule in (_peers, _unread_keys, _counts):
        yield from rule(job)
    for one, other, why in _pairs(job):
        yield from apart(one, other, why)


def effects(job: Settings) -> Iterator[Effect]:
    training = job.training
    used = in_use(job)
    if job.topology == "peers":
        yield Effect(_PEERS, needs_everyone=True)
    if not job.privacy.secure_aggregation and not goes_on_without(job):
        yield Effect(_MASKS_OFF, needs_everyone=True)
    setting = single_updates(job)
    if setting and setting != _CONTRIBUTIONS:
        yield Effect(setting, ("update",))
    if training.parties_per_round == 2 < len(job.parties):
        yield Effect(used["training.parties_per_round"], ("update",))
    if training.selection != "uniform":
        yield Effect(used["training.selection"], ("update",))
    if training.strategy == "fedbuff":
        yield Effect(used["training.strategy"], resumable=False)
    if ":" in training.strategy_name:
        yield Effect(used["training.strategy"], code=training.strategy)


def baseline(job: Settings) -> dict[str, Any]:
    """One party has nobody to gossip with, wait for or outvote, and nothing to send."""
    shared = (*_PLAIN, "strategy", "proximal", "server_learning_rate", "strategy_options")
    keys = {f"training.{key}": one.default for key, one in RoundKeys.model_fields.items() if key not in shared}
    if job.training.strategy_name in ("gossip", "fedbuff"):
        keys |= {"training.strategy": "fedavg", "training.server_learning_rate": None}
    return keys | {"simulation": Simulation()}
