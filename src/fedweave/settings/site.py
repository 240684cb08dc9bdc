"""The site file: what one party's owner allows. Nobody else writes it, and no job can change it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from fedweave.errors import InputError
from fedweave.settings.files import anchored, read_toml
from fedweave.settings.messages import explain, suggestion
from fedweave.settings.section import Count, KindName, Names, Section
from fedweave.settings.tables import DataKeys, Unit

SITE_FILE = "site.toml"
SITE_FORMAT = 1

FINGERPRINT = r"([0-9a-f]{4}-){9}[0-9a-f]{4}"
UNCONFIRMED = "unconfirmed"
"""Stands for the fingerprint of a peer until the owner gives that, at the latest with the approval of a job."""

Fingerprint = Annotated[str, Field(pattern=f"^({FINGERPRINT}|{UNCONFIRMED})$")]


class Cap(Section):
    """The most that all jobs together may spend on one data set."""

    unit: Unit = "record"
    epsilon: Annotated[float, Field(ge=0)]
    delta: Annotated[float, Field(ge=0, lt=1)] = 1e-4


class Site(Section):
    """`docs/deployment.md` describes each key."""

    format: Literal[1] = 1
    kit: str
    disclose: list[KindName] = []
    """Beyond sealed, schema, totals and results."""
    approval: Literal["ask", "none"] = "ask"
    standing_approval: Names = []
    predictions_per_row: Count = 50
    queries_per_minute: Count = 60
    models: Names = []
    withheld: Names = []
    encoding: str | None = None
    delimiter: str | None = None
    header_row: Count | None = None
    sheet: str | None = None
    columns: dict[str, Names] = {}
    """Where one of these five is set, it holds for all the site's text files, whatever a job says."""
    min_count: Count = 5
    coordinator_at: str | None = None
    peers: dict[str, Fingerprint] = {}
    data: dict[str, Names] = {}
    budget: dict[str, Cap] = {}


def site_path(path: Path) -> Path:
    """The site file, given it or its folder."""
    return (path / SITE_FILE if path.is_dir() else path).absolute()


def load_site(path: Path) -> Site:
    """With its paths made absolute."""
    path = site_path(path)
    try:
        site = Site.model_validate(read_toml(path, "site file", "fedweave federation site"))
        form = DataKeys(encoding=site.encoding, delimiter=site.delimiter, columns=site.columns)
    except ValidationError as error:
        raise InputError(f"{path}: {problem}" for problem in explain(error, Site)) from None
    unknown = [name for name in site.budget if name not in site.data]
    if unknown:
        raise InputError(
            f"{path}: budget.{name}: [data] has no such name{suggestion(name, site.data)}" for name in unknown
        )
    data = {name: anchored(files, path.parent) for name, files in site.data.items()}
    encoding = {"encoding": form.encoding} if "encoding" in site.given() else {}
    return site.model_copy(update={"kit": str(path.parent / site.kit), "data": data, **encoding})
