"""A table's columns as ONNX inputs, read as `data.columns` reads them and encoded as `FeatureSchema` does."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.outliers import ABSURD_INPUT
from fedweave.data.schema import FeatureSchema, Scaling, Schema
from fedweave.data.special import code_column, special_codes, with_codes_as_gaps
from fedweave.data.time_units import DATES, LOCAL, ZONED
from fedweave.errors import InputError
from fedweave.names import folded, value_key
from fedweave.runs.exporting.graph import DOUBLE, STRING, Graph
from fedweave.settings.tables import DataKeys

_SPACE = r"[\s\v\p{Z}]"
_OUTLIER = 3.0
"""The deviations from the mean at which `Scaling.standardise` puts an outlier."""


def date_columns(schema: Schema) -> list[str]:
    times = schema.times or {}
    numbers = (name for name, kind in schema.features.kinds.items() if kind == "number")
    return [name for name in numbers if times.get(folded(name)) in (DATES, LOCAL, ZONED)]


def moment_input(schema: Schema, keys: DataKeys) -> str | None:
    """Under `data.as_of` a date is read as its age, for which the model takes each row's moment too."""
    return f"{keys.as_of}_days_since_1970" if keys.as_of and date_columns(schema) else None


def input_names(schema: Schema, outputs: Collection[str]) -> dict[str, str]:
    """By column. A date's says its unit, so that nobody feeds it 20240131."""
    dates = date_columns(schema)
    return {
        name: f"{name}_days_since_1970" if name in dates else f"{name}_input" if name in outputs else name
        for name in schema.features.kinds
    }


def gap_numbers(words: Sequence[str]) -> list[float]:
    """Those of the words for a gap that are numerals or dates."""
    codes = (word for word in words if re.search(r"\d", word))
    values = (cells.word_values(cells.Words(np.zeros(1, int), pa.array([code], pa.large_string()))) for code in codes)
    return [float(value) for (value,) in values if not np.isnan(value)]


def _literal(text: str) -> str:
    """In the syntax of RE2."""
    return "".join(one if one.isalnum() else f"\\x{{{ord(one):x}}}" for one in text)


def _spellings(word: str) -> Iterator[str]:
    """Patterns for what has the same `value_key`, apart from other Unicode forms."""
    key = value_key(word)
    yield _literal(word)
    if re.fullmatch(r"-?[0-9]+", key):
        yield key if key.startswith("-") else rf"{key}|\+{key}\.0*"
        yield rf"{key}\.0*"
        return
    stop = r"\.?" if re.search(r"\w$", key) else ""
    for text in dict.fromkeys([key, " ".join(word.split()).removesuffix("." if stop else "")]):
        spaced = f"{_SPACE}+".join(map(_literal, text.split()))
        yield f"(?i:{spaced}){stop}" if len(key) > 1 else f"{spaced}{stop}"


class Columns:
    """`numbers` are doubles with NaN for a gap. `places` are each category's in the schema, or -1."""

    def __init__(self, graph: Graph, schema: Schema, keys: DataKeys, outputs: Collection[str]) -> None:
        self.graph = graph
        self.features = schema.features
        self.numbers: dict[str, str] = {}
        self.places: dict[str, str] = {}
        dates = date_columns(schema)
        moment = moment_input(schema, keys)
        if moment:
            graph.input(moment, DOUBLE, "The moment at which the row is judged, in days since 1970-01-01 00:00 UTC.")
        for name, title in input_names(schema, outputs).items():
            if name in self.features.categories:
                value = graph.input(title, STRING, "A category. An empty or unknown one is a gap.")
                self.places[name] = self._place(value, name, keys.missing or cells.gap_words(keys))
            else:
                unit = "Days since 1970-01-01 00:00 UTC" if name in dates else "A number"
                self._read_number(graph.input(title, DOUBLE, f"{unit}, or NaN for a gap."), name, keys)
            if moment and name in dates:
                self.numbers[name] = graph.op("Sub", moment, self.numbers[name])

    def _matches(self, value: str, patterns: Sequence[str]) -> str:
        return self.graph.op("RegexFullMatch", value, pattern=f"{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*")

    def _place(self, value: str, name: str, gaps: Sequence[str]) -> str:
        """One pattern for each bit of the place plus one, so that many categories need few patterns."""
        op = self.graph.op
        words = self.features.categories[name]
        patterns = ["|".join(_spellings(word)) if self.features.any_spelling else _literal(word) for word in words]
        place = self.graph.constant(-1)
        for bit in (1 << shift for shift in range(len(words).bit_length())):
            is_set = self._matches(value, [one for number, one in enumerate(patterns, 1) if number & bit])
            place = op("Add", place, op("Where", is_set, bit, 0))
        return op("Where", self._matches(value, ["", *map(_literal, gaps)]), -1, place)

    def _read_number(self, value: str, name: str, keys: DataKeys) -> None:
        op = self.graph.op
        codes = self.features.categories.get(code_column(name))
        if codes is not None and special_codes(keys, name):
            place = op("Expand", -1, op("Shape", value))
            for number, code in enumerate(codes):
                if not re.match(cells.NUMBER, code):
                    raise InputError(
                        f"data.special: column {name!r} has numbers and the code {code!r}, and an ONNX input has one "
                        "type; train with a number for that code, or use fedweave serve"
                    )
                place = op("Where", op("Equal", value, float(code)), number, place)
            self.places[code_column(name)] = place
        for gap in gap_numbers(cells.gap_words(with_codes_as_gaps(keys, name))):
            value = op("Where", op("Equal", value, gap), np.nan, value)
        self.numbers[name] = value

    def as_written(self) -> str:
        """`[rows, columns]` of doubles, in the order in which trees number the columns."""
        features = self.features
        numbers = [self.numbers[name] for name in (*features.numbers, *features.sparse)]
        places = [self.graph.op("Cast", self.places[name], to=DOUBLE) for name in features.categories]
        return self.graph.side_by_side([*numbers, *places])

    def _outside(self, values: str, scalings: Sequence[Scaling], widths: float) -> str:
        op = self.graph.op
        low, high = np.array([(one.fences.low, one.fences.high) for one in scalings]).T
        margin = widths * (high - low) if widths else 0
        return op("Or", op("Less", values, low - margin), op("Greater", values, high + margin))

    def _standardised(self, features: FeatureSchema) -> Iterator[str]:
        op = self.graph.op
        scalings = list(features.numbers.values())
        values = self.graph.side_by_side([self.numbers[name] for name in features.numbers])
        factors = [1 / one.deviation if one.deviation else 0.0 for one in scalings]
        scaled = op("Mul", op("Sub", values, [float(one.mean) for one in scalings]), factors)
        scaled = op("Where", self._outside(values, scalings, 0), op("Mul", op("Sign", scaled), _OUTLIER), scaled)
        gaps = op("IsNaN", values)
        yield op("Where", op("Or", gaps, self._outside(values, scalings, ABSURD_INPUT)), 0.0, scaled)
        flagged = [place for place, one in enumerate(scalings) if one.has_gaps]
        if flagged:
            yield op("Gather", op("Cast", gaps, to=DOUBLE), flagged, axis=1)

    def _row_normalised(self, features: FeatureSchema) -> str:
        op = self.graph.op
        values = self.graph.side_by_side([self.numbers[name] for name in features.sparse])
        values = op("Where", op("IsNaN", values), 0.0, values)
        is_outlier = op("Greater", op("Abs", values), float(features.sparse_reach or np.inf))
        values = op("Where", is_outlier, op("Sign", values), op("Div", values, list(features.sparse.values())))
        sums = op("ReduceSum", op("Abs", values), [1])
        return op("Div", values, op("Where", op("Greater", sums, 0.0), sums, 1.0))

    def encoded(self) -> str:
        """`[rows, width]` of doubles, as a network takes them."""
        op = self.graph.op
        features = self.features
        blocks = list(self._standardised(features)) if features.numbers else []
        for name, words in ((name, words) for name, words in features.categories.items() if words):
            is_it = op("Equal", op("Unsqueeze", self.places[name], [1]), np.arange(len(words)))
            blocks.append(op("Cast", is_it, to=DOUBLE))
        blocks += [self._row_normalised(features)] if features.sparse else []
        return op("Concat", *blocks, axis=1)
