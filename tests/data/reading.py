"""Reads parties as a run does, without training."""

import numpy as np
import pytest
import scipy.sparse

from fedweave.data.layout import merge, summarise
from fedweave.data.party import open_tables
from fedweave.data.rows import read_party
from fedweave.data.statistics import TrainingRows, fit_schema
from fedweave.errors import InputError, Problems
from fedweave.job.job import Job


def read_all(parties, task="node-classification", **keys):
    """Each party's data, and the warnings."""
    job, problems = Job(task=task, parties=parties, **keys), Problems()
    data = {name: read_party(job, open_tables(job, name, problems), problems) for name in parties}
    problems.raise_errors()
    return data, "\n".join(problems.warnings)


def read(nodes, task="node-classification", **keys):
    return read_all({"a": {"nodes": nodes, **keys}}, task)[0]["a"]


def warnings(nodes, **keys):
    return read_all({"a": {"nodes": nodes, **keys}})[1]


def refusal(nodes, **keys):
    with pytest.raises(InputError) as caught:
        read(nodes, **keys)
    return str(caught.value)


def texts(words):
    return [words.names[code].as_py() if code >= 0 else None for code in words.codes]


def values(data):
    """The feature columns as lists, with None for a gap."""
    numbers = {name: column.dense(len(data.ids)) for name, column in data.columns.numbers.items()}
    lists = {name: [None if np.isnan(value) else value for value in column] for name, column in numbers.items()}
    return lists | {name: texts(words) for name, words in data.columns.categories.items()}


def encoded(data, min_count=1):
    """One party's schema and feature matrix."""
    layout = merge({data.name: summarise(data, min_count)}, data.keys.label, data.keys.positive)
    schema = fit_schema(TrainingRows.of(data), layout, lambda sums: sums)
    return schema, schema.features.encode(data.columns, "float64")


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
