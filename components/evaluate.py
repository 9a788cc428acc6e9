"""Scores the selected model, the champion and the baselines on the same test rows."""

from kfp.dsl import ClassificationMetrics, Metrics, Output

from textmill.evaluation.figures import Figures
from textmill.progress import announce
from textmill.records import Plan, Selection
from textmill.step import running

# KFP keeps an artifact's metadata in a database column, which a larger matrix overflows.
_MOST_CLASSES_IN_KFP = 30


def evaluate(job: str, metrics: Output[Metrics], classification: Output[ClassificationMetrics]) -> str:
    """Score the selected model and the champion on the test rows. Returns the job.

    Args:
        job: The output of select.
    """
    from textmill.components.evaluate import run

    return run(job, metrics, classification, interface=1)


def run(job: str, metrics: Metrics, classification: ClassificationMetrics, *, interface: int) -> str:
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
        return job


def _to_kfp(scores: dict[str, float], figures: Figures, metrics: Metrics, plots: ClassificationMetrics) -> None:
    for name, value in scores.items():
        metrics.log_metric(name, value)
    if figures.confusion and len(figures.confusion.labels) <= _MOST_CLASSES_IN_KFP:
        plots.log_confusion_matrix(figures.confusion.labels, figures.confusion.counts)
    if roc := figures.curves.get("roc"):
        plots.log_roc_curve(roc.x, roc.y, roc.thresholds)
