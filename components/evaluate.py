"""The KFP interface of the evaluate step."""

import shutil

from kfp.dsl import ClassificationMetrics, Dataset, Metrics, Output

from textmill.evaluation.figures import Figures
from textmill.steps.context import StepContext, step_context

# KFP keeps an artifact's metadata in a database column, which a larger matrix overflows.
_MOST_CLASSES_IN_KFP = 30


def evaluate(
    job: str,
    metrics: Output[Metrics],
    classification: Output[ClassificationMetrics],
    dataset: Output[Dataset],
    copy_files: bool = True,
) -> str:
    """Score the selected model and the champion on the test rows. Returns the job.

    Args:
        job: The output of select.
        dataset: The snapshot, as train.parquet, validation.parquet and test.parquet.
        copy_files: False leaves the dataset with only its metadata, whose `uri` names the files in the store.
            So does `report.examples: false`.
    """
    from textmill.components.evaluate import run

    return run(job, metrics, classification, dataset, copy_files, interface=2)


def run(
    job: str,
    metrics: Metrics,
    classification: ClassificationMetrics,
    dataset: Dataset | None = None,
    copy_files: bool = True,
    *,
    interface: int,
) -> str:
    """Run the evaluate step, fill in KFP's artifacts, and return the job's id."""
    with step_context("evaluate", job, interface) as context:
        from textmill.steps.evaluate import evaluate

        evaluation, figures = evaluate(context)
        _fill_metrics(evaluation.metrics, figures, metrics, classification)
        if dataset:
            _fill_dataset(dataset, context, copy_files)
        return job


def _fill_metrics(scores: dict[str, float], figures: Figures, metrics: Metrics, plots: ClassificationMetrics) -> None:
    """Log the test scores, the confusion matrix and the ROC curve, for KFP's UI."""
    for name, value in scores.items():
        metrics.log_metric(name, value)
    if figures.confusion and len(figures.confusion.labels) <= _MOST_CLASSES_IN_KFP:
        plots.log_confusion_matrix(figures.confusion.labels, figures.confusion.counts)
    if roc := figures.curves.get("roc"):
        plots.log_roc_curve(roc.x, roc.y, roc.thresholds)


def _fill_dataset(dataset: Dataset, context: StepContext, copy_files: bool) -> None:
    """Describe the snapshot in KFP's Dataset artifact, and with `copy_files` copy its files there."""
    config = context.spec.config
    snapshot = context.spec.plan.snapshot
    dataset.metadata |= {
        "name": config.name,
        "source": config.data.train,
        "fingerprint": snapshot.fingerprint,
        "uri": context.store.uri(context.store.require(snapshot.entry)),
        **{f"{split}_rows": rows for split, rows in snapshot.rows.items()},
    }
    if copy_files and config.report.examples:
        shutil.copytree(context.fetch(snapshot.entry), dataset.path, dirs_exist_ok=True)
