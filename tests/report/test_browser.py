import shutil

import pytest
from playwright.sync_api import sync_playwright
from report.example_results import AWKWARD_NAMES, at_site, awkward, continued, crowd, example

from fedweave.runs.outputs import render, verdict

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
BACKGROUND = "getComputedStyle(document.body).backgroundColor"


@pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")
def test_the_page_in_a_real_browser(tmp_path):
    results = {
        "awkward": awkward(),
        "crowd": crowd(14, metric="rmse", unit=1e8),
        "site": at_site(awkward(), AWKWARD_NAMES[1]),
        "continued": continued(model_version="3fa9c1"),
        "plain": example(),
    }
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))

        for name, result in results.items():
            path = tmp_path / f"{name}.html"
            path.write_text(render(result), encoding="utf-8")
            requests.clear()
            page.goto(path.as_uri())

            assert requests == [path.as_uri()]
            assert page.locator("main").inner_text().startswith(verdict(result)[0])
            assert page.locator("img, script").count() == 0
            if name == "awkward":
                assert set(AWKWARD_NAMES) <= set(page.locator("#parties bdi").all_inner_texts())

            page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
            for width in (320, 375, 900, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, name
                assert page.locator("td.plot svg").first.bounding_box()["width"] > 150, (name, width)

        light = page.evaluate(BACKGROUND)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(BACKGROUND) != light
        assert complaints == []
