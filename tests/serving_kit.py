"""A small credit model with every kind of column, for the tests of scoring and export."""

import io
import os
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import numpy as np
import pandas as pd
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from PIL import Image

import fedweave

KEYS = {"id": "customer", "label": "late", "categorical": ["branch"], "special": {"bureau": [-9]}}
DAYS = "_days_since_1970"
_TRAINED = {}


def applicants(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "customer": [f"c{number}" for number in range(count)],
            "age": rng.integers(18, 80, count),
            "income": rng.integers(2_000, 18_000, count) / 2,
            "debt": np.where(rng.random(count) < 0.1, np.nan, rng.random(count).round(2)),
            "bureau": np.where(rng.random(count) < 0.2, -9, rng.integers(300, 800, count)),
            "housing": rng.choice(["rent", "own", "with parents"], count),
            "branch": rng.integers(1, 4, count),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, count), "D"),
        }
    )
    risk = (rows.income < 5_000) + 1.0 * (rows.opened.dt.month < 7) + (rows.opened.dt.year - 2020) + rows.debt.fillna(1)
    risk += (rows.housing == "rent") + 1.0 * (rows.bureau < 0) + (rows.branch == 2) + rng.normal(0, 0.3, count)
    return rows.assign(late=np.where(risk > 3, "yes", "no"))


def as_exported(rows):
    """As text, the way a German spreadsheet writes it."""
    marks = str.maketrans(",.", ".,")
    return rows.astype(str).assign(
        income=[f"{one:,}".removesuffix(".0").translate(marks) for one in rows.income],
        debt=["" if np.isnan(one) else str(one).translate(marks) for one in rows.debt],
        housing=[one if place % 4 else one.upper() for place, one in enumerate(rows.housing)],
        opened=rows.opened.dt.strftime("%d/%m/%Y"),
    )


def trained(tmp_path_factory, model):
    """The model folder, trained once in each process."""
    if model not in _TRAINED:
        home = tmp_path_factory.mktemp(model)
        as_exported(applicants(400)).to_csv(home / "table.csv", sep=";", index=False)
        job = {"task": "classification", "data": KEYS, "parties": {"bank": {"table": home / "table.csv"}}}
        fedweave.run(job | {"model": {"name": model}, "training": {"rounds": 15, "patience": 0}}, home / "run")
        _TRAINED[model] = home / "run" / "parties" / "bank" / "model"
    return _TRAINED[model]


def batch(folder, rows, home):
    """What `fedweave predict` writes for these rows as a file."""
    rows.to_csv(home / "rows.csv", sep=";", index=False)
    fedweave.predict(
        folder, {"task": "classification", "parties": {"bank": {"table": home / "rows.csv"}}}, home / "out"
    )
    return pd.read_csv(home / "out" / "parties" / "bank" / "predictions.csv")


def under_onnx(path, rows):
    """With nothing but the file's own list of inputs."""
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    inputs = {}
    for one in session.get_inputs():
        column = rows[one.name.removesuffix(DAYS).removesuffix("_input")]
        if one.name.endswith(DAYS):
            column = (pd.to_datetime(column) - pd.Timestamp(0)) / pd.Timedelta(days=1)
        if one.type == "tensor(uint8)":
            inputs[one.name] = np.stack([np.atleast_3d(Image.open(io.BytesIO(file))) for file in column])
        elif one.type == "tensor(string)":
            inputs[one.name] = column.fillna("").astype(str).to_numpy(object)
        else:
            inputs[one.name] = column.to_numpy(float)
    return pd.DataFrame(dict(zip((one.name for one in session.get_outputs()), session.run(None, inputs), strict=True)))


def certificate():
    """A self-signed one for loopback, with its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return builder.sign(key, SHA256()).public_bytes(Encoding.PEM) + private
