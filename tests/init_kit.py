"""What the tests of `init` share."""

import numpy as np
import pandas as pd

import fedweave

COUNT = 40
NODES = pd.DataFrame({"id": range(COUNT), "label": np.arange(COUNT) % 2, "x": np.arange(COUNT) / 7})
EDGES = pd.DataFrame({"src": range(COUNT), "dst": np.arange(COUNT) // 2})


def guess(root, folders, **options):
    """Write each party's files, and return the job and the notes that `init` makes of them."""
    for party, files in folders.items():
        for name, table in files.items():
            (root / party / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith(".parquet"):
                table.to_parquet(root / party / name)
            else:
                table.to_csv(root / party / name, index=False, sep="\t" if ".tsv" in name else ",")
    notes = fedweave.init([root / party for party in folders], root / "job.toml", **options)
    return fedweave.load_job(root / "job.toml"), "\n".join(notes)
