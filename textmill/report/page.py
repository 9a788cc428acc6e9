"""Renders report.html: one page that needs no script and no other file."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from textmill.evaluation.gate import Comparison
from textmill.report import summary, tables
from textmill.report.examples import example_table
from textmill.report.inputs import ReportInputs
from textmill.runtime.redaction import without_credentials
from textmill.tasks.answers import PREDICTIONS_FILE
from textmill.tracking import verdict
from textmill.tracking.registry import VersionFacts
from textmill.tracking.table_files import MOST_ROWS, table_path

_CHANGES_SHOWN = 3
_FEW_CLASSES = 10  # so few are shown in one table
_MOST_CLASSES = 100
_HEADINGS = {
    "broken_rows": "Rows that the new model broke",
    "fixed_rows": "Rows that the new model fixed",
    "mistakes": "The new model's mistakes",
    "worse_rows": "Rows on which the new model is further off",
    "better_rows": "Rows on which the new model is nearer",
    "largest_errors": "The new model's errors, largest first",
}


@dataclass(frozen=True)
class Images:
    """The plots of each part of the page, as PNG by name."""

    answers: dict[str, bytes]
    test: dict[str, bytes]
    training: dict[str, bytes]
    history: dict[str, bytes]


@dataclass(frozen=True)
class Examples:
    """Test rows of one kind."""

    heading: str
    count: int
    table: tables.Table | None
    """The first of them, if the config allows users' text."""
    artifact: str
    """The file that has them all."""


def render(inputs: ReportInputs, images: Images, samples: list[tuple[str, str]]) -> str:
    """Return the report's HTML."""
    spec = inputs.spec
    result = inputs.result
    evaluation = inputs.evaluation
    findings = inputs.findings
    drift = spec.plan.snapshot.drift
    scores_so_far = [VersionFacts.of(version).score_by(spec.metrics.gate) for version in inputs.versions]
    changed = findings.largest_changes(-1, _CHANGES_SHOWN) + findings.largest_changes(1, _CHANGES_SHOWN)[::-1]

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda image: base64.b64encode(image).decode()
    templates.filters["breakable"] = _breakable
    templates.filters["thousands"] = "{:,}".format
    return templates.get_template("report.html.jinja").render(
        result=result,
        plan=spec.plan,
        title=verdict.title(result),
        link=verdict.review_link(result),
        now=datetime.now(UTC),
        brief=summary.brief(inputs),
        champion_notes=verdict.champion_notes(result),
        scale=_gain_scale(result.comparison) if result.comparison else None,
        scoreboard=tables.scoreboard(result, evaluation),
        higher_is_better=spec.metrics.all[spec.metrics.gate].higher_is_better,
        has_unscored_version=None in scores_so_far,
        changed_classes=tables.classes(changed if len(findings.classes) > _FEW_CLASSES else []),
        classes=tables.classes(findings.classes[:_MOST_CLASSES]),
        class_count=len(findings.classes),
        has_few_classes=len(findings.classes) <= _FEW_CLASSES,
        classes_artifact=table_path("classes"),
        matrix=inputs.matrix,
        examples=_examples(inputs),
        samples=samples,
        slices=tables.slices(evaluation, spec.metrics.gate),
        source=without_credentials(spec.config.data.train),
        warnings=summary.other_warnings(result),
        drift=tables.drift(drift) if drift else None,
        steps=summary.next_steps(inputs),
        scores=tables.scores(evaluation),
        calibration=tables.calibration(evaluation),
        trials=tables.trials(spec.plan, inputs.selection, inputs.trials),
        images=images,
    )


def _breakable(text: str) -> Markup:
    """Return text as HTML whose lines may break after an underscore, which is what labels have for a space."""
    return escape(text).replace("_", Markup("_<wbr>"))


def _gain_scale(comparison: Comparison) -> dict[str, float]:
    """Return where the gain, its bounds and the least gain that passes lie along a bar, in percent."""
    values = {"lower": comparison.lower, "gain": comparison.gain, "upper": comparison.upper, "bar": -comparison.margin}
    left = min(values.values())
    width = max(values.values()) - left
    return {name: round(15 + 70 * (value - left) / width, 1) if width else 50 for name, value in values.items()}


def _examples(inputs: ReportInputs) -> list[Examples]:
    """Return the rows that got worse and better, and the challenger's mistakes, where rows have answers."""
    examples = []
    for kind, chosen in inputs.findings.notable.items():
        table = example_table(inputs.findings, chosen) if inputs.spec.config.report.examples else None
        artifact = table_path(kind) if len(chosen) <= MOST_ROWS else PREDICTIONS_FILE
        examples.append(Examples(_HEADINGS[kind], len(chosen), table, artifact))
    return examples
