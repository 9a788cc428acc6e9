"""The DAG. A laptop and a cluster run this same graph; only the placement of its steps differs."""

import json
from collections.abc import Callable
from typing import Any

from kfp import dsl

from textmill.components import Steps


def build_pipeline(
    name: str,
    config_json: str,
    steps: Steps,
    *,
    place: Callable[[str, Any], None] | None = None,
    parallelism: int = 1,
    job_id: str = dsl.PIPELINE_JOB_ID_PLACEHOLDER,
    pipeline_root: str | None = None,
    copy_artifacts: bool = False,
) -> Any:
    """Return the KFP pipeline, with `config_json` as its default config. It has the export step if that needs it.

    `place(step, task)` gives each task its resources and environment. `parallelism` is the number of trials at once.
    """

    exports = bool(json.loads(config_json).get("export", {}).get("format"))

    def add(step: str, **arguments: Any) -> Any:
        task = getattr(steps, step)(**arguments)
        # KFP's cache keys on parameters, and would miss that the data behind a URI has changed.
        task.set_caching_options(False)
        if place:
            place(step, task)
        return task

    @dsl.pipeline(name=name, pipeline_root=pipeline_root)  # type: ignore[untyped-decorator]
    def retrain(config: str = config_json, overrides: str = "", force: bool = False) -> None:
        """Retrain a text model, and promote it if it beats the one in production.

        Args:
            config: The textmill config, as JSON or YAML.
            overrides: Config keys to replace, such as {train.epochs: 2}.
            force: Train afresh, even if nothing has changed.
        """
        with dsl.ExitHandler(add("finish", job_id=job_id)):
            snapshot = add("snapshot", config=config, job_id=job_id, overrides=overrides, force=force)
            with dsl.If(snapshot.output != "unchanged", name="changed"):
                tokenize = add("tokenize", job=snapshot.output, skip_finished=True)
                with dsl.ParallelFor(tokenize.output, parallelism=parallelism) as trial:
                    train = add("train", trial=trial)
                # Not dsl.Collected, which fails if the store had every trial, and on KFP 2.15 if the loop has a name.
                selected = add("select", job=snapshot.output).after(train)
                if exports:
                    selected = add("export", job=selected.output)
                evaluate = add("evaluate", job=selected.output, copy_files=copy_artifacts)
                dataset = evaluate.outputs["dataset"]
                add("promote", job=evaluate.outputs["Output"], dataset=dataset, copy_files=copy_artifacts)

    return retrain
