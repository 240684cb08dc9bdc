"""Made-up rows on which an exported model must score as fedweave does, before its file is written."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.pictures import agreed_shape, as_netpbm
from fedweave.data.schema import Schema
from fedweave.data.special import with_codes_as_gaps
from fedweave.errors import InputError
from fedweave.runs.exporting.columns import date_columns, gap_numbers, input_names
from fedweave.settings.tables import DataKeys

PIXELS = "image"
TOLERANCE = 1e-5
_ROWS = 512
_PICTURES = 8
_ODD_SHARE = 0.1
_FAR = (20, 1e3, 1e7)
"""In deviations: an outlier for most columns, and one that is absurd."""
_LATEST_DAY = 100_000


class Probe(NamedTuple):
    table: pa.Table
    inputs: Mapping[str, np.ndarray]
    """The same rows, as the ONNX model takes them."""


def of_pictures(schema: Schema) -> Probe:
    pixels = np.random.default_rng(0).integers(256, size=(_PICTURES, *agreed_shape(schema.facts)), dtype=np.uint8)
    return Probe(pa.table({PIXELS: as_netpbm(pixels)}), {PIXELS: pixels})


def _numbers(schema: Schema, name: str, odd: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    scaling = schema.features.numbers.get(name)
    if scaling is None:
        usual = schema.features.sparse[name] * rng.integers(1, 4, _ROWS) * (rng.random(_ROWS) < _ODD_SHARE)
    else:
        usual = rng.normal(scaling.mean, scaling.deviation, _ROWS)
        odd = [*odd, *(scaling.mean + side * far * scaling.deviation for far in _FAR for side in (-1, 1))]
    return np.where(rng.random(_ROWS) < _ODD_SHARE, rng.choice([np.nan, *odd], _ROWS), usual).clip(-1e30, 1e30)


def of_table(schema: Schema, keys: DataKeys, outputs: Collection[str], cuts: Sequence[np.ndarray]) -> Probe:
    """With gaps, codes, outliers and unknown categories, and with values right on the `cuts` of trees."""
    rng = np.random.default_rng(0)
    features = schema.features
    cuts_of = dict(zip((*features.numbers, *features.sparse), cuts, strict=False))
    dates = date_columns(schema)
    columns = {}
    inputs = {}
    for name, title in input_names(schema, outputs).items():
        if name in features.categories:
            values = rng.choice(np.array([*features.categories[name], "", "none of them"], object), _ROWS)
        else:
            values = _numbers(schema, name, gap_numbers(cells.gap_words(with_codes_as_gaps(keys, name))), rng)
        if len(cuts_of.get(name, ())):
            values = np.where(rng.random(_ROWS) < 0.5, rng.choice(cuts_of[name], _ROWS), values)
        inputs[title] = values.clip(-_LATEST_DAY, _LATEST_DAY).round() if name in dates else values
        columns[name] = pa.array(inputs[title], from_pandas=True)
        if name in dates:
            columns[name] = columns[name].cast(pa.int32()).cast(pa.date32())
    return Probe(pa.table(columns), inputs)


def largest_difference(content: bytes, probe: Probe, expected: pa.Table, scale: float) -> float:
    """Between onnxruntime's numbers and the `expected` ones, in units of `scale`. Raises if it is too large."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    remedy = "so no file is written; use fedweave serve"
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        names = [one.name for one in session.get_outputs() if one.type == "tensor(double)"]
        found = np.array(session.run(names, probe.inputs))
        alone = np.array(session.run(names, {name: one[:1] for name, one in probe.inputs.items()}))
    except Exception as error:  # Its errors have no base class of their own.
        raise InputError(f"onnxruntime cannot run this model ({error!s:.300}), {remedy}") from error
    wanted = np.array([expected[name].to_numpy() for name in names])
    found = np.hstack([found, alone])
    wanted = np.hstack([wanted, wanted[:, :1]])
    difference = float(np.where(np.isnan(found) & np.isnan(wanted), 0, np.abs(found - wanted)).max()) / scale
    if not difference <= TOLERANCE:
        raise InputError(f"under onnxruntime, the scores of made-up rows differ by {difference:.1g}, {remedy}")
    return difference
