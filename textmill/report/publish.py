"""Puts the review into MLflow: the run's name and description, report.html, its plots and the table of classes."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from textmill.evaluation.paired import CHALLENGER
from textmill.jobs.records import Trial
from textmill.report import page, plots, summary
from textmill.report.findings import ClassScore
from textmill.report.inputs import ReportInputs
from textmill.tracking.events import events_of
from textmill.tracking.runs import DESCRIPTION, RUN_DECISION, VERSION, Run
from textmill.tracking.standing import mark_run
from textmill.tracking.table_files import log_with_tables, write_table


def publish(run: Run, inputs: ReportInputs, folder: Path) -> str:
    """Log the review to the run, by way of `folder`, and return the report."""
    spec = inputs.spec
    result = inputs.result
    figures = spec.figures(inputs.results.statistics[CHALLENGER])
    images = page.Images(
        answers={"predicted_against_true": plots.draw_scatter(figures.scatter)} if figures.scatter else {},
        test={name: plots.draw_curve(curve) for name, curve in figures.curves.items()},
        training=_draw_training_curves(list(inputs.trials.values()), spec.plan.metric),
        history={"history": plots.draw_history(inputs.versions, spec.metrics.gate)} if len(inputs.versions) > 1 else {},
    )
    report = page.render(inputs, images, figures.samples)

    (folder / "plots").mkdir(parents=True)
    (folder / "report.html").write_text(report, encoding="utf-8")
    files = images.answers | images.test | images.training | images.history
    # The page has the matrix as a table, since a browser has fonts for any label.
    if inputs.matrix:
        files["confusion_matrix"] = plots.draw_confusion(inputs.matrix)
    for name, image in files.items():
        (folder / "plots" / f"{name}.png").write_bytes(image)
    if inputs.findings.classes:
        write_table(folder, "classes", _columns_of(inputs.findings.classes))
    log_with_tables(run, folder)

    version = result.model.version
    run.set_tags({DESCRIPTION: summary.run_description(inputs), RUN_DECISION: result.decision, VERSION: version})
    run.name_after(version, result.decision)
    mark_run(run, version, events_of(inputs.versions))  # on a retry, someone may have overruled the verdict already
    if found := result.comparison:
        run.log_metrics({"gate/gain": found.gain, "gate/lower": found.lower, "gate/upper": found.upper})
    return report


def _columns_of(classes: list[ClassScore]) -> dict[str, list[object]]:
    """Return the classes' scores as the columns of a table. Those about the champion are left out if there is none."""
    names = ["name", "rows", "f1", "champion_f1", "change", "precision", "recall", "taken_for", "times_taken"]
    if classes[0].champion_f1 is None:
        names = [name for name in names if name not in ("champion_f1", "change")]
    rows: list[dict[str, Any]] = [
        asdict(score) | {"change": score.change, "taken_for": score.taken_for or ""} for score in classes
    ]
    return {
        name: [round(row[name], 3) if isinstance(row[name], float) else row[name] for row in rows] for name in names
    }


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
