"""Which files fedweave 0.2.0 wrote. Its folders have no list of them, so their records must tell."""

import json
import re
import tomllib
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedweave.settings.devices import DEVICES

RECORDS = {
    "result.json": {"format", "version", "task", "model_version", "settings"},
    "predicted.json": {"format", "version", "model_version", "basis"},
    "divided.json": {"format", "by", "seed", "cut_edges"},
    "sweep.json": {"format", "version", "grid", "seeds"},
    "aligned.json": {"format", "alignment", "common", "ledgers"},
    "generated.json": {"format", "model_version", "graphs"},
    "explained.json": {"format", "model_version", "subject"},
}
"""The file that each command writes, with keys that tell it from another program's file of that name."""
_BESIDE = {
    "result.json": ("report.html",),
    "sweep.json": ("report.html", "sweep.csv", "runs.csv"),
    "generated.json": ("graphs.csv", "nodes.csv", "edges.csv"),
}
_TABLES = {
    "node-clustering": ("embeddings",),
    "link-prediction": ("suggestions", "links"),
    "graph-generation": ("samples_graphs", "samples_nodes", "samples_edges"),
    "detection": ("pictures",),
    "rating": ("recommendations",),
    "nodeformer": ("learned_edges",),
    "vertical": ("coefficients", "scorecard", "splits", "stability"),
}
"""By task, model or setting, the tables beside the predictions."""
_MODEL_FILE = re.compile(
    r"(model|profile)\.json|out_of_fold\.parquet|(weights|own|second|fold-\d+|round-\d+)\.safetensors"
)
_DIVIDED_TABLE = re.compile(r"(nodes|edges|labels|features|pairs|graphs|table|images|ratings|series)(_.+)?\.\w+")
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)


def _is_our_workbook(path: Path) -> bool:
    """Not one that a spreadsheet program has saved under that name."""
    with suppress(zipfile.BadZipFile, *_UNREADABLE), zipfile.ZipFile(path) as book:
        properties = book.read("docProps/core.xml")
        return b">openpyxl<" in properties and b"lastModifiedBy" not in properties
    return False


def _annotations(folder: Path) -> Iterator[Path]:
    with suppress(*_UNREADABLE):
        for image in json.loads((folder / "coco.json").read_bytes())["images"]:
            yield from _named_as(image["file_name"], folder / "voc", ".xml")
            yield from _named_as(image["file_name"], folder / "yolo", ".txt")
        yield from (folder / "coco.json", folder / "yolo" / "classes.txt")


def _named_as(picture: str, folder: Path, suffix: str) -> tuple[Path, Path]:
    return (folder / picture).with_suffix(suffix), folder / f"{picture}{suffix}"


def _predictions(folder: Path, tables: list[str]) -> Iterator[Path]:
    yield from (folder / f"{name}.csv" for name in ("predictions", *tables))
    if _is_our_workbook(folder / "predictions.xlsx"):
        yield folder / "predictions.xlsx"


def _homes(folder: Path, parties: Any) -> list[Path]:
    """Simulated devices have their predictions at the top."""
    return [folder if name == DEVICES else folder / "parties" / name for name in parties]


def _run(folder: Path, result: dict[str, Any]) -> Iterator[Path]:
    traits = result["task"], result["model"], result["settings"]["setting"]
    tables = [name for trait in traits for name in _TABLES.get(trait, ())]
    arms = [folder / arm for arm in ("alone", "pooled", "previous") if arm in result["test"]]
    for top in (folder, *arms):
        for home in _homes(top, result["parties"]):
            yield from _predictions(home, tables)
    for home in [folder / "parties" / name for name in result["parties"]] or [folder]:
        yield from (path for path in home.glob("model/*") if _MODEL_FILE.fullmatch(path.name))
    if "audit" in result["details"]:
        names = ["README.txt", *(f"{role}.frames" for role in (*result["parties"], "coordinator"))]
        yield from (folder / "sensitive-recordings" / name for name in names)
    if result["synthetic"]:  # A demo's tables are made again with the same bytes, and so are never in the way.
        yield folder / "data" / "job.toml"
        for site in (folder / "sites" / name for name in result["members"]):
            yield from released_files(site)
            yield from released_files(site / "joint-prediction")


def _prediction(folder: Path, record: dict[str, Any]) -> Iterator[Path]:
    tables = [name for names in _TABLES.values() for name in names]
    for home in _homes(folder, record["parties"]):
        yield from _predictions(home, tables)
        yield from _annotations(home / "annotations")


def _division(folder: Path, record: dict[str, Any]) -> Iterator[Path]:
    for party in record["nodes"]:
        for path in (folder / party / "ImageSets" / "Main" / f"{split}.txt" for split in ("train", "val", "test")):
            for picture in path.read_text(encoding="utf-8").splitlines() if path.is_file() else ():
                yield folder / party / "images" / picture
                yield from _named_as(picture, folder / party / "labels", ".xml")
            yield path
    text = (folder / "job.toml").read_text(encoding="utf-8")
    if text.startswith("# One data set, divided by "):
        yield folder / "job.toml"
    for party in record["nodes"]:
        for entry in tomllib.loads(text)["parties"][party].values():
            names = entry.values() if isinstance(entry, dict) else [entry]
            for path in (folder / str(name) for name in names):
                if path.parent == folder / party and _DIVIDED_TABLE.fullmatch(path.name):
                    yield path


def _alignment(folder: Path, record: dict[str, Any]) -> Iterator[Path]:
    return (folder / "parties" / name / "common.csv" for name in record["rows"])


_BELOW = {"result.json": _run, "predicted.json": _prediction, "divided.json": _division, "aligned.json": _alignment}


def released_files(folder: Path) -> Iterator[Path]:
    """Some of them may not exist."""
    for name, keys in RECORDS.items():
        with suppress(*_UNREADABLE):
            record = json.loads((folder / name).read_bytes())
            if record.keys() >= keys:
                yield from (folder / file for file in (name, *_BESIDE.get(name, ())))
                yield from _BELOW[name](folder, record) if name in _BELOW else ()
