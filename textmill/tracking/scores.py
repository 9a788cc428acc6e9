"""Logs an evaluation: its headline numbers as metrics, and all of it as evaluation.json."""

from dataclasses import asdict

from textmill.evaluation.figures import Figures
from textmill.jobs.records import Evaluation, Selection
from textmill.tracking.runs import Run, key_part

# More would bury the run's other metrics. evaluation.json has them all.
_MOST_CLASSES = 20


def log_scores(run: Run, selection: Selection, evaluation: Evaluation, figures: Figures) -> None:
    groups: dict[str, dict[str, float]] = {
        "test": evaluation.metrics,
        "test_uncalibrated": {
            name: evaluation.uncalibrated[name] for name in ("ece", "brier") if name in evaluation.uncalibrated
        },
        "validation_best": selection.validation,
        "champion": evaluation.scoreboard.get("champion", {}),
    }
    if len(figures.per_class) <= _MOST_CLASSES:
        for label, scores in figures.per_class.items():
            groups[f"test_class/{key_part(label)}"] = {name: scores[name] for name in scores if name != "rows"}
    run.log_figures({f"{group}/{name}": value for group, scores in groups.items() for name, value in scores.items()})
    run.set_tags({"best.trial": selection.trial, "best.step": selection.step})
    details = evaluation.model_dump(mode="json", exclude={"entry", "identity"})
    details |= {name: value for name, value in asdict(figures).items() if name != "samples"}
    run.client.log_dict(run.id, {"positive": selection.card.positive, **details}, "evaluation.json")
