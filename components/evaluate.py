"""Scores the selected model on the test rows."""

import json
from dataclasses import asdict

from kfp.dsl import ClassificationMetrics, Metrics, Output

from textmill.evaluation.figures import Figures
from textmill.progress import announce
from textmill.records import Evaluation, Plan, Selection
from textmill.step import Step, running
from textmill.store.entries import content_key
from textmill.tasks import get_task

_LOGIC = 1
# KFP keeps an artifact's metadata in a database column, which a larger matrix overflows.
_MOST_CLASSES_IN_KFP = 30


def evaluate(job: str, metrics: Output[Metrics], classification: Output[ClassificationMetrics]) -> str:
    """Score the selected model on the test rows. Returns the job.

    Args:
        job: The output of select.
    """
    from textmill.components.evaluate import run

    return run(job, metrics, classification, interface=1)


def run(job: str, metrics: Metrics, classification: ClassificationMetrics, *, interface: int) -> str:
    with running("evaluate", job, interface) as step:
        announce("Scoring the test rows")
        import pyarrow.parquet as pq

        from textmill.evaluation.scores import defined, load_arrays, save_arrays, score

        plan, selection = step.job.load(Plan), step.job.load(Selection)
        task, targets = get_task(plan.card.task), plan.snapshot.targets
        rows = pq.read_table(step.store.fetch(plan.snapshot.entry, step.scratch, ["test.parquet"]) / "test.parquet")
        key = content_key("outputs", _LOGIC, selection.checkpoint, plan.snapshot.digest)
        if step.store.find_intact(key, step.scratch) is None:
            from textmill.training.hardware import require_gpus, respect_cpu_limit

            require_gpus()
            respect_cpu_limit()
            weights = step.store.fetch(selection.checkpoint, step.scratch)
            (step.scratch / "scored").mkdir()
            outputs = task.modelling().infer(weights, rows, selection.card, "Scoring the test rows")
            save_arrays(step.scratch / "scored" / "test.npz", outputs)
            step.store.add(key, step.scratch / "scored")
        outputs = load_arrays(step.store.fetch(key, step.scratch) / "test.npz")
        statistics = task.statistics(outputs, rows, selection.card, targets)
        scores, figures = defined(score(task.metrics(targets), statistics)), task.figures(statistics, targets)
        _to_kfp(scores, figures, metrics, classification)
        _to_mlflow(step, plan, selection, scores, figures)
        step.job.save(Evaluation(entry=key, metrics=scores))
        return job


def _to_kfp(scores: dict[str, float], figures: Figures, metrics: Metrics, plots: ClassificationMetrics) -> None:
    for name, value in scores.items():
        metrics.log_metric(name, value)
    if figures.confusion and len(figures.confusion.labels) <= _MOST_CLASSES_IN_KFP:
        plots.log_confusion_matrix(figures.confusion.labels, figures.confusion.counts)
    if roc := figures.curves.get("roc"):
        plots.log_roc_curve(roc.x, roc.y, roc.thresholds)


def _to_mlflow(step: Step, plan: Plan, selection: Selection, scores: dict[str, float], figures: Figures) -> None:
    from textmill.evaluation.plots import draw_figures
    from textmill.tracking.runs import Run

    folder = step.scratch / "artifacts"
    (folder / "plots").mkdir(parents=True)
    for name, image in draw_figures(figures).items():
        (folder / "plots" / f"{name}.png").write_bytes(image)
    details = {"positive": plan.card.positive, "metrics": scores, **asdict(figures)}
    (folder / "evaluation.json").write_text(json.dumps(details, ensure_ascii=False), encoding="utf-8")
    run = Run.attach(step.site, plan.run_id)
    run.log_folder(folder)
    run.log_points({f"test/{name}": value for name, value in scores.items()})
    run.log_points({f"selected/{name}": value for name, value in selection.validation.items()})
    run.set_tags({"best.trial": selection.trial, "best.step": selection.step})
    run.flush()
