"""The commands in the docs, typed into a folder with the files that each page speaks of."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import edge_toys
import graph_kit
import halves
import kit
import pytest
import rating_kit
import sensors
import small_keys
import typer.main
import views
from detection_kit import three_parties
from few_labels_kit import blobs

import fedweave
import fedweave.cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = ("Generation", "Few labels", "detection.md")


def blocks():
    """Each block of shell commands that call fedweave, without those that install it, with its page and section."""
    for page in PAGES:
        for section in page.read_text(encoding="utf-8").split("\n## "):
            title = "" if section.startswith("# ") else section.partition("\n")[0]
            for block in re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL):
                lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]
                lines = [line for line in lines if line and line[0] not in ("pip", "make")]
                if lines:
                    marks = [pytest.mark.slow] if (title or page.name) in SLOW else []
                    yield pytest.param(page.name, title, lines, id=f"{page.name} {title}".strip(), marks=marks)


def copy_first_job(page, files):
    """Save the first job that the page shows as job.toml, and the tables that it names."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    Path("job.toml").write_text(re.search(r"^```toml\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1], encoding="utf-8")
    for name, table in files.items():
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        save = table.to_parquet if path.suffix == ".parquet" else table.to_csv
        save(path, index=False)


def folders(parties, names):
    for name, tables in zip(names, parties.values(), strict=True):
        Path(name).mkdir()
        for key, table in tables.items():
            table.to_csv(f"{name}/{key}.csv", index=False)


def write_job(keys, name):
    kit.write_job(Path(), keys).rename(name)


def banks(_):
    folders(kit.toy(90).parties(), ["north", "south", "east"])


def job_of_banks(_):
    write_job(kit.job(kit.toy(90).parties()), "job.toml")


def job_of_tables(_):
    write_job(
        kit.job({name: {"table": blobs(60, 0, 20, seed)} for seed, name in enumerate("abc")}, "classification"),
        "job.toml",
    )


def clients(_):
    names = ["north/clients.csv", "south/2023.parquet", "south/2024.parquet"]
    tables = [blobs(60, 0, 0, seed, (0, 1)).drop(columns="split") for seed in range(3)]
    tables = [table.rename(columns={"label": "defaulted"}) for table in tables]
    copy_first_job("rows.md", dict(zip(names, tables, strict=True)))


def loans(_):
    parties, _ = views.table_views(300)
    copy_first_job(
        "vertical.md", {"bank/loans.csv": parties["a"]["table"], "agency/invoices.csv": parties["b"]["table"]}
    )


def bank_and_shop(_):
    parties, _ = halves.halves(20, 10)
    copy_first_job(
        "transfer.md", {"bank/customers.csv": parties["a"]["table"], "shop/customers.csv": parties["b"]["table"]}
    )


def payments(_):
    north = edge_toys.ratings(24, 150).parties()["a"]
    edges = north["edges"].rename(columns={"day": "timestamp"}).assign(rating=north["edges"].label)
    copy_first_job("edges.md", {"north/payments.csv": edges, "north/accounts.csv": north["nodes"]})


def nothing(_):
    pass


def graphs(_):
    folders(graph_kit.ring_parties(15), ["north", "south", "west"])


def films(_):
    folders({"all": {"ratings": rating_kit.ratings()}}, ["films"])


def road(_):
    folders({"all": dict(zip(("speeds", "edges"), sensors.road(12, 120), strict=True))}, ["sensors"])


def cameras(_):
    write_job(three_parties(Path.cwd()), "cameras.toml")


def labelled_rows(_):
    write_job({"task": "classification", "parties": {"all": {"table": blobs(150, 0, 60, 0)}}}, "pictures.toml")


def trained(_):
    tables = edge_toys.ratings(24, 150).parties()
    known = tables["a"]["edges"]
    source, target = known[known.src.isin(tables["a"]["nodes"].id)].iloc[0][["src", "dst"]]
    edges = {
        name: {key: table.replace({source: "1001", target: "2040"}) for key, table in party.items()}
        for name, party in zip(["north", "south", "east"], tables.values(), strict=True)
    }
    write_job(edge_toys.edge_job(edges), "edges.toml")
    nodes = {name: {"nodes": party["nodes"].replace({"n1": "1001"})} for name, party in kit.toy(60).parties().items()}
    write_job(kit.job(nodes), "job.toml")
    fedweave.run("edges.toml", "edge-run")
    fedweave.run("job.toml", "run")


def clone(request):
    request.getfixturevalue("real_data")
    shutil.copytree(ROOT / "examples", "examples")
    Path("benchmarks").symlink_to(ROOT / "benchmarks")


FILES = {
    "README.md": banks,
    "choosing.md": banks,
    "data.md": job_of_banks,
    "detection.md": cameras,
    "devices.md": nothing,
    "edges.md": payments,
    "graphs.md": graphs,
    "job-file.md": banks,
    "nodeformer.md": clone,
    "nodes.md": banks,
    "privacy.md": job_of_tables,
    "reasons.md": trained,
    "rows.md": clients,
    "runs.md": job_of_tables,
    "sealed.md": banks,
    "strategies.md": job_of_tables,
    "sweeps.md": job_of_tables,
    "transfer.md": bank_and_shop,
    "trust.md": job_of_banks,
    "vertical.md": loans,
    "Few labels": labelled_rows,
    "Forecasting": road,
    "Ratings": films,
}
"""By the title of a section or else by page, what writes the files that its commands need."""


def parse(words):
    command, words = typer.main.get_command(fedweave.cli.app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("fedweave", words)


def call(words):
    short = ["--set", "training.rounds=2"] * (words[0] in ("run", "demo"))
    assert not fedweave.cli.app([*words, *short], standalone_mode=False)


@pytest.mark.parametrize(("page", "section", "lines"), list(blocks()))
def test_the_commands_of_a_page_run(page, section, lines, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    # Its hosts and folders are the reader's. `tests/federation` takes these steps on loopback.
    # `tests/moments` takes the tutorial's, each of which needs those before it.
    if page in ("deployment.md", "tutorial.md"):
        for _, *words in lines:
            parse(words)
        return
    small_keys.use(monkeypatch)
    FILES.get(section, FILES[page])(request)
    for program, *words in lines:
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
            continue
        for later in {"latest.toml", "new.toml"} & set(words):
            shutil.copy("job.toml", later)
        call(words)
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()
    reports = [path.read_text(encoding="utf-8") for path in Path().glob("fedweave-demo*/report.html")]
    assert sum("synthetic" in report for report in reports) == sum(line[1] == "demo" for line in lines)


def test_the_results_page_names_every_benchmark_and_no_other():
    listed = subprocess.check_output([sys.executable, ROOT / "benchmarks" / "reproduce.py", "--list"], text=True)
    helpers = {"common", "reproduce", "pooled_pyg", "nodeformer_data", "bare", "flower"}
    scripts = {str(path.relative_to(ROOT)) for path in ROOT.glob("benchmarks/**/*.py") if path.stem not in helpers}
    assert set(re.findall(r"benchmarks/\S+", listed)) == scripts
