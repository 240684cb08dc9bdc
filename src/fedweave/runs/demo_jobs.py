"""The demos: each writes its parties' generated files and a job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.data.roads import ring_road
from fedweave.data.synthetic import bank_and_shop, loans_and_invoices, payments_network, three_views
from fedweave.data.synthetic_pictures import hand_marks, road_scenes
from fedweave.data.synthetic_ratings import film_ratings
from fedweave.features.detection.writing import Labelled, write_coco, write_voc, write_yolo
from fedweave.store.predictions import write_csv

_PAYMENTS_JOB = """\
# Three banks look for money mules. The data is synthetic.
task = "node-classification"
seed = 0

[model]
layers = 3
hidden = 32

[training]
rounds = 150

[privacy]
cross_edges = "scores"  # Use the payments between banks, by exchanging predicted scores.

[report]
synthetic = true
"""


def _write_payments(folder: Path) -> None:
    job = _PAYMENTS_JOB
    for bank, (accounts, payments) in payments_network(accounts_per_bank=1500, seed=0).items():
        write_csv(accounts, folder / bank / "accounts.csv")
        write_csv(payments, folder / bank / "payments.csv")
        job += f'\n[parties.{bank}]\nnodes = "{bank}/accounts.csv"\nedges = "{bank}/payments.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_VERTICAL_JOB = """\
# A bank, a payment firm and a telecom know the same customers. The data is synthetic.
task = "node-classification"
setting = "vertical"
seed = 0

[model]
hidden = 32

[report]
synthetic = true
"""


def _write_vertical(folder: Path) -> None:
    job = _VERTICAL_JOB
    for firm, tables in three_views(customers=3000, seed=0).items():
        job += f"\n[parties.{firm}]\n"
        for key, table in tables.items():
            write_csv(table, folder / firm / f"{key}.csv")
            job += f'{key} = "{firm}/{key}.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_TRAFFIC_JOB = """\
# Three road authorities forecast the speeds on one ring road. The data is synthetic.
task = "forecasting"
seed = 0

[data]
directed = true

[model]
hidden = 16

[training]
rounds = 80

[report]
synthetic = true
"""


def _write_traffic(folder: Path) -> None:
    job = _TRAFFIC_JOB
    (series, edges) = ring_road(sensors=15, days=10, seed=0)
    for start, authority in zip((1, 6, 11), ("north", "east", "west"), strict=True):
        sensors = series.column_names[start : start + 5]
        touching = [bool({*edge.values()} & {*sensors}) for edge in edges.to_pylist()]
        write_csv(series.select(["step", *sensors]), folder / authority / "speeds.csv")
        write_csv(edges.filter(touching), folder / authority / "roads.csv")
        job += f'\n[parties.{authority}]\nseries = "{authority}/speeds.csv"\nedges = "{authority}/roads.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_CREDIT_JOB = """\
# A bank has the defaults, and an invoice agency the cash flow. The data is synthetic.
task = "classification"
setting = "vertical"
seed = 0

[data]
positive = "default"

[model]
name = "linear"  # Or "boosted-trees", without the next line.
scorecard = true

[report]
synthetic = true
contributions = true
"""


def _write_tables(folder: Path, job: str, file: str, tables: Mapping[str, pa.Table]) -> None:
    for firm, table in tables.items():
        write_csv(table, folder / firm / file)
        job += f'\n[parties.{firm}]\ntable = "{firm}/{file}"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


def _write_credit(folder: Path) -> None:
    _write_tables(folder, _CREDIT_JOB, "firms.csv", loans_and_invoices(firms=4000, seed=0))


_RECOMMEND_JOB = """\
# Three streaming services learn which films to recommend, and show nobody who watched what. The data is synthetic.
task = "rating"
seed = 0

[report]
synthetic = true
"""


def _write_recommend(folder: Path) -> None:
    job = _RECOMMEND_JOB
    ratings = film_ratings(users=900, films=400, each=25, seed=0)
    homes = ratings["user"].combine_chunks().dictionary_encode().indices.to_numpy() % 3
    for index, service in enumerate(("north", "east", "west")):
        write_csv(ratings.filter(homes == index), folder / service / "ratings.csv")
        job += f'\n[parties.{service}]\nratings = "{service}/ratings.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_TRANSFER_JOB = """\
# A bank teaches a shop which group each of the shop's customers belongs to. The data is synthetic.
task = "classification"
setting = "transfer"
seed = 0

[model]
embedding = 32

[report]
synthetic = true
"""


def _write_transfer(folder: Path) -> None:
    _write_tables(folder, _TRANSFER_JOB, "customers.csv", bank_and_shop(customers=1000, shared=250, seed=0))


_FEW_LABELS_JOB = """\
# Six offices read the marks on their forms. Three have labelled six each. The data is synthetic.
task = "classification"
seed = 0

[model]
name = "fedssl"
channels = 8

[training]
rounds = 20

[report]
synthetic = true
"""


def _write_few_labels(folder: Path) -> None:
    job = _FEW_LABELS_JOB
    rng = np.random.default_rng(0)
    for number, office in enumerate(("north", "east", "west", "south", "hill", "coast")):
        (folder / office).mkdir(parents=True)
        labelled = number < 3
        pyarrow.parquet.write_table(
            hand_marks(6 * labelled, 900 * (not labelled), 150, rng), folder / office / "marks.parquet"
        )
        job += f'\n[parties.{office}]\nimages = "{office}/marks.parquet"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_DETECT_JOB = """\
# Three owners of road cameras find cars, vans and cones. Each annotates with another tool. The data is synthetic.
task = "detection"
seed = 0

[model]
image_size = 128
channels = 8

[training]
rounds = 40
test = 0.7  # So that each has only about a dozen pictures to learn from.
validation = 0.1

[report]
synthetic = true
"""


def _write_detect(folder: Path) -> None:
    job = _DETECT_JOB
    rng = np.random.default_rng(0)
    kinds = ["car", "cone", "van"]
    for owner, seen, light in (("city", kinds, 1.0), ("depot", kinds[1:], 0.8), ("tunnel", kinds[::2], 0.5)):
        (folder / owner / "images").mkdir(parents=True)
        pictures = []
        labels = "labels.json" if owner == "tunnel" else "labels"
        for number, (picture, names, boxes) in enumerate(road_scenes(60, seen, light, rng)):
            name = f"{owner}-{number:03}.jpg"
            picture.save(folder / owner / "images" / name, quality=90)
            pictures.append(Labelled(name, picture.size, names, boxes))
        if owner == "city":
            write_voc(pictures, folder / owner / labels)
        else:
            (write_yolo if owner == "depot" else write_coco)(pictures, kinds, folder / owner / labels)
        job += f'\n[parties.{owner}]\nimages = "{owner}/images"\nlabels = "{owner}/{labels}"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


@dataclass(frozen=True)
class Demo:
    about: str
    write: Callable[[Path], None]
    """Fills a folder with the parties' files and `job.toml`."""


DEMOS = {
    "payments": Demo("Three banks find money mules in a synthetic network of payments", _write_payments),
    "vertical": Demo("A bank, a payment firm and a telecom join their views of the same customers", _write_vertical),
    "recommend": Demo("Three streaming services recommend films from synthetic ratings", _write_recommend),
    "transfer": Demo("A bank teaches a shop that has no labels, through the few customers they share", _write_transfer),
    "traffic": Demo("Three road authorities forecast the speeds on a synthetic ring road", _write_traffic),
    "credit": Demo("A bank and an invoice agency build a credit scorecard under encryption", _write_credit),
    "few-labels": Demo("Six offices learn to read hand-drawn marks from 18 labels", _write_few_labels),
    "detect": Demo("Three owners of road cameras train one detector without sharing a picture", _write_detect),
}
