"""A reviewer's browser, in the real MLflow UI."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")

PANE = 869
"""How wide MLflow shows an artifact, in a laptop's window."""
_WINDOW = {"width": 1398, "height": 900}

# The elements that reach past the page's edge, or whose text reaches past their own.
_CUT_OFF = """() => [...document.querySelectorAll("body *")]
    .filter(part => part.checkVisibility())
    .filter(part => {
        const box = part.getBoundingClientRect();
        const overflows = part instanceof HTMLElement && part.clientWidth && part.scrollWidth > part.clientWidth + 1;
        return overflows || box.left < 0 || box.right > document.documentElement.clientWidth;
    })
    .map(part => part.outerHTML.slice(0, 200))"""


@contextlib.contextmanager
def open_page():
    """Yields a page of a browser that resolves no name, so that it reaches only 127.0.0.1."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[only_loopback])
        page = browser.new_page(viewport=_WINDOW)
        page.set_default_timeout(30_000)
        yield page


def unfold(frame):
    frame.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")


def cut_off(frame):
    """The parts of a report that don't fit, with all of it unfolded."""
    unfold(frame)
    return frame.evaluate(_CUT_OFF)


def table_rows(table):
    """The rows of the table that a locator finds, each as a dict by the table's head."""
    head, *rows = table.evaluate("table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))")
    return [dict(zip(head, row, strict=True)) for row in rows]


class Reviewer:
    """Goes through the UI at `address`. With SCREENSHOTS set to a folder, it leaves a picture of each page there."""

    def __init__(self, page, address):
        self.page, self.address = page, address
        page.goto(address)
        page.click('[data-component-id="mlflow.assistant.chat_panel.close"]')  # it opens on the first visit

    def follow(self, link):
        """Open a link as one does from a terminal, and not by a step within the UI."""
        self.page.goto("about:blank")
        self.page.goto(link)

    def open(self, route):
        self.follow(f"{self.address}/#/{route}?workflowType=machine_learning")

    def open_run(self, run, tab=""):
        self.open(f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}{tab}")

    def open_artifact(self, run, path):
        self.open_run(run, f"/artifacts/{path}")

    def open_report(self, run):
        """Returns the frame in which MLflow shows the run's report."""
        self.open_artifact(run, "report.html")
        self.page.frame_locator("iframe").locator("h1").wait_for()
        return self.page.query_selector("iframe").content_frame()

    def sees(self, text):
        """Waits for an element with this text, and returns all of its text."""
        return self.page.get_by_text(text).first.inner_text()

    def screenshot(self, name, height=900):
        if folder := os.environ.get("SCREENSHOTS"):
            size = self.page.viewport_size
            self.page.set_viewport_size(size | {"height": height})
            self.page.wait_for_timeout(1000)
            self.page.screenshot(path=Path(folder, f"{name}.png"))
            self.page.set_viewport_size(size)
