"""The shared keys, in the groups in which features declare that they read them."""

from fedweave.settings.round_keys import RoundKeys, Simulation

Keys = frozenset[str]


def dotted(**tables: str) -> Keys:
    """`dotted(model="hidden layers")` holds "model.hidden" and "model.layers"."""
    return frozenset(f"{table}.{key}" for table, keys in tables.items() for key in keys.split())


EVERY_JOB = dotted(
    data="encoding",
    model="name",
    training="rounds metric validation test dtype device threads",
    privacy="min_count",
    report="tolerance synthetic",
)
TEXT_FILES = dotted(data="delimiter missing header_row sheet columns decimal dates times zone")
LABELLED_ROWS = TEXT_FILES | dotted(
    data="id label split ignore categorical unlabelled unlisted positive relation special",
    training="class_weight",
    report="alert_budget by coverage",
)
EDGES = dotted(data="source target directed weight")
TYPES = dotted(data="node_type edge_type ends")
TIME = dotted(data="time val_from test_from")
AS_OF = dotted(data="as_of score_at val_from test_from")
WINDOW = dotted(data="time window")
STREAM = dotted(data="stream")
SAMPLE_WEIGHT = dotted(data="sample_weight")
MONOTONE = dotted(model="monotone")

NETWORK = dotted(model="hidden layers")
DROPOUT = dotted(model="dropout input_dropout")
FIRST_WEIGHTS = dotted(model="weights")
STEPS = dotted(training="patience batch_size optimizer learning_rate weight_decay")
NODEFORMER = dotted(
    model="attention random_features samples temperature orders bias_transform edge_loss activation jumping_knowledge",
    privacy="attention",
)

EPSILON = dotted(privacy="unit epsilon")
CONTRIBUTIONS = dotted(report="contributions coalitions")
SUMS = dotted(training="checkpoint_every", privacy="secure_aggregation min_parties")
ROUNDS = (
    STEPS
    | SUMS
    | EPSILON
    | CONTRIBUTIONS
    | dotted(training=" ".join(RoundKeys.model_fields), simulation=" ".join(Simulation.model_fields))
    | dotted(training="local_epochs hops")
    | dotted(privacy="encryption key_bits delta clip sampling_rate max_degree bounds release_validation")
)
"""Those of a network that the parties of a horizontal job train together."""

READERS = {
    NODEFORMER: 'model.name = "nodeformer"',
    dotted(model="edge_loss", privacy="attention"): 'model.name = "nodeformer" in a node task',
    FIRST_WEIGHTS: "a user's own model",
    DROPOUT: "a built-in network that reads features",
    EDGES | dotted(data="owner owner_codes derive edge_type ends"): "a table of edges",
    dotted(data="edge_id"): "edge-classification and link-prediction",
    dotted(
        data="as_of score_at"
    ): "classification and regression of a table's rows or of nodes, horizontal or vertical",
    STREAM: "the edges of horizontal node classification and regression",
    dotted(data="window"): "the edges of a node task",
    dotted(data="unlisted"): "a labels table",
    dotted(data="positive", training="class_weight"): "classification",
    dotted(data="text", model="buckets ngrams"): "the words of data.text, in classification or regression on a table",
    dotted(data="pixel_range"): "pictures",
    dotted(data="graph"): "whole graphs",
    dotted(data="smiles", training="split_by", model="descriptors fingerprint"): "a table of molecules",
    dotted(data="normalise own_task", model="embedding", privacy="alignment"): 'setting = "vertical"',
    dotted(model="heads"): 'model.name = "gat" or "nodeformer"',
    dotted(model="root_weight"): "gcn, sage, gat and mlp on a graph, and gin and vfgnn on nodes",
    dotted(model="aggregator fanout"): 'model.name = "sage" in a node task',
    dotted(model="bases"): 'model.name = "rgcn"',
    dotted(model="knn"): "a node task",
    dotted(model="arguments"): "a user's own model for classification or regression",
    dotted(model="channels"): 'model.name = "cnn"',
    dotted(model="image_size augment mirror"): "pictures",
    dotted(model="depth leaf_rows"): 'model.name = "boosted-trees"',
    dotted(model="bins l2"): 'model.name = "boosted-trees", and the vertical "linear"',
    dotted(model="suggestions"): "link-prediction and rating",
    dotted(training="keep_rounds"): 'task = "detection"',
    dotted(privacy="cross_edges"): "one graph whose edges lead from party to party",
    dotted(model="propagation"): 'model.name = "linear" on the nodes of a graph',
    dotted(privacy="sealed"): "boosted trees, and to linear models of vertical jobs",
    dotted(privacy="computing"): "a job on secret shares",
    dotted(report="alert_budget"): "one label of two classes",
    dotted(report="by"): "classification and regression, with labels that the parties share",
    dotted(report="coverage"): "regression",
}
"""For messages: where some of these keys apply."""
