"""A bank that behaves the same in every month, for jobs with `data.as_of`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import fedweave
from fedweave.errors import Problems
from fedweave.progress import quiet
from fedweave.runs.check import read_parties

MONTHS = [f"2024-{month:02}-01" for month in range(2, 9)]
PERIODS = {"as_of": "month", "val_from": MONTHS[2], "test_from": MONTHS[3]}
KEYS = PERIODS | {"window": "28d", "time": "date", "directed": True}


def _days_before(dates, days):
    return (pd.to_datetime(dates) - pd.Timedelta(days=days)).dt.strftime("%Y-%m-%d")


@dataclass
class Bank:
    accounts: pd.DataFrame
    """What never changes, and the `bank` that holds each."""
    reviews: pd.DataFrame
    """For each account and month: its balance, its last login and its label."""
    payments: pd.DataFrame

    def parties(self, *, snapshots=False):
        """With the moments in a labels table, or with `snapshots` in the node table."""
        found = {}
        for name, accounts in self.accounts.groupby("bank"):
            accounts = accounts.drop(columns="bank")
            reviews = self.reviews[self.reviews.id.isin(accounts.id)]
            own = {"edges": self.payments[self.payments.src.isin(accounts.id) | self.payments.dst.isin(accounts.id)]}
            if snapshots:
                own["nodes"] = reviews.merge(accounts)
            else:
                own |= {"nodes": accounts, "labels": reviews[["id", "month", "label"]]}
            found[name] = {key: table.reset_index(drop=True) for key, table in own.items()}
        return found

    def columns(self, *, edges=False):
        """For a vertical job: one party with the labels, one with snapshots or payments, and one that has no times."""
        holder = self.reviews[["id", "month", "label", "last_login"]]
        snapshots = self.reviews[["id", "balance"]].assign(month=_days_before(self.reviews.month, 3))
        registry = self.accounts.drop(columns="bank")
        partner = {"edges": self.payments} if edges else {"table": snapshots}
        return {"a": {"table": holder}, "b": partner, "c": {"table": registry}}

    def tables(self):
        return {name: {"table": own["nodes"]} for name, own in self.parties(snapshots=True).items()}


def bank(accounts=90, months=5, parties=2, seed=0):
    """In the weeks before each month, one account in five gets larger payments, from others of its kind."""
    rng = np.random.default_rng(seed)
    ids = np.array([f"a{number:04}" for number in range(accounts)])
    reviews = []
    payments = []
    for month in MONTHS[:months]:
        moment = np.datetime64(month)
        mule = rng.random(accounts) < 0.2
        login = moment - rng.geometric(np.where(mule, 0.2, 0.08))
        balance = (rng.normal(size=accounts) + 0.5 * mule).round(2)
        columns = {"id": ids, "month": month, "balance": balance, "last_login": login.astype(str), "label": 1 * mule}
        reviews.append(pd.DataFrame(columns))
        ring = rng.choice(np.flatnonzero(mule), (2, mule.sum()))
        source, target = np.hstack([rng.integers(accounts, size=(2, 2 * accounts)), ring])
        amount = np.exp(rng.normal(4 + 1.5 * (np.arange(len(source)) >= 2 * accounts))).round(2)
        date = (moment - rng.integers(1, 29, len(source))).astype(str)
        payments.append(pd.DataFrame({"src": ids[source], "dst": ids[target], "amount": amount, "date": date}))
    static = {"id": ids, "kind": rng.choice(["current", "savings"], accounts), "income": rng.normal(size=accounts)}
    owner = np.array(list("abcdef"))[np.arange(accounts) % parties]
    return Bank(
        pd.DataFrame(static | {"bank": owner}), *(pd.concat(one, ignore_index=True) for one in (reviews, payments))
    )


def with_another_future(original, since=MONTHS[3]):
    """From that day on, rows and payments are changed, deleted and added, in ways that would move any statistic."""
    rng = np.random.default_rng(1)
    reviews = original.reviews.copy()
    later = reviews.month >= since
    reviews.loc[later, "label"] = rng.integers(2, size=later.sum())
    reviews.loc[later, "balance"] = rng.normal(1e3, 1e3, later.sum())
    reviews = reviews[~later | (rng.random(len(reviews)) < 0.7)]
    payments = original.payments.copy()
    later = payments.date >= since
    payments.loc[later, "amount"] *= 1e9
    added = original.payments.sample(60, random_state=0).assign(date=since, amount=1e12)
    payments = pd.concat([added, payments[~later | (rng.random(len(payments)) < 0.5)]])
    return Bank(original.accounts, reviews, payments)


def by_row(folder):
    """All parties' predictions under a folder, by id and moment."""
    paths = sorted(Path(folder).glob("parties/*/predictions.csv"))
    frames = [pd.read_csv(path, dtype={"id": str, "as_of": str}) for path in paths]
    return pd.concat(frames).set_index(["id", "as_of"]).sort_index()


def read(keys, name="a"):
    """One party's data, as a run reads it."""
    problems = Problems()
    parties, _ = read_parties(fedweave.load_job(keys), problems, quiet)
    problems.raise_errors()
    return parties[name]


def inputs(data):
    """The numbers of the rows that get a prediction, by id and moment."""
    names = {name: column.to_pylist() for name, column in data.key_columns.items()}
    numbers = {name: one.dense(len(data.ids)) for name, one in data.columns.numbers.items()}
    return pd.DataFrame(names | numbers)[data.asked].set_index(["id", "as_of"]).sort_index()
