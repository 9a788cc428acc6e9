"""Writes the README of a plain folder: a model card with its data, scores and limits, and how to load it."""

import pkgutil
from pathlib import Path

import jinja2

from textmill.data.profile import PROFILE_FILE, Profile
from textmill.runtime.redaction import without_credentials
from textmill.runtime.text import escape_markdown, listed
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tracking.registry import Registry, VersionFacts

_MOST_CLASSES = 30


def readme(registry: Registry, name: str, version: int, source: Path, card: ModelCard, was_int8: bool) -> str:
    """Return the README of a version whose files are in `source`. `card` is that of the plain folder."""
    registered = registry.client.get_model_version(name, str(version))
    run = registry.find_run(str(registered.run_id))
    params, metrics = (run.data.params, run.data.metrics) if run else ({}, {})
    facts = VersionFacts.of(registered)
    scores = {key.removeprefix("test/"): value for key, value in metrics.items() if key.startswith("test/")}
    if facts.metric and facts.score is not None:
        scores[facts.metric] = facts.score
    profile = Profile.model_validate_json((source / PROFILE_FILE).read_bytes())
    task = get_task(card.task, card.options)
    serving = task.serving(card)

    package = Path(__file__).parent.parent
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"text": escape_markdown, "listed": listed, "literal": repr}
    return templates.get_template("export/README.md.jinja").render(
        name=name,
        version=version,
        card=card,
        was_int8=was_int8,
        facts=facts,
        profile=profile,
        data=without_credentials(params.get("data.train", "")),
        start=without_credentials(params.get("model.name", "")),
        scores=scores,
        classes=profile.classes if len(profile.classes) <= _MOST_CLASSES else {},
        auto_class=pkgutil.resolve_name(serving.network).model_class.__name__,
        example=serving.example,
        usage=f"tasks/{card.task.replace('-', '_')}/usage.md.jinja",
    )
