"""Made-up rows on which an exported model must score as fedweave does, before its file is written."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.clock import CALENDAR
from fedweave.data.pictures import agreed_shape, as_netpbm
from fedweave.data.schema import Schema
from fedweave.data.special import with_codes_as_gaps
from fedweave.data.time_units import PER_SECOND
from fedweave.errors import InputError
from fedweave.runs.exporting.columns import date_columns, gap_numbers, input_names, moment_input
from fedweave.settings.tables import DataKeys

PIXELS = "image"
TOLERANCE = 1e-5
_ROWS = 512
_PICTURES = 8
_ODD_SHARE = 0.1
_FAR = (20, 1e3, 1e7)
"""In deviations: an outlier for most columns, and one that is absurd."""
_LATEST_DAY = 80_000
_MOMENT = 20_000.0
"""In days since 1970."""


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


def _as_dates(days: np.ndarray) -> pa.Array:
    return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())


def _moments(form: str | None) -> pa.Array:
    """In the form that training's had."""
    days = np.full(_ROWS, _MOMENT)
    if form in CALENDAR:
        return _as_dates(days)
    return pa.array(days * 86_400 * PER_SECOND[form] if form in PER_SECOND else np.ones(_ROWS))


def of_table(schema: Schema, keys: DataKeys, outputs: Collection[str], cuts: Sequence[np.ndarray]) -> Probe:
    """With gaps, codes, outliers and unknown categories, and with values right on the `cuts` of trees."""
    rng = np.random.default_rng(0)
    features = schema.features
    cuts_of = dict(zip((*features.numbers, *features.sparse), cuts, strict=False))
    dates = date_columns(schema)
    moment = moment_input(schema, keys)
    columns = {keys.as_of: _moments((schema.times or {}).get("as_of"))} if keys.as_of else {}
    inputs = {moment: np.full(_ROWS, _MOMENT)} if moment else {}
    for name, title in input_names(schema, outputs).items():
        if name in features.categories:
            values = rng.choice(np.array([*features.categories[name], "", "none of them"], object), _ROWS)
        else:
            values = _numbers(schema, name, gap_numbers(cells.gap_words(with_codes_as_gaps(keys, name))), rng)
        if len(cuts_of.get(name, ())):
            values = np.where(rng.random(_ROWS) < 0.5, rng.choice(cuts_of[name], _ROWS), values)
        if name in dates:
            days = values.clip(-_LATEST_DAY, _LATEST_DAY).round()
            values = _MOMENT - days if moment else days
        inputs[title] = values
        columns[name] = _as_dates(values) if name in dates else pa.array(values, from_pandas=True)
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
