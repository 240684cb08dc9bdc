"""Which files in an output folder are fedweave's, and so may be deleted. All others are the user's.

The folders of fedweave 0.2.0 have no list of their files, so their records must tell.
"""

import hashlib
import json
import os
import re
import tomllib
import zipfile
from collections.abc import Iterator, Mapping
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

MANIFEST = ".fedweave.json"
"""For each file that was written, the digests that it may have. A file that someone has edited is theirs."""
MANIFEST_FORMAT = 1
CHECKPOINT = "checkpoint.safetensors"
ACCOUNTS = "budget"
SNAPSHOTS = "checkpoints"

_ACCOUNT = re.compile(r"\d+\.json")
_KEPT_NOISE = re.compile(r"\d+\.[^.]+\.safetensors")
_SNAPSHOT = re.compile(r"[a-z0-9-]+\.[0-9a-f]{8}\.\d+\.safetensors")
_HALF_WRITTEN = re.compile(r"\..+\.partial-(new|[0-9a-f]{8})")
_SWEPT = re.compile(r"seed-\d+|\.seed-\d+\.(partial-new|partial-old|fedweave-lock)")
_CHECKPOINT_MARK = re.compile(rb'"agreed":"\[|"record":"\{')
_ACCOUNT_MARK = re.compile(rb'"key": "[0-9a-f]{16}"|"spent": \{')
_MARK_BYTES = 4096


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


def files_in(folder: Path) -> Iterator[Path]:
    """At any depth. A link is listed as a file, and never followed."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in files)
        yield from (Path(parent, name) for name in folders if Path(parent, name).is_symlink())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest_bytes(digests: Mapping[str, list[str]]) -> bytes:
    return json.dumps({"format": MANIFEST_FORMAT, "files": dict(sorted(digests.items()))}, indent=1).encode()


def listed(folder: Path) -> dict[Path, list[str]] | None:
    """The manifest, unless there is none that can be read."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        files = json.loads((folder / MANIFEST).read_bytes())["files"]
        return {folder / name: list(digests) for name, digests in files.items()}
    return None


def _is_marked(path: Path, mark: re.Pattern[bytes]) -> bool:
    """Other programs use the same names. A file of ours that is cut short, or blank after a power cut, still counts."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_MARK_BYTES)
        return not start.strip(b"\0") or bool(mark.search(start))
    return False


def accounts_in(folder: Path) -> Iterator[Path]:
    for path in folder.glob(f"{ACCOUNTS}/*"):
        if _KEPT_NOISE.fullmatch(path.name) or (_ACCOUNT.fullmatch(path.name) and _is_marked(path, _ACCOUNT_MARK)):
            yield path


def snapshots_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _SNAPSHOT.fullmatch(path.name)]


def half_written_in(folder: Path) -> list[Path]:
    """Single files that a killed process was about to put in place."""
    return [path for path in folder.glob(".*.partial-*") if _HALF_WRITTEN.fullmatch(path.name) and path.is_file()]


def half_written(folder: Path) -> list[Path]:
    return [path for one in (folder, folder / ACCOUNTS, folder / SNAPSHOTS) for path in half_written_in(one)]


def state_files(folder: Path) -> set[Path]:
    """What an unfinished run keeps. These change with each round, and so are in no manifest."""
    checkpoint = [folder / CHECKPOINT] if _is_marked(folder / CHECKPOINT, _CHECKPOINT_MARK) else []
    return {*checkpoint, *accounts_in(folder), *snapshots_in(folder / SNAPSHOTS), *half_written(folder)}


def _swept(folder: Path) -> Iterator[Path]:
    """Each run of a sweep is an output of its own."""
    for path in (path for path in folder.glob("runs/*/*") if _SWEPT.fullmatch(path.name)):
        if path.suffix == ".fedweave-lock":
            yield path
        elif path.suffix == ".partial-new":
            yield from files_in(path)
        else:
            yield from our_files(path)


def our_files(folder: Path) -> set[Path]:
    plain = {path for path in files_in(folder) if path.is_file() and not path.is_symlink()}
    manifest = listed(folder)
    if manifest is None:
        ours = set(released_files(folder))
    else:
        ours = {path for path, digests in manifest.items() if path in plain and file_digest(path) in digests}
    if folder / "sweep.json" in ours:
        ours.update(_swept(folder))
    return plain & {folder / MANIFEST, *ours, *state_files(folder)}
