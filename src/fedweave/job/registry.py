"""By the form of the data: how a job's files are read, divided and pooled, and what is trained on them."""

import importlib

from fedweave.core.feature import Family
from fedweave.features.vertical_linear.settings import is_encrypted
from fedweave.job.job import Job
from fedweave.settings.dp import aggregates_once

_FAMILIES = {
    "node-classification": "nodes:Nodes",
    "node-regression": "nodes:Nodes",
    "node-clustering": "clustering:Clustering",
    "edge-classification": "edges:EdgeClassification",
    "link-prediction": "links:LinkPrediction",
    "graph-classification": "graphs:Graphs",
    "graph-regression": "graphs:Graphs",
    "graph-generation": "generation:Generation",
    "classification": "rows:Rows",
    "regression": "rows:Rows",
    "detection": "detection:Detections",
    "rating": "rating:Ratings",
    "forecasting": "forecasting:Forecasting",
}


def family_of(job: Job) -> Family:
    """Loads only the code that this job needs."""
    path = _FAMILIES[job.task]
    if job.setting == "vertical":
        path = "encrypted:EncryptedTables" if is_encrypted(job) else "vertical:Vertical"
    elif job.setting == "transfer":
        path = "transfer:Transfer"
    elif job.model.name == "boosted-trees":
        path = "trees:Trees"
    elif job.model.name == "fedssl":
        path = "few_labels:FewLabels"
    elif aggregates_once(job):
        path = "private_nodes:PrivateNodes"
    elif path == "nodes:Nodes" and job.privacy.shared_nodes:
        path = "shared:SharedNodes"
    module, name = path.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)(job)


__all__ = ["Family", "family_of"]
