"""The package as a newcomer meets it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import kit
import pytest

from fedweave.settings.site import Site

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_a_built_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    script = "import sys, fedweave.cli; assert fedweave.__file__.startswith(sys.argv.pop(1)); fedweave.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path, "demo", "--set", "training.rounds=4"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "synthetic" in done.stdout
    result = kit.result(tmp_path / "fedweave-demo")
    assert result["comparison"]["against_alone"]["outcome"] == "better"
    assert "synthetic" in (tmp_path / "fedweave-demo" / "report.html").read_text(encoding="utf-8")
    assert len(kit.predictions(tmp_path / "fedweave-demo")) == 4500


def test_help_loads_nothing_heavy():
    script = "import sys, fedweave.cli; print({'torch', 'numpy', 'pyarrow', 'nvflare'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_every_key_of_a_site_is_in_the_docs():
    page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    assert [key for key in Site.model_fields if not re.search(rf"`\[?{key}\]?`|^{key} =", page, re.MULTILINE)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
