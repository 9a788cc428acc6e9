"""Scores the selected model, the champion and the baselines on the same test rows."""

import shutil

from kfp.dsl import ClassificationMetrics, Dataset, Metrics, Output

from textmill.evaluation.figures import Figures
from textmill.progress import announce
from textmill.records import Plan, Selection
from textmill.step import Step, running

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
    with running("evaluate", job, interface) as step:
        step.require_mlflow()
        announce("Scoring the test rows")
        from textmill.examination import Examination
        from textmill.tracking.runs import Run
        from textmill.tracking.trial_log import deliver_trials

        plan = step.job.load(Plan)
        tracked, examination = Run.attach(step.site, plan.run_id), Examination(step, plan, step.job.load(Selection))
        deliver_trials(tracked, step.job)
        evaluation, contest = examination.before_promotion() or examination.run()
        _to_kfp(evaluation.metrics, examination.record(tracked, evaluation, contest), metrics, classification)
        if dataset:
            _fill_dataset(dataset, step, plan, copy_files)
        return job


def _fill_dataset(dataset: Dataset, step: Step, plan: Plan, copy_files: bool) -> None:
    snapshot = plan.snapshot
    dataset.metadata |= {
        "name": plan.config.name,
        "source": plan.config.data.train,
        "fingerprint": snapshot.fingerprint,
        "uri": step.store.uri(step.store.require(snapshot.entry)),
        **{f"{split}_rows": rows for split, rows in snapshot.rows.items()},
    }
    if copy_files:
        shutil.copytree(step.store.fetch(snapshot.entry, step.scratch), dataset.path, dirs_exist_ok=True)


def _to_kfp(scores: dict[str, float], figures: Figures, metrics: Metrics, plots: ClassificationMetrics) -> None:
    for name, value in scores.items():
        metrics.log_metric(name, value)
    if figures.confusion and len(figures.confusion.labels) <= _MOST_CLASSES_IN_KFP:
        plots.log_confusion_matrix(figures.confusion.labels, figures.confusion.counts)
    if roc := figures.curves.get("roc"):
        plots.log_roc_curve(roc.x, roc.y, roc.thresholds)
