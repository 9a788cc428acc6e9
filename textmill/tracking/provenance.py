"""Logs what a run was made from: its resolved config, its data and the versions of its libraries."""

import os
import platform
from importlib import metadata

import yaml

from textmill import __version__
from textmill.config.overrides import overridden
from textmill.config.schema import flattened
from textmill.jobs.spec import JobSpec
from textmill.runtime.pod import KFP_ADDRESS_VARIABLE, kfp_run_url
from textmill.runtime.redaction import without_credentials
from textmill.tracking.runs import DESCRIPTION, KFP_URL, Run


def library_versions(*names: str) -> dict[str, str]:
    """Without a local suffix such as +cpu, which no package index would resolve."""
    return {name: metadata.version(name).partition("+")[0] for name in names}


def link_to_kfp(run: Run, job_id: str) -> None:
    """On a cluster, link the run to its KFP run: in a tag, and in the description that it has until the verdict."""
    if address := os.environ.get(KFP_ADDRESS_VARIABLE):
        url = kfp_run_url(address, job_id)
        run.set_tags({KFP_URL: url, DESCRIPTION: f"[The run in KFP](<{url}>)"})


def log_provenance(run: Run, spec: JobSpec) -> None:
    plan = spec.plan
    settled = {
        "model.revision": plan.base.revision,
        "model.max_length": plan.base.max_length,
        "data.positive": plan.snapshot.targets.positive,
        "select.metric": plan.metric,
        "gate.metric": spec.metrics.gate,
    }
    resolved = overridden(plan.settings, settled)
    run.log_params({key: value for key, value in flattened(resolved).items() if value not in (None, [], {})})
    document = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    run.client.log_text(run.id, without_credentials(document), "config.yaml")
    versions = library_versions("torch", "transformers", "mlflow", "kfp")
    versions |= {"textmill": __version__, "python": platform.python_version()}
    tags = {"mlflow.source.name": "textmill", "changed": str(plan.changes or "first run")}
    run.set_tags(tags | {f"version.{name}": version for name, version in versions.items()})
    run.log_dataset(spec.config.name, spec.config.data.train, plan.snapshot.fingerprint, plan.snapshot.rows)
