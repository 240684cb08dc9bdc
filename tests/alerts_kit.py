"""Small jobs with a rare class, whose causes are known."""

import numpy as np
import pandas as pd


def accounts(rows=600, seed=0):
    """A row is bad for a high `amount`, or for the `country` XX. `noise` tells nothing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": [f"{number:04}" for number in range(rows)],
            "amount": rng.lognormal(6, 1, rows).round(2),
            "country": rng.choice(["NL", "DE", "XX"], rows, p=[0.5, 0.43, 0.07]),
            "noise": rng.normal(size=rows),
            "split": rng.choice(["train", "val", "test"], rows, p=[0.6, 0.2, 0.2]),
        }
    )
    return table.assign(label=((table.amount > 1700) | (table.country == "XX")).astype(int))


def table_job(table, parties=2, task="classification", name="boosted-trees", rounds=8, **tables):
    small = {
        "model": {"name": name} | ({"depth": 3} if name == "boosted-trees" else {}),
        "training": {"rounds": rounds},
        "privacy": {"sealed": False} if name == "boosted-trees" else {},
    }
    parts = {party: {"table": table[place::parties]} for place, party in enumerate("abcde"[:parties])}
    return {"task": task, "parties": parts, **tables} | {key: small[key] | tables.get(key, {}) for key in small}


def read(folder, party="a", file="alerts.csv"):
    text = dict.fromkeys(["id", "reason_1", "reason_2", "reason_3"], str)
    return pd.read_csv(folder / "parties" / party / file, dtype=text)


def reasons(alerts):
    return alerts.filter(like="reason_").fillna("")
