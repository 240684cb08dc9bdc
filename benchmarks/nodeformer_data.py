"""Writes the tables that NodeFormer's example jobs read, from the public data sets in FEDWEAVE_DATA.

No node table keeps a split column, so each job draws its own split from its seed.
"""

import argparse
import re
import shutil
import zlib
from pathlib import Path

import pandas as pd
import pyarrow.parquet
from common import data_folder

GRAPHS = ("cora", "citeseer", "actor", "deezer-europe")
VIEWS = ("fou", "fac", "kar", "pix", "zer", "mor")
BUCKETS = 4096


def graph(name, out):
    source = data_folder() / name
    nodes = pyarrow.parquet.read_table(source / "nodes.parquet")
    pyarrow.parquet.write_table(nodes.drop_columns("split"), out / "nodes.parquet")
    for file in ("edges.csv.gz", "features.parquet"):
        if (source / file).exists():
            shutil.copyfile(source / file, out / file)


def mfeat(out):
    """All six views of each digit, side by side."""
    source = data_folder() / "mfeat"
    labels = pd.read_csv(source / "labels.csv.gz", index_col="id").rename(columns={"digit": "label"})
    views = [pd.read_csv(source / f"{view}.csv.gz", index_col="id").add_prefix(f"{view} ") for view in VIEWS]
    pd.concat([labels, *views], axis=1).copy().reset_index().to_parquet(out / "nodes.parquet")


def tweets(out):
    """The 20,000 training tweets, each as the set of buckets that its words hash to."""
    table = pd.read_csv(data_folder() / "sentiment140-subset" / "train.csv.gz")
    pd.DataFrame({"id": table.index, "label": table.polarity}).to_parquet(out / "nodes.parquet")
    words = (re.findall(r"[a-z']+", text.lower()) for text in table.text)
    rows = {(node, zlib.crc32(word.encode()) % BUCKETS) for node, own in enumerate(words) for word in own}
    pd.DataFrame(sorted(rows), columns=["node", "feature"]).to_parquet(out / "features.parquet")


TABLES = {"mfeat": mfeat, "tweets": tweets}


def write(name, folder):
    """Write one data set into `folder/name`."""
    out = Path(folder) / name
    out.mkdir(parents=True, exist_ok=True)
    if name in TABLES:
        TABLES[name](out)
    else:
        graph(name, out)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*GRAPHS, *TABLES], help="by default, all")
    options = parser.parse_args()
    for name in options.names:
        write(name, options.folder)


if __name__ == "__main__":
    main()
