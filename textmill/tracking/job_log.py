"""Logs to a job's MLflow run what it was made from (config, data, library versions) and how its model scored."""

import os
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from typing import Any

import yaml

from textmill import __version__
from textmill.config.overrides import apply_overrides
from textmill.config.schema import flattened
from textmill.evaluation.figures import Figures
from textmill.jobs.records import Evaluation, Selection
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.environment import Environment
from textmill.runtime.pod import KFP_ADDRESS_VARIABLE, kfp_run_url
from textmill.runtime.redaction import without_credentials
from textmill.tracking.requirements import upload_text
from textmill.tracking.runs import DESCRIPTION, KFP_URL, Run, key_part

# More would bury the run's other metrics. evaluation.json has them all.
_MOST_CLASSES = 20


def library_versions(*names: str) -> dict[str, str]:
    """Return each library's installed version, without a suffix such as +cpu, which no package index resolves."""
    return {name: metadata.version(name).partition("+")[0] for name in names}


def link_to_kfp(run: Run, job_id: str) -> None:
    """On a cluster, link the run to its KFP run: in a tag, and in the description that it has until the verdict."""
    if address := os.environ.get(KFP_ADDRESS_VARIABLE):
        url = kfp_run_url(address, job_id)
        run.set_tags({KFP_URL: url, DESCRIPTION: f"[The run in KFP](<{url}>)"})


def log_provenance(environment: Environment, run: Run, spec: JobSpec) -> None:
    """Log the job's resolved config, its dataset and the versions of its libraries."""
    plan = spec.plan
    settled = {
        "model.revision": plan.base.revision,
        "model.max_length": plan.base.max_length,
        "data.positive": plan.snapshot.targets.positive,
        "select.metric": plan.metric,
        "gate.metric": spec.metrics.gate,
    }
    resolved = apply_overrides(plan.settings, settled)
    chosen = spec.choice(spec.config).config_keys()
    params = flattened(resolved) | chosen
    if spec.config.sweep:  # a parameter can't be changed, so these wait for `log_winner`
        params = {key: value for key, value in params.items() if key not in chosen and key not in spec.config.sweep}
    _log_params(run, params)
    document = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    upload_text(environment, run, without_credentials(document), "config.yaml")
    versions = library_versions("torch", "transformers", "mlflow", "kfp")
    versions |= {"textmill": __version__, "python": platform.python_version()}
    tags = {"mlflow.source.name": "textmill", "changed": str(plan.changes or "first run")}
    run.set_tags(tags | {f"version.{name}": version for name, version in versions.items()})
    run.log_dataset(spec.config.name, spec.config.data.train, plan.snapshot.fingerprint, plan.snapshot.rows)


def log_winner(run: Run, winner: TrialSpec) -> None:
    """Give a sweep's run the settings of the selected trial, and mark that among the trials' runs."""
    if not winner.overrides:
        return
    _log_params(run, winner.settings)
    if found := run.find_trial(winner.number):
        trial_run = Run(run.client, found.info.run_id)
        trial_run.set_tags({"selected": "true"})
        trial_run.rename(f"★ {winner.run_name}")


def _log_params(run: Run, params: Mapping[str, Any]) -> None:
    run.log_params({key: value for key, value in params.items() if value not in (None, [], {})})


def log_scores(run: Run, selection: Selection, evaluation: Evaluation, figures: Figures) -> None:
    """Log the test, validation, champion's and per-class scores, tag the best trial, and write evaluation.json."""
    uncalibrated = evaluation.uncalibrated
    groups: dict[str, dict[str, float]] = {
        "test": evaluation.metrics,
        "test_uncalibrated": {name: uncalibrated[name] for name in ("ece", "brier") if name in uncalibrated},
        "validation_best": selection.validation,
        "champion": evaluation.scoreboard.get("champion", {}),
    }
    if export := selection.export:
        groups["export"] = export.model_dump(exclude={"precision", "reason", "entry", "digest"})
    if len(figures.per_class) <= _MOST_CLASSES:
        for label, scores in figures.per_class.items():
            groups[f"test_class/{key_part(label)}"] = {name: scores[name] for name in scores if name != "rows"}
    metrics: dict[str, float] = {}
    for group, scores in groups.items():
        metrics |= {f"{group}/{name}": value for name, value in scores.items()}
    run.log_metrics(metrics)
    run.set_tags({"best.trial": selection.trial, "best.step": selection.step})
    details = evaluation.model_dump(mode="json", exclude={"entry", "identity"})
    details |= {name: value for name, value in asdict(figures).items() if name not in ("samples", "scatter")}
    run.client.log_dict(run.id, {"positive": selection.card.positive, **details}, "evaluation.json")
