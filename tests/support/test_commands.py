"""The commands in the docs, typed into a folder with the files that each page speaks of."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import edge_toys
import graph_kit
import kit
import pytest
import rating_kit
import sensors
import typer.main
from detection_kit import three_parties
from few_labels_kit import blobs

import fedweave
import fedweave.cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks():
    """Each page's blocks of shell commands that call fedweave, without those that install it."""
    for page in PAGES:
        found = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
        for number, block in enumerate(found):
            lines = [shlex.split(line, comments=True) for line in block.splitlines()]
            if lines := [line for line in lines if line[0] not in ("pip", "make")]:
                yield pytest.param(page.name, lines, id=f"{page.name}-{number}")


def folders(parties, names):
    for name, tables in zip(names, parties.values(), strict=True):
        Path(name).mkdir()
        for key, table in tables.items():
            table.to_csv(f"{name}/{key}.csv", index=False)


def write_job(keys, name):
    kit.write_job(Path(), keys).rename(name)


def banks(_):
    folders(kit.toy(90).parties(), ["north", "south", "east"])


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
    "graphs.md": graphs,
    "recommend.md": films,
    "forecasting.md": road,
    "detection.md": cameras,
    "few-labels.md": labelled_rows,
    "nodes.md": trained,
    "nodeformer.md": clone,
}


def parse(words):
    command, words = typer.main.get_command(fedweave.cli.app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("fedweave", words)


def call(words):
    short = ["--set", "training.rounds=2"] * (words[0] in ("run", "demo"))
    assert not fedweave.cli.app([*words, *short], standalone_mode=False)


@pytest.mark.parametrize(("page", "lines"), list(blocks()))
def test_the_commands_of_a_page_run(page, lines, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if (
        page == "deployment.md"
    ):  # Its hosts and folders are the reader's. `tests/federation` takes these steps on loopback.
        for _, *words in lines:
            parse(words)
        return
    FILES[page](request)
    for program, *words in lines:
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
            continue
        for later in {"latest.toml", "new.toml"} & set(words):
            shutil.copy("job.toml", later)
        call(words)
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()


@pytest.mark.parametrize("name", ["vertical", "few-labels", "detect"])
def test_a_demo_that_no_other_test_runs(name, tmp_path):
    call(["demo", name, "--out", str(tmp_path / "demo")])
    assert "synthetic" in (tmp_path / "demo" / "report.html").read_text(encoding="utf-8")


def test_the_results_page_names_every_benchmark_and_no_other():
    listed = subprocess.check_output([sys.executable, ROOT / "benchmarks" / "reproduce.py", "--list"], text=True)
    helpers = {"common", "reproduce", "pooled_pyg", "nodeformer_data", "bare", "flower"}
    scripts = {str(path.relative_to(ROOT)) for path in ROOT.glob("benchmarks/**/*.py") if path.stem not in helpers}
    assert set(re.findall(r"benchmarks/\S+", listed)) == scripts
