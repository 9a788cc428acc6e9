"""Puts the review into MLflow: the description, the plots and report.html."""

import base64
from collections.abc import Mapping
from pathlib import Path

import jinja2
import pyarrow as pa

from textmill.config.sweep import trial_overrides
from textmill.deciding import Case
from textmill.evaluation.contest import CHALLENGER, CHAMPION, Contest
from textmill.records import Plan, Result, Trial
from textmill.redaction import without_credentials
from textmill.review import plots, summary, tables
from textmill.review.description import describe
from textmill.step import Step
from textmill.tasks import get_task
from textmill.tracking.runs import DESCRIPTION, KFP_URL
from textmill.trials import TrialPlan


def publish(step: Step, case: Case, result: Result) -> str:
    """Returns the report: one page that needs no script and no other file."""
    plan, selection, evaluation, contest, rows = case.plan, case.selection, case.evaluation, case.contest, case.rows
    numbers = range(len(trial_overrides(plan.config)))
    trials = {TrialPlan.of(step.job, number).title: step.job.load(Trial, number) for number in numbers}
    figures = get_task(plan.card.task).figures(contest.statistics[CHALLENGER], plan.snapshot.targets)
    images = {"test": plots.draw_figures(figures), "training": _curves(list(trials.values()), plan.metric)}

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda image: base64.b64encode(image).decode()
    page = templates.get_template("report.html.jinja").render(
        result=result,
        plan=plan,
        source=without_credentials(plan.config.data.train),
        title=summary.title(result),
        champion_notes=summary.champion_notes(result),
        scoreboard=summary.scoreboard(result, evaluation),
        scores=tables.scores(evaluation),
        calibration=tables.calibration(evaluation),
        classes=tables.classes(figures),
        slices=tables.slices(evaluation, plan.gate_metric),
        trials=tables.trials(plan, selection, trials),
        drift=plan.snapshot.drift and tables.drift(plan.snapshot.drift),
        examples=_examples(plan, contest, rows),
        samples=figures.samples if plan.config.report.examples else [],
        images=images,
    )

    run, folder = case.run, step.scratch / "review"
    (folder / "plots").mkdir(parents=True)
    (folder / "report.html").write_text(page, encoding="utf-8")
    for name, image in (images["test"] | images["training"]).items():
        (folder / "plots" / f"{name}.png").write_bytes(image)
    run.log_folder(folder)
    tags = {"decision": result.decision, "model.version": result.model.version}
    run.set_tags({DESCRIPTION: describe(result, evaluation, run.tags.get(KFP_URL)), **tags})
    run.client.update_run(run.id, name=f"v{result.model.version} {result.decision}")
    if found := result.comparison:
        run.log_figures({"gate/gain": found.gain, "gate/lower": found.lower, "gate/upper": found.upper})
    return page


def _curves(trials: list[Trial], metric: str) -> dict[str, bytes]:
    def series(key: str) -> plots.Series:
        points = [[point for point in trial.curves if key in point.values] for trial in trials]
        return {
            f"trial {number}": ([point.step for point in found], [point.values[key] for point in found])
            for number, found in enumerate(points)
        }

    keys: Mapping[str, str] = {
        "train/loss": "Training loss",
        "validation/loss": "Validation loss",
        f"validation/{metric}": f"Validation {metric}",
    }
    return {key.replace("/", "_"): plots.draw_steps(title, series(key)) for key, title in keys.items()}


def _examples(plan: Plan, contest: Contest, rows: pa.Table) -> list[tuple[str, int, summary.Table | None]]:
    """Each kind of row with its count, and the rows themselves if the config allows users' text."""
    task, targets = get_task(plan.card.task), plan.snapshot.targets
    own, champion = (
        task.answers(contest.statistics[name], rows, targets) if name in contest.statistics else None
        for name in (CHALLENGER, CHAMPION)
    )
    if own is None:
        return []
    kinds = {"Mistakes" if own.confidence is None else "Most confident mistakes": ~own.correct}
    if champion:
        kinds = {
            "Rows that the new model broke": contest.compared & champion.correct & ~own.correct,
            "Rows that the new model fixed": contest.compared & ~champion.correct & own.correct,
            **kinds,
        }
    shown = plan.config.report.examples
    return [
        (title, int(chosen.sum()), tables.examples(rows, chosen, own, champion) if shown else None)
        for title, chosen in kinds.items()
    ]
