"""A site's part in a standing job, which scores single ids for the label holder of a vertical model.

The holder tells the id to each party with a part in the model, and each says whether it will answer. If all will, they
run the usual prediction on that one row. Their exports stay in memory between queries, and are not aligned.
"""

import json
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.single import offer_of, one_row
from fedweave.data import cells
from fedweave.data.entities import comparable
from fedweave.data.party import PartyData, PartyFiles
from fedweave.data.paths import matching_files
from fedweave.data.tables import open_table
from fedweave.errors import FedweaveError, InputError, PartyGoneError, Problems, RefusalError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR, folded, some
from fedweave.runs import predict as scoring
from fedweave.runs.disclosures import model_kinds
from fedweave.runs.earlier import missing_features
from fedweave.runs.federation import policy
from fedweave.runs.federation.desk import Desk, LimitError
from fedweave.runs.federation.party import SiteJob, public_errors
from fedweave.runs.federation.party_jobs import readiness
from fedweave.runs.federation.request import STANDING, data_names
from fedweave.runs.federation.row_budget import RowBudget
from fedweave.runs.federation.site import SiteHome
from fedweave.runs.serving.json_rows import Field, table_of
from fedweave.settings.tables import NOTATION_KEYS
from fedweave.store.folder import write_text
from fedweave.store.model import StoredModel

PARTS = "who asks and who answers"
ASKED = "the id of a query"
HELD = "whether it answers for that id"
GO = "whether a query is scored"
_IDLE_SECONDS = 0.02
_PADDED_BYTES = 1024
_LONGEST_ID = 80
"""Characters. Each takes at most 12 bytes in JSON."""
_NOISE_KEYS = ("release_once", "release_epsilon", "total_epsilon")


def _padded(keys: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The coordinator relays every message, and must not tell an id or an answer by its size."""
    return {"text": np.frombuffer(json.dumps(keys).encode().ljust(_PADDED_BYTES), np.uint8)}


def _unpadded(message: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(message["text"].tobytes())


class _Standing:
    """What the holder and the others have in common."""

    def __init__(self, site: SiteJob, job: Job, model: StoredModel, kinds: Mapping[Kind, str]) -> None:
        self.site = site
        self.job = job
        self.model = model
        self.kinds = kinds
        self.desk = Desk(site.home.folder, str(site.request.model))
        self.feature = feature_of(job)
        self.predictor = self.feature.load(model)
        self._read: tuple[list[Any], PartyData] | None = None

    def _stamps(self) -> Iterator[Any]:
        home = self.site.home
        names = [name for source in self.job.parties[self.site.name].files().values() for name in data_names(source)]
        yield home.rules
        for path in (path for name in names for pattern in home.rules.data[name] for path in matching_files(pattern)):
            yield path, path.stat().st_mtime_ns, path.stat().st_size

    def heed_owner(self) -> None:
        """The site file is read afresh for each query."""
        site = self.site
        site.home = SiteHome(site.home.file)
        peers = [party for party in self.job.parties if party != site.name]
        objections = list(policy.objections(site.home, site.request, self.job, self.kinds, peers))
        if objections:
            raise RefusalError(objections)

    def export(self) -> PartyData:
        """It is read again once a file has changed."""
        try:
            stamps = list(self._stamps())
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; put it back") from None
        if not self._read or self._read[0] != stamps:
            self._read = None
            self.site.problems = Problems()
            data = self.site.read(self.job, self.model.schema.known, labelled=False)
            lacking = missing_features(data, self.model)
            if lacking:
                raise RefusalError(lacking)
            self._read = stamps, data
        return self._read[1]

    def row_of(self, key: str) -> PartyData | None:
        data = self.export()
        [row] = cells.positions(pa.array([key], data.content.keys.type), data.content.keys)
        return one_row(data, row) if row >= 0 else None

    def wait_for_turn(self) -> float:
        return self.desk.wait_for_turn(self.site.home.rules.queries_per_minute)

    def idle(self, link: Link, sender: str) -> dict[str, Any] | None:
        """Wait a moment for a query. Raises once the job cannot go on."""
        asked = link.recv_any([sender], ASKED, link.now() + _IDLE_SECONDS)
        if not self.desk.approval.exists():
            raise RefusalError("its owner has withdrawn the approval of queries")
        gone = self.site.mailbox.departures()
        if gone:
            raise PartyGoneError(link.name, gone)
        return _unpadded(asked[1]) if asked else None

    def note(self, key: str, asker: str, **more: Any) -> None:
        shown = key.replace(cells.ID_JOINER, ", ")
        self.site.home.journal.add("query", run=self.site.request.model, id=shown, by=asker, **more)


class _Provider(_Standing):
    def _decide(self, key: str) -> tuple[tuple[PartyData, RowBudget] | None, dict[str, Any]]:
        """Ids that it lacks count against the rate too, since the answer says that it lacks them."""
        wait = self.wait_for_turn()
        if wait:
            return None, {"answer": "too fast", "wait": wait}
        try:
            row = self.row_of(key)
        except InputError as error:
            self.site.home.note(f"A query was turned down: {error}")
            return None, {"answer": "unreadable"}
        if row is None:
            return None, {"answer": "unknown"}
        try:
            budget = RowBudget(self.site.home, self.model, self.feature.exposed_ids(row))
        except RefusalError as error:
            return None, {"answer": "spent", "why": str(error)[: _PADDED_BYTES // 2]}
        return (row, budget), {"answer": "held"}

    def run(self, link: Link, holder: str) -> None:
        while True:
            asked = self.idle(link, holder)
            if asked is None:
                continue
            self.heed_owner()
            held, reply = self._decide(str(asked["id"]))
            self.note(str(asked["id"]), holder, answer=reply["answer"])
            # Whether a score follows shows to every role.
            onward = [(Kind.OVERLAP, role) for role in (*link.peers, COORDINATOR)]
            link.send(holder, Kind.OVERLAP, HELD, _padded(reply), onward=onward)
            if _unpadded(link.recv(holder, GO))["go"]:
                if held is None:
                    raise RefusalError(f"{holder} went on with a query that this site had turned down")
                row, budget = held
                budget.spend()
                self.predictor.predict(link, row)


class _Holder(_Standing):
    def _fields(self) -> dict[str, Field]:
        features = self.model.schema.features
        fields = dict.fromkeys(self.job.party(self.site.name).id, Field("id", "As the other parties know it."))
        about = "Give all of this site's columns, or only the id to take them from its export."
        return fields | {
            name: Field("category" if name in features.categories else "number", about, False)
            for name in features.kinds
        }

    def _given(self, table: pa.Table) -> tuple[PartyData, list[str]]:
        name = self.site.name
        stored = self.model.settings["data"]
        keys = self.job.party(name)
        keys = keys.model_copy(
            update={key: stored[key] for key in NOTATION_KEYS if stored.get(key) and not getattr(keys, key)}
        )
        problems = Problems()
        files = PartyFiles(name, keys, {"table": open_table(table, "the query", keys)})
        data = self.feature.checked(files, problems, self.model.schema.known, labelled=False)
        problems.raise_errors()
        assert data
        return data, problems.warnings

    def _row(self, row: Any) -> tuple[PartyData, list[str]]:
        keys = self.job.party(self.site.name)
        fields = self._fields()
        is_bare = isinstance(row, dict) and set(map(folded, row)) <= set(map(folded, keys.id))
        is_looked_up = is_bare and bool(fields.keys() - set(keys.id) or self.model.schema.features.listed)
        if not is_looked_up:
            if self.model.schema.features.listed:
                raise InputError(
                    "the model reads words or a features table, which are taken from the export; give only the id"
                )
            return self._given(
                table_of([row], "rows", {name: one._replace(required=True) for name, one in fields.items()})
            )
        ids = open_table(table_of([row], "rows", fields), "the query", keys)
        written, errors = cells.as_ids(ids, keys.id, "data.id")
        if errors:
            raise InputError(errors)
        found = self.row_of(comparable(written, len(keys.id), keys.normalise)[0].as_py())
        if found is None:
            raise InputError(
                f"the export of {self.site.name} has no id {cells.show_id(written, 0)}; for a new applicant, also "
                f"give {some(fields.keys() - set(keys.id))}"
            )
        return found, []

    def _objection(self, party: str, reply: Mapping[str, Any], row: PartyData) -> FedweaveError | None:
        if reply["answer"] == "too fast":
            wait = float(reply["wait"])
            return LimitError(f"{party} allows no more queries in this minute; ask again in {wait + 0.5:.0f} s", wait)
        return {
            "unknown": InputError(f"{party} does not hold the id {cells.show_id(row.ids, 0)}, so there is no score"),
            "spent": LimitError(f"{party} refuses the id {cells.show_id(row.ids, 0)}: {reply.get('why')}"),
            "unreadable": FedweaveError(f"{party} cannot read its export; its owner has the details in log.txt"),
        }.get(reply["answer"])

    def _score(self, link: Link, asked: Any) -> dict[str, Any] | FedweaveError:
        """Gives the errors after which the job goes on, and raises the others."""
        try:
            row, warnings = self._row(asked)
        except InputError as error:
            return error
        except Exception:  # Nothing has been sent yet, so one odd row need not end the service for all.
            self.site.home.note(f"A query could not be read: {traceback.format_exc()}")
            return FedweaveError(f"the query could not be read; see {self.site.home.folder / 'log.txt'}")
        key = row.content.keys[0].as_py()
        if len(key) > _LONGEST_ID:
            return InputError(f"a query's id may have {_LONGEST_ID} characters at most; use `federation predict`")
        wait = self.wait_for_turn()
        if wait:
            return self._objection(link.name, {"answer": "too fast", "wait": wait}, row) or {}
        self.note(key, link.name, to=list(link.peers))
        for peer in link.peers:
            link.send(peer, Kind.OVERLAP, ASKED, _padded({"id": key}))
        replies = {peer: _unpadded(link.recv(peer, HELD)) for peer in link.peers}
        objections = [found for peer, reply in replies.items() if (found := self._objection(peer, reply, row))]
        for peer in link.peers:
            link.send(peer, Kind.OVERLAP, GO, _padded({"go": not objections}), onward=[(Kind.OVERLAP, COORDINATOR)])
        if objections:
            return objections[0]
        scores = self.predictor.predict(link, row).scores
        [prediction] = self.feature.predictions(self.predictor.config.task, self.model, row, scores).to_pylist()
        return {"model_version": self.model.version(), "prediction": prediction, "warnings": warnings}

    def run(self, link: Link, holder: str) -> None:
        with self.desk.opened({"version": self.model.version(), "fields": self._fields()}):
            link.send(COORDINATOR, Kind.SEALED, STANDING, {})
            while True:
                self.idle(link, COORDINATOR)
                for number, asked in self.desk.queries():
                    self.heed_owner()
                    self.desk.answer(number, self._score(link, asked))


def _asks(model: StoredModel, job: Job) -> bool:
    """Whether this site is a label holder. Raises unless the model can score a row by itself."""
    offer = offer_of(model)
    if offer is None:
        raise RefusalError(
            "only a vertical model is queried; use `fedweave serve` for one that scores offline, and `federation "
            "predict` for any other"
        )
    if offer.edges or job.party(model.party).as_of or job.topology == "peers":
        raise RefusalError(
            'single ids cannot be scored with edges, data.as_of or topology = "peers"; use `federation predict`'
        )
    if any(model.settings["privacy"].get(key) for key in _NOISE_KEYS):
        raise RefusalError(
            "the model adds noise to embeddings, which repeated queries would average away; use `federation predict`"
        )
    if not (offer.labels or offer.features):
        raise RefusalError("it has no part in the model, and should not be told the ids; train one without it")
    return offer.labels


def _holder(link: Link, *, asks: bool) -> str:
    for peer in link.peers:
        link.send(peer, Kind.SCHEMA, PARTS, {"asks": asks})
    holders = [party for party in link.parties if (asks if party == link.name else link.recv(party, PARTS)["asks"])]
    if len(holders) != 1:
        raise RefusalError(
            "the model has several label holders, each of which would get every score; use `federation predict`"
        )
    return holders[0]


def answer(site: SiteJob) -> None:
    """Until the job is stopped, a role leaves, or an owner withdraws."""
    model = site.own_model()
    problems = scoring.absence_problems(model, list(site.job.parties), allow_local=False)
    if problems:
        raise RefusalError(problems)
    with public_errors():
        job = scoring.as_trained(site.job, {site.name: model}, local=False)
    asks = _asks(model, job)
    policy.refuse_other_ids(site.job, model)
    kinds = {Kind.SEALED: "every job"} | model_kinds(job) | {Kind.OVERLAP: "each query names its id"}
    desk = Desk(site.home.folder, str(site.request.model))
    if not desk.approval.exists() or site.record.identity != {"model": model.version()}:
        site.record.approved = None
    site.admit(job, kinds, [party for party in job.parties if party != site.name])
    write_text(desk.approval, "")
    standing = (_Holder if asks else _Provider)(site, job, model, kinds)
    standing.export()
    site.record.start({"model": model.version()})
    link = site.connect(site.join(list(job.parties), readiness(job, model))[0])
    holder = _holder(link, asks=asks)
    site.home.note(f"{holder} can now query {site.request.model}.")
    standing.run(link, holder)
