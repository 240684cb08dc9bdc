"""`fedweave export`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from fedweave.errors import InputError
from fedweave.extras import require_extra
from fedweave.runs.predictor import load_predictor
from fedweave.store.folder import check_parent, write_bytes


@dataclass(frozen=True)
class Exported:
    model_version: str
    inputs: dict[str, str]
    """By name, what each takes."""
    outputs: list[str]
    difference: float
    """The largest between onnxruntime's scores and fedweave's on made-up rows; for numbers, in label deviations."""


def export(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: Callable[[int, int], nn.Module] | str | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a party's model for a table or for pictures as one ONNX file, with its preprocessing.

    The other arguments are those of `load_predictor`.

    Raises:
        InputError: if ONNX cannot hold the model, or onnxruntime would not score as fedweave does.
    """
    require_extra("export to ONNX", "onnx", "onnx", "onnxruntime", "onnxscript")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or onnxruntime reports to its maker once it is loaded.
    from fedweave.runs.exporting.whole import checked_model

    out = Path(out)
    if out.is_dir() or (out.exists() and out.suffix != ".onnx"):
        raise InputError(f"{out}: exists, and is no ONNX file; name a new file, such as model.onnx")
    if out.exists() and not overwrite:
        raise InputError(f"{out}: exists; add --overwrite to replace it, or choose another --out")
    check_parent(out.absolute())
    predictor = load_predictor(folder, model=model, overrides=overrides)
    proto, difference = checked_model(predictor)
    write_bytes(out, proto.SerializeToString())
    inputs = {one.name: one.doc_string for one in proto.graph.input}
    return Exported(predictor.model_version, inputs, [one.name for one in proto.graph.output], difference)
