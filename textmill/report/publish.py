"""Puts the review into MLflow: the description, the plots and report.html."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pyarrow as pa

from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults
from textmill.jobs.records import Evaluation, Result, Selection, Trial
from textmill.jobs.spec import JobSpec
from textmill.report import plots, summary, tables
from textmill.runtime.redaction import without_credentials
from textmill.tracking.runs import DESCRIPTION, KFP_URL, Run


@dataclass(frozen=True)
class ReportInputs:
    """All that a report shows."""

    spec: JobSpec
    result: Result
    selection: Selection
    evaluation: Evaluation
    results: PairedResults
    test_rows: pa.Table
    trials: dict[str, Trial]
    """By title, in their order."""


def publish(run: Run, inputs: ReportInputs, folder: Path) -> str:
    """Log the report, its plots and the description to the run, by way of `folder`, and return the report.

    The report is one page that needs no script and no other file.
    """
    spec = inputs.spec
    plan = spec.plan
    result = inputs.result
    evaluation = inputs.evaluation
    figures = spec.figures(inputs.results.statistics[CHALLENGER])
    images = {
        "test": plots.draw_figures(figures),
        "training": _draw_training_curves(list(inputs.trials.values()), plan.metric),
    }

    drift = plan.snapshot.drift

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda image: base64.b64encode(image).decode()
    page = templates.get_template("report.html.jinja").render(
        result=result,
        plan=plan,
        source=without_credentials(spec.config.data.train),
        title=summary.title(result),
        warnings=summary.other_warnings(result),
        doubtful_note=summary.doubtful_note(result.doubtful_labels or 0),
        champion_notes=summary.champion_notes(result),
        scoreboard=summary.scoreboard(result, evaluation),
        scores=tables.scores(evaluation),
        calibration=tables.calibration(evaluation),
        classes=tables.classes(figures),
        slices=tables.slices(evaluation, spec.metrics.gate),
        trials=tables.trials(plan, inputs.selection, inputs.trials),
        drift=tables.drift(drift) if drift else None,
        examples=_examples(spec, inputs.results, inputs.test_rows),
        samples=figures.samples,
        images=images,
    )

    (folder / "plots").mkdir(parents=True)
    (folder / "report.html").write_text(page, encoding="utf-8")
    for name, image in (images["test"] | images["training"]).items():
        (folder / "plots" / f"{name}.png").write_bytes(image)
    run.log_folder(folder)
    tags = {"decision": result.decision, "model.version": result.model.version}
    run.set_tags({DESCRIPTION: summary.run_description(result, evaluation, run.tags.get(KFP_URL)), **tags})
    run.client.update_run(run.id, name=f"v{result.model.version} {result.decision}")
    if found := result.comparison:
        run.log_metrics({"gate/gain": found.gain, "gate/lower": found.lower, "gate/upper": found.upper})
    return page


def _draw_training_curves(trials: list[Trial], metric: str) -> dict[str, bytes]:
    """Return a PNG of each loss and of the selection metric, with one line for each trial."""
    titles = {
        "train/loss": "Training loss",
        "validation/loss": "Validation loss",
        f"validation/{metric}": f"Validation {metric}",
    }
    images = {}
    for key, title in titles.items():
        series = {}
        for number, trial in enumerate(trials):
            points = [point for point in trial.curves if key in point.values]
            series[f"trial {number}"] = ([point.step for point in points], [point.values[key] for point in points])
        images[key.replace("/", "_")] = plots.draw_steps(title, series)
    return images


def _examples(spec: JobSpec, results: PairedResults, rows: pa.Table) -> list[tuple[str, int, summary.Table | None]]:
    """Return the title and count of each kind of example, with a table if the config allows users' text."""
    challenger = spec.task.answers(results.statistics[CHALLENGER], rows, spec.targets)
    if challenger is None:
        return []
    champion = None
    if CHAMPION in results.statistics:
        champion = spec.task.answers(results.statistics[CHAMPION], rows, spec.targets)

    kinds = {}
    if champion:
        kinds["Rows that the new model broke"] = results.compared & champion.correct & ~challenger.correct
        kinds["Rows that the new model fixed"] = results.compared & ~champion.correct & challenger.correct
    mistakes = "Mistakes" if challenger.confidence is None else "Most confident mistakes"
    kinds[mistakes] = ~challenger.correct
    examples = []
    for title, chosen in kinds.items():
        table = tables.examples(rows, chosen, challenger, champion) if spec.config.report.examples else None
        examples.append((title, int(chosen.sum()), table))
    return examples
