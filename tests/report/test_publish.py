"""The report in a real browser, and the description through a real Markdown renderer."""

import html
import re
import shutil
from pathlib import Path

import mlflow
import pytest
from markdown_it import MarkdownIt

from support.browser import cut_off, needs_chromium, open_page, table_rows, unfold
from support.mill import QUICK
from support.rows import make_rows
from textmill.runtime.text import escape_markdown
from textmill.tracking.runs import key_part

LABELS = {"negative": "<script>alert(1)</script> $x$ $\\frac$", "positive": "[bold]é/../*ü* | `a`"}
MARK = "<img src=x onerror=alert(2)> confidential"
HEADER = ("text", "label", "shop")


def rows(count, seed=0):
    return [
        (f"{text} {MARK}", LABELS[label], f"<b>shop {len(text) % 2}") for text, label in make_rows(count, seed=seed)
    ]


@pytest.mark.xdist_group("review")
class TestARejectedModel:
    @pytest.fixture(scope="class")
    @classmethod
    def mill(cls, new_mill):
        with pytest.MonkeyPatch.context() as patch:
            mill = new_mill(patch)
            mill.write(rows(500), header=HEADER)
            mill.run({"data.slices": ["shop"]})
            mill.result = mill.run(
                QUICK | {"data.slices": ["shop"], "gate.max_slice_drop": 0.1, "gate.min_slice_rows": 20}
            )
            yield mill

    def test_the_description_opens_with_the_verdict_and_one_table(self, mill):
        run = mill.mlflow.get_run(mill.result.run_id)
        page = MarkdownIt("commonmark").enable("table").render(run.data.tags["mlflow.note.content"])
        assert page.startswith("<p><strong>Rejected: reviews version 2.</strong> Where shop is '&lt;b&gt;shop ")
        contestants = re.findall(r"<tr>\s*<td[^>]*>([^<]+)", page)
        assert contestants == ["challenger (v2)", "champion (v1)", "majority baseline", "TF-IDF baseline"]
        assert repr(mill.result.positive) in html.unescape(page)
        assert not re.search("<(script|em|code|b)>", page)
        assert sum(key.startswith("test_class/") for key in run.data.metrics) == 6

    def test_kfp_gets_the_same_report_as_mlflow(self, mill):
        assert mill.report_file.read_text() == mlflow.artifacts.load_text(f"runs:/{mill.result.run_id}/report.html")

    @needs_chromium
    def test_the_report_opens_alone_in_a_browser_and_shows_text_as_text(self, mill, tmp_path):
        report, happened = Path(shutil.copy(mill.report_file, tmp_path / "report.html")), []
        with open_page() as page:
            page.on("dialog", happened.append)
            page.on("request", lambda request: happened.append(request.url))
            page.goto(report.as_uri())
            assert page.inner_text("h1") == "Rejected: reviews version 2"
            unfold(page)
            text = page.inner_text("body")
            assert all(part in text for part in (MARK, *LABELS.values(), "<b>shop 1", "text length", "temperature"))
            broke = table_rows(page.locator("h3:has-text('broke') + table"))[0]
            assert {broke["Champion (right)"], broke["Challenger"]} == set(LABELS.values())
            drawn = page.eval_on_selector_all("img", "all => all.filter(img => img.naturalWidth).map(img => img.alt)")
            assert {"history", "roc", "precision recall", "reliability", "train loss"} <= set(drawn)
            assert page.locator("script, b").count() == 0
            for width, media in [(625, "screen"), (1920, "screen"), (680, "print")]:  # 680 is A4 within its margins
                page.set_viewport_size({"width": width, "height": 900})
                page.emulate_media(media=media)
                assert cut_off(page) == []
        assert happened == [report.as_uri()]


def test_without_examples_no_text_reaches_mlflow_or_kfp(mill):
    twice = [(text, label, "x") for text, _, _ in rows(3) for label in LABELS.values()]
    mill.write(rows(300) + twice, header=HEADER)
    result = mill.run(QUICK | {"report.examples": False, "data.label": "label"})
    assert any("conflict" in warning for warning in result.warnings)
    home = mill.environment.home
    files = [
        home / "mlflow.db",
        mill.report_file,
        *(path for path in (home / "artifacts").rglob("*") if path.is_file()),
    ]
    assert len(files) > 15
    assert [path for path in files if b"confidential" in path.read_bytes()] == []


@pytest.mark.parametrize(
    "text", ["a_b _c_ __d__", "![x](y) <!-- -->", "http://a.example www.b.example", "&amp; ~~x~~ \\*"]
)
def test_markdown_shows_escaped_text_as_it_is(text):
    assert MarkdownIt("commonmark").enable("strikethrough").renderInline(escape_markdown(text)) == html.escape(
        text, quote=False
    )


def test_any_label_is_a_distinct_mlflow_key():
    labels = ["spam", "a b", "a/b", "a_b", "..", "é", "ü", "", "x" * 300, "x" * 301, *LABELS.values()]
    keys = [key_part(label) for label in labels]
    assert (keys[0], len({key.lower() for key in keys})) == ("spam", len(labels))
    assert all(re.fullmatch(r"[\w-]{1,50}", key, re.ASCII) for key in keys)
