"""Generated data for the demos. None of it describes anyone real."""

import numpy as np
import pyarrow as pa

BANKS = ("north", "south", "east")


def _accounts(ids: np.ndarray, mule: np.ndarray, rng: np.random.Generator) -> pa.Table:
    count = len(ids)

    def leaning(strength: float) -> np.ndarray:
        """A normal draw that lies a little higher for a mule."""
        return rng.normal(size=count) + strength * mule

    kind = np.array(["savings", "current", "business", "prepaid"])[np.digitize(leaning(0.4), [-0.5, 0.6, 1.3])]
    income = np.exp(10.3 - 0.5 * leaning(0.3)).round(-2)
    return pa.table(
        {
            "id": ids,
            "label": np.where(mule, "mule", "ordinary"),
            "split": rng.choice(["train", "val", "test"], count, p=[0.3, 0.2, 0.5]),
            "months_open": np.exp(3.6 - 0.7 * leaning(0.5)).round().astype(int),
            "balance": np.exp(7.5 - 0.8 * leaning(0.3)).round(2),
            "cash_share": (1 / (1 + np.exp(1.5 - leaning(0.5)))).round(3),
            "declared_income": pa.array(income, mask=leaning(0.3) > 1.1),
            "kind": kind,
            "address_verified": leaning(0.3) < 0.9,
        }
    )


def payments_network(accounts_per_bank: int, seed: int) -> dict[str, tuple[pa.Table, pa.Table]]:
    """Each bank's accounts and payments.

    One account in eight is a money mule. Its own columns give it away only faintly. Mules pay each
    other in rings that span the banks, so that most of that signal lies in cross-bank edges.
    """
    rng = np.random.default_rng(seed)
    count = accounts_per_bank * len(BANKS)
    bank = np.arange(count) // accounts_per_bank
    ids = np.array([f"{BANKS[home][0].upper()}{number % accounts_per_bank:05}" for number, home in enumerate(bank)])
    ring_size = 12
    rings = rng.permutation(count)[: count // 8 // ring_size * ring_size].reshape(-1, ring_size)

    payer = rng.integers(count, size=2 * count)
    payee_bank = np.where(rng.random(len(payer)) < 0.5, bank[payer], rng.integers(len(BANKS), size=len(payer)))
    payee = payee_bank * accounts_per_bank + rng.integers(accounts_per_bank, size=len(payer))
    # Mules make fewer ordinary payments, so that the number of payments alone does not tell.
    mule = np.isin(np.arange(count), rings)
    kept = ~(mule[payer] | mule[payee]) | (rng.random(len(payer)) < 0.25)
    source = np.concatenate([payer[kept], rings.ravel(), rings[:, ::2].ravel()])
    target = np.concatenate([payee[kept], np.roll(rings, 1, axis=1).ravel(), np.roll(rings, 5, axis=1)[:, ::2].ravel()])
    order = rng.permutation(np.flatnonzero(source != target))
    source = source[order]
    target = target[order]

    accounts = _accounts(ids, mule, rng)
    amount = np.exp(rng.normal(4.5, 1.1, len(source))).round(2)
    payments = pa.table({"src": ids[source], "dst": ids[target], "amount": amount})
    return {
        name: (accounts.filter(bank == index), payments.filter((bank[source] == index) | (bank[target] == index)))
        for index, name in enumerate(BANKS)
    }


def three_views(customers: int, seed: int) -> dict[str, dict[str, pa.Table]]:
    """What a bank, a payment firm and a telecom know of mostly the same customers. Only the bank knows the mules.

    Mules pay each other and call each other in rings. Each firm lacks a twentieth of the customers.
    """
    rng = np.random.default_rng(seed)
    ids = np.array([f"C{number:05}" for number in range(customers)])
    rings = rng.permutation(customers)[: customers // 8 // 6 * 6].reshape(-1, 6)
    mule = np.isin(np.arange(customers), rings)
    accounts = _accounts(ids, mule, rng)
    views = {}
    columns = {
        "bank": ["label", "split", "months_open", "kind"],
        "payments": ["balance", "cash_share"],
        "telecom": ["declared_income", "address_verified"],
    }
    for step, (firm, names) in enumerate(columns.items()):
        known = rng.random(customers) > 0.05
        views[firm] = {"nodes": accounts.select(["id", *names]).take(rng.permutation(np.flatnonzero(known)))}
        ends = rng.integers(customers, size=(2, 2 * customers))
        ends = ends[:, ~mule[ends].any(axis=0) | (rng.random(ends.shape[1]) < 0.25)]
        ends = np.hstack([ends, *([rings.ravel(), np.roll(rings, gap, axis=1).ravel()] for gap in {1, step + 1} - {3})])
        source, target = ends[:, rng.permutation(np.flatnonzero(known[ends].all(axis=0) & (ends[0] != ends[1])))]
        if firm != "bank":
            views[firm]["edges"] = pa.table({"src": ids[source], "dst": ids[target]})
    return views


def loans_and_invoices(firms: int, seed: int) -> dict[str, pa.Table]:
    """What a bank and an invoice agency know of mostly the same small firms. Only the bank knows who defaulted.

    A firm defaults when it is short of cash, which its invoices show far better than its application does.
    """
    rng = np.random.default_rng(seed)
    strain = rng.normal(size=firms)

    def leaning(strength: float) -> np.ndarray:
        return rng.normal(size=firms) + strength * strain

    ids = np.array([f"F{number:05}" for number in range(firms)])
    late = np.maximum(leaning(0.6) * 12, 0).round()
    bank = {
        "label": np.where(leaning(0.8) + 0.3 * (late > 20) > 1.2, "default", "repaid"),
        "split": rng.choice(["train", "val", "test"], firms, p=[0.5, 0.15, 0.35]),
        "years_trading": np.exp(1.8 - 0.6 * leaning(0.25)).round().astype(int),
        "loan": np.exp(10.5 + 0.7 * leaning(0.15)).round(-2),
        "sector": np.array(["services", "wholesale", "retail", "building"])[
            np.digitize(leaning(0.25), [-0.6, 0.1, 0.8])
        ],
    }
    agency = {
        "monthly_sales": np.exp(10 - 0.9 * leaning(0.4)).round(),
        "sales_growth": pa.array((0.05 - 0.15 * leaning(0.6)).round(3), mask=leaning(0.3) > 1.3),
        "days_paid_late": late.astype(int),
        "voided_share": (1 / (1 + np.exp(3 - leaning(0.5)))).round(3),
        "invoice_format": rng.choice(["paper", "electronic"], firms),
    }
    return {
        name: pa.table({"id": ids, **columns}).take(rng.permutation(firms)[: firms * 19 // 20])
        for name, columns in (("bank", bank), ("agency", agency))
    }


def bank_and_shop(customers: int, shared: int, seed: int) -> dict[str, pa.Table]:
    """Each has this many customers, and few are both's. Only the bank knows which of three groups one belongs to."""
    rng = np.random.default_rng(seed)
    count = 2 * customers - shared
    group = rng.choice(3, count, p=[0.4, 0.35, 0.25])

    def amounts(*typical: float, spread: float) -> np.ndarray:
        return (np.array(typical)[group] * np.exp(spread * rng.normal(size=count))).round(1)

    ids = [f"C{number:05}" for number in rng.permutation(count)]
    bank = {"id": ids, "label": np.array(["household", "trader", "student"])[group]}
    bank |= {"inflow": amounts(3000, 9000, 900, spread=0.5), "payers": amounts(2, 20, 2, spread=0.5)}
    shop = {"id": ids, "basket": amounts(60, 150, 25, spread=0.5), "visits": amounts(4, 8, 7, spread=0.4)}
    shop |= {"evening_items": amounts(5, 2, 9, spread=0.6), "returns": amounts(1, 1, 1, spread=0.8)}
    return {"bank": pa.table(bank)[:customers], "shop": pa.table(shop)[-customers:]}
