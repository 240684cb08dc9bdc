"""Finds the features, and picks the one that runs a job."""

import importlib
from collections.abc import Iterator
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from fedweave.features import FEATURES
from fedweave.features.vertical_linear.settings import is_encrypted
from fedweave.settings.base import Settings
from fedweave.settings.dp import aggregates_once

if TYPE_CHECKING:
    from fedweave.core.feature import Feature

_CLASSES = {
    "node-classification": "features.nodes.feature:Nodes",
    "node-regression": "features.nodes.feature:Nodes",
    "node-clustering": "features.clustering.feature:Clustering",
    "edge-classification": "features.links.edge_classification:EdgeClassification",
    "link-prediction": "features.links.link_prediction:LinkPrediction",
    "graph-classification": "features.graphs.feature:Graphs",
    "graph-regression": "features.graphs.feature:Graphs",
    "graph-generation": "features.generation.feature:Generation",
    "classification": "core.row_feature:Rows",
    "regression": "core.row_feature:Rows",
    "detection": "features.detection.feature:Detections",
    "rating": "features.rating.feature:Ratings",
    "forecasting": "features.forecasting.feature:Forecasting",
}


def name_of(job: Settings) -> str:
    """The feature that runs this job."""
    if job.setting == "transfer":
        return "transfer"
    if job.model.name == "boosted-trees":
        return "boosting"
    if job.setting == "vertical":
        return "vertical_linear" if is_encrypted(job) else "split_network"
    if job.model.name == "fedssl":
        return "few_labels"
    path = _CLASSES[job.task]
    return path.split(".")[1] if path.startswith("features") else "rows"


def part_of(feature: str, part: str) -> ModuleType | None:
    """One of a feature's optional modules, such as "report" or "demo"."""
    name = f"fedweave.features.{feature}.{part}"
    return importlib.import_module(name) if find_spec(name) else None


def all_parts(part: str) -> Iterator[ModuleType]:
    """That module of each feature that has it."""
    return filter(None, (part_of(feature, part) for feature in FEATURES))


def feature_of(job: Settings) -> "Feature":
    """Loads only the code that this job needs."""
    path = _CLASSES[job.task]
    if job.setting == "vertical":
        path = (
            "core.vertical.encrypted_feature:EncryptedTables" if is_encrypted(job) else "core.vertical.feature:Vertical"
        )
    elif job.setting == "transfer":
        path = "features.transfer.feature:Transfer"
    elif job.model.name == "boosted-trees":
        path = "features.boosting.horizontal:Trees"
    elif job.model.name == "fedssl":
        path = "features.few_labels.feature:FewLabels"
    elif aggregates_once(job):
        path = "features.nodes.private:PrivateNodes"
    elif path.endswith(":Nodes") and job.privacy.shared_nodes:
        path = "features.nodes.shared_feature:SharedNodes"
    module, name = path.split(":")
    return getattr(importlib.import_module(f"fedweave.{module}"), name)(job)
