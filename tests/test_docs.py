"""Checks that the manual matches the tree: its links, its source paths, its map and the config reference."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = (
    "textmill/",
    "pipelines/",
    "components/",
    "tests/",
    "benchmarks/",
    "examples/",
    "docs/",
    "k8s/",
    "images/",
    ".ci/",
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    """Return a page's text without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def quoted_words(text):
    """Return the words that stand between backticks."""
    return " ".join(re.findall(r"`([^`]+)`", text)).split()


def anchors(page):
    """Return the anchor that GitHub gives each heading of a page."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_config_reference_is_what_the_schema_says():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_config.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run `make docs`"


@every_page
def test_links_lead_somewhere(page):
    broken = []
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(target)
    assert broken == []


@every_page
def test_source_paths_exist(page):
    words = quoted_words(prose(page))
    paths = [word for word in words if word.startswith(SOURCE_FOLDERS)]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    # A shorter path, such as `task.py`, has to be the end of some source file's.
    sources = [path for folder in SOURCE_FOLDERS for path in ROOT.glob(f"{folder}**/*.py")]
    short_paths = [word for word in words if Path(word).suffix == ".py" and word not in paths]
    assert [path for path in short_paths if not any(source.match(path) for source in sources)] == []


@every_page
def test_source_paths_in_commands_exist(page):
    commands = " ".join(re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    paths = [word for word in re.split(r"[\s=]+", commands) if word.startswith(SOURCE_FOLDERS)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_map_has_every_layer_in_order_and_its_main_files_exist():
    section = prose(ROOT / "docs" / "architecture.md").split("## Map of the modules")[1].split("\n## ")[0]
    layers = []
    for folder, main_files in re.findall(r"^\| `(\S+)` \|.*\|(.*)\|$", section, re.MULTILINE):
        assert [name for name in quoted_words(main_files) if not (ROOT / folder / name).exists()] == [], folder
        layers.append(folder.removeprefix("textmill/").removesuffix(".py").split("/")[0])
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    assert list(dict.fromkeys(layers)) == " | ".join(contract["layers"]).split(" | ")


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for top in ("textmill", "components", "pipelines") for path in ROOT.glob(f"{top}/**/*.py")}
    names = {".".join(folder.relative_to(ROOT).parts) for folder in folders}
    assert {name if name.startswith("textmill") else f"textmill.{name}" for name in names} <= set(listed)
