"""Which models ONNX can hold, and the whole graph of one."""

from collections.abc import Collection

import numpy as np
import onnx
import torch

from fedweave.core.intervals import with_intervals
from fedweave.core.row_inputs import RowRoles
from fedweave.core.tree_roles import TreeRoles
from fedweave.data.clock import CALENDAR
from fedweave.data.collection import FORM
from fedweave.data.pictures import SHAPES
from fedweave.data.schema import Schema
from fedweave.data.time_units import PER_SECOND
from fedweave.errors import InputError, Problems
from fedweave.names import folded
from fedweave.runs.exporting import networks, probe, trees
from fedweave.runs.exporting.columns import Columns, date_columns
from fedweave.runs.exporting.graph import Graph
from fedweave.runs.exporting.outputs import add_outputs
from fedweave.runs.exporting.probe import PIXELS, Probe
from fedweave.runs.predictor import Predictor
from fedweave.training.flat_forest import FlatForest
from fedweave.version import __version__

EXPORT_FORMAT = 1
_TRACED_ROWS = 3


def _has_counted_times(schema: Schema) -> bool:
    forms = schema.times or {}
    if any(forms.get(folded(name)) in PER_SECOND for name in schema.features.kinds):
        return True
    return bool(date_columns(schema)) and forms.get("as_of") not in CALENDAR


def _obstacle(predictor: Predictor) -> str | None:
    schema = predictor.stored.schema
    if FORM in schema.facts:
        return "its inputs are computed from whole graphs or, by RDKit, from molecules"
    if not predictor.has_lone_rows:
        return "it reads a graph or a history, and not one row at a time"
    if not isinstance(predictor.loaded.roles, RowRoles | TreeRoles):
        return "it has steps of its own after the network"
    if predictor.keys.text:
        return "it splits a text into words and hashes them"
    if predictor.job.extensions.task:
        return "its scores come from a user's own task"
    if predictor.keys.as_of and _has_counted_times(schema):
        return "under data.as_of it takes ages from times that are written as numbers"
    if predictor.keys.as_of and predictor.job.privacy.unit:
        return "under data.as_of it may take ages from numbers, and under privacy.epsilon it does not record which"
    return None if schema.features.kinds or SHAPES in schema.facts else "it reads no column"


def _network(graph: Graph, predictor: Predictor, rows: Probe, argument: str, example: torch.Tensor) -> str:
    loaded = predictor.loaded
    config = loaded.config
    assert isinstance(loaded.roles, RowRoles)
    _, data = predictor.read(rows.table, {}, Problems())
    *route, _ = loaded.roles.examples(config, data).inputs(np.arange(1))
    with torch.random.fork_rng(devices=[]):
        network = config.network(config.schema.features.width, 0, loaded.model.all_weights)
    return graph.call(networks.traced(network, route, config.dtype, example), argument)


def _outputs(graph: Graph, predictor: Predictor, names: Collection[str]) -> tuple[str, Probe]:
    """`[rows, task.width]` of doubles, and rows to try them on."""
    schema = predictor.stored.schema
    if SHAPES in schema.facts:
        rows = probe.of_pictures(schema)
        pixels = rows.inputs[PIXELS]
        about = "Pictures of this height, width and number of colours, with values from 0 to 255."
        argument = graph.input(PIXELS, onnx.TensorProto.UINT8, about, pixels.shape[1:])
        return _network(graph, predictor, rows, argument, torch.from_numpy(pixels[:_TRACED_ROWS])), rows
    columns = Columns(graph, schema, predictor.keys, names)
    if isinstance(predictor.loaded.roles, RowRoles):
        rows = probe.of_table(schema, predictor.keys, names, ())
        example = torch.zeros(_TRACED_ROWS, schema.features.width, dtype=torch.float64)
        return _network(graph, predictor, rows, columns.encoded(), example), rows
    forest = FlatForest.stored(predictor.stored.weights)
    margins = trees.margins(graph, forest, columns.as_written())
    if len(forest.base) < predictor.loaded.config.task.width:  # Of two classes, the first has the margin 0.
        margins = graph.op("Pad", margins, [0, 1, 0, 0])
    return margins, probe.of_table(schema, predictor.keys, names, forest.bins.cuts)


def checked_model(predictor: Predictor) -> tuple[onnx.ModelProto, float]:
    """With the largest difference from fedweave's own scores."""
    obstacle = _obstacle(predictor)
    if obstacle:
        raise InputError(
            f"ONNX cannot hold this model with its preprocessing, since {obstacle}; "
            "use fedweave serve, or load_predictor in Python"
        )
    stored = predictor.stored
    task = predictor.loaded.config.task
    labels = predictor.keys.label
    graph = Graph()
    outputs, rows = _outputs(graph, predictor, with_intervals(task.columns(task.guess()[None], labels), stored))
    add_outputs(graph, task, stored, labels, outputs)
    proto = graph.model()
    proto.producer_version = __version__
    onnx.helper.set_model_props(proto, {"format": str(EXPORT_FORMAT), "model_version": predictor.model_version})
    scale = max((one.deviation or 1.0 for one in stored.schema.labels.scalings or ()), default=1.0)
    return proto, probe.largest_difference(proto.SerializeToString(), rows, predictor.score(rows.table).table, scale)
