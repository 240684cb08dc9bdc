"""One package for each capability. None imports another. `docs/extending.md` shows how to add one.

Where two features serve the same setting and task, the earlier one has the usual model, and a later one may be
`preferred` to it.
"""

FEATURES = (
    "nodes",
    "clustering",
    "links",
    "graphs",
    "generation",
    "rows",
    "few_labels",
    "detection",
    "split_network",
    "vertical_linear",
    "boosting",
    "sealed",
    "transfer",
    "rating",
    "forecasting",
)
