"""What simulated sensors would have sent, had each been a role. It counts values, without headers and keys."""

from collections.abc import Iterator

from fedweave.comm.collectives import BOUNDARY_GRADIENTS, BOUNDARY_VECTORS
from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.core.ledgers import computed
from fedweave.core.outcome import RunOutcome
from fedweave.crypto.rings import WIDE
from fedweave.features.forecasting import server, sums
from fedweave.features.forecasting.groups import links_in
from fedweave.features.forecasting.model import by_client
from fedweave.features.forecasting.roles import STATISTICS, WORK, network_of, statistics_size
from fedweave.features.forecasting.settings import reads_states, reads_sums
from fedweave.features.forecasting.whole_graph import GRAPH
from fedweave.names import COORDINATOR
from fedweave.settings.devices import DEVICES
from fedweave.store.result import Traffic
from fedweave.training.gossip import NEIGHBOUR_WEIGHTS
from fedweave.training.plan import DECISION, WEIGHTS
from fedweave.training.validation import ValidationTotals

Entries = Iterator[tuple[Kind, str, str, int, int]]

_WIDE_BYTES = 8 * WIDE.words
_COUNTS = "row counts"


class _Ledgers:
    def __init__(self, run: RunOutcome) -> None:
        self.config = run.ending.config
        self.data = run.parties[DEVICES]
        self.sensors = len(self.data.ids)
        self.work = self.config.findings[WORK]
        self.network = network_of(self.config, run.ending.model)
        self.itemsize = self.config.dtype.itemsize
        names = list(map(str, range(self.sensors)))
        self.sum_shows = {COORDINATOR: kind_of_sum(names, COORDINATOR), DEVICES: kind_of_sum(names, names[0])}
        routes = sums.Routes.model_validate(run.ending.model.own_notes.get(sums.ROUTES, {}))
        self.terms = sum(routes.sizes)
        """Of all groups' sums together."""
        state = self.config.model.hidden * self.itemsize
        # The bytes and messages in which one sensor's states travel once, and their gradients.
        self.backward = state * self.work["trained_windows"], self.work["steps"]
        self.forward = self.backward[0] + state * self.work["scored_windows"], self.backward[1] + self.work["chunks"]

    def summed(self, topic: str, size: int, times: int, *viewers: str, to: str = COORDINATOR) -> Entries:
        """Among peers a term goes to every other sensor."""
        messages = times * self.sensors * (1 if to == COORDINATOR else self.sensors - 1)
        sent = Kind.SEALED if self.config.privacy.secure_aggregation else Kind.UPDATE
        for kind, receiver in {(sent, to), *((self.sum_shows[viewer], viewer) for viewer in viewers)}:
            yield kind, receiver, topic, size * messages, messages

    def group_sums(self) -> Entries:
        cells = self.terms * len(self.data.content.readings)
        yield Kind.TOTALS, DEVICES, sums.USABLE, cells, self.terms
        for topic, size in {sums.COUNTS: 16 * cells, sums.SUMS: 8 * cells}.items():
            learners = (Kind.SEALED, COORDINATOR), (Kind.SEALED, DEVICES), (Kind.TOTALS, DEVICES)
            yield from ((kind, to, topic, size, self.terms) for kind, to in learners)

    def to_the_coordinator(self) -> Entries:
        count = self.sensors
        work = self.work
        both = (COORDINATOR, DEVICES)
        yield from ((Kind.SCHEMA, to, _COUNTS, 24 * count, count) for to in both)
        yield from self.summed(STATISTICS, _WIDE_BYTES * statistics_size(self.config), 1, *both)
        yield from self.summed(WEIGHTS, 8 * (by_client(self.network.sensor).numel() + 1), work["rounds"], *both)
        yield from self.summed(
            ValidationTotals(self.config, ()).sum.tag, 5 * _WIDE_BYTES, work["validations"], COORDINATOR
        )
        if self.config.model.graph:
            yield Kind.OVERLAP, COORDINATOR, GRAPH, 16 * self.data.edges.adjacency.nnz, count
        if reads_sums(self.config.job):
            yield from self.group_sums()
        if reads_states(self.config.job):
            for topic, (size, messages) in {
                server.STATES: self.forward,
                server.EMBEDDING_GRADIENTS: self.backward,
            }.items():
                for kind in (Kind.EMBEDDINGS, Kind.RAW):
                    yield from ((kind, to, topic, size * count, messages * count) for to in both)

    def from_the_coordinator(self) -> Entries:
        count = self.sensors
        rounds = self.work["rounds"]
        kind = self.sum_shows[DEVICES]
        yield kind, DEVICES, STATISTICS, 8 * statistics_size(self.config) * count, count
        yield kind, DEVICES, WEIGHTS, 8 * (by_client(self.network.sensor).numel() + 1) * rounds * count, rounds * count
        yield Kind.TOTALS, DEVICES, DECISION, 2 * rounds * count, rounds * count
        if reads_sums(self.config.job):
            yield Kind.OVERLAP, DEVICES, GRAPH, 16 * self.terms, count
        if reads_states(self.config.job):
            yield kind, DEVICES, server.NETWORK, by_client(self.network.graph).nbytes * count, count
            for topic, (size, messages) in {
                server.EMBEDDINGS: self.forward,
                server.STATE_GRADIENTS: self.backward,
            }.items():
                yield Kind.EMBEDDINGS, DEVICES, topic, size * count, messages * count

    def among_neighbours(self) -> Entries:
        adjacency = self.data.edges.adjacency
        pairs = self.sensors * (self.sensors - 1)
        links = links_in(adjacency).nnz
        rounds = self.work["rounds"]
        hops = (adjacency.nnz - int((adjacency.diagonal() > 0).sum())) * self.config.model.layers
        yield Kind.SCHEMA, DEVICES, _COUNTS, 24 * pairs, pairs
        yield from self.summed(STATISTICS, _WIDE_BYTES * statistics_size(self.config), 1, DEVICES, to=DEVICES)
        yield Kind.OVERLAP, DEVICES, GRAPH, 16 * links, links
        yield Kind.UPDATE, DEVICES, NEIGHBOUR_WEIGHTS, by_client(self.network).nbytes * links * rounds, links * rounds
        for topic, (size, messages) in {BOUNDARY_VECTORS: self.forward, BOUNDARY_GRADIENTS: self.backward}.items():
            yield Kind.RAW, DEVICES, topic, size * hops, messages * hops


def computed_traffic(run: RunOutcome) -> dict[str, Traffic]:
    ledgers = _Ledgers(run)
    if run.job.topology == "peers":
        return {DEVICES: computed(ledgers.among_neighbours()), COORDINATOR: computed([])}
    return {DEVICES: computed(ledgers.to_the_coordinator()), COORDINATOR: computed(ledgers.from_the_coordinator())}
