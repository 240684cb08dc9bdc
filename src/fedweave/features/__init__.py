"""One package for each capability. None imports another."""

FEATURES = (
    "nodes",
    "clustering",
    "links",
    "graphs",
    "generation",
    "rows",
    "few_labels",
    "boosting",
    "detection",
    "split_network",
    "vertical_linear",
    "transfer",
    "rating",
    "forecasting",
)
