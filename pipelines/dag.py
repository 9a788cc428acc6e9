"""The DAG. A laptop and a cluster run this same graph; only the placement of its steps differs."""

import json
from collections.abc import Callable
from typing import Any

from kfp import dsl

from textmill.components import Steps
from textmill.config.cluster import Sharding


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
    sharding: Sharding | None = None,
    evaluate_cores: float | None = None,
) -> Any:
    """Return the KFP pipeline, with `config_json` as its default config. It has the export step if that needs it.

    `place(step, task)` gives each task its resources and environment. `parallelism` is the number of trials at once.
    With `sharding`, a large tokenize spreads over pods. With `evaluate_cores`, the test rows are scored on a GPU if
    they are too many for that number of cores.
    """

    exports = bool(json.loads(config_json).get("export", {}).get("format"))

    def add(step: str, **arguments: Any) -> Any:
        task = getattr(steps, step)(**arguments)
        # KFP's cache keys on parameters, and would miss that the data behind a URI has changed.
        task.set_caching_options(False)
        if place:
            place(step, task)
        return task

    def add_tokenize(job: Any) -> Any:
        earlier = []
        if sharding and sharding.pods > 1:
            shard = add("shard", job=job, most_pods=sharding.pods, megabytes=float(sharding.megabytes))
            with dsl.ParallelFor(shard.output, parallelism=sharding.pods) as share:
                earlier.append(add("encode", share=share))
        return add("tokenize", job=job, skip_finished=True).after(*earlier)

    def add_verdict(evaluate_step: str, job: Any) -> None:
        evaluate = add(evaluate_step, job=job, copy_files=copy_artifacts)
        add("promote", job=evaluate.outputs["Output"], dataset=evaluate.outputs["dataset"], copy_files=copy_artifacts)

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
                tokenize = add_tokenize(snapshot.output)
                with dsl.ParallelFor(tokenize.output, parallelism=parallelism) as trial:
                    train = add("train", trial=trial)
                # Not dsl.Collected, which fails if the store had every trial, and on KFP 2.15 if the loop has a name.
                selected = add("select", job=snapshot.output).after(train)
                if exports:
                    selected = add("export", job=selected.output)
                if evaluate_cores is None:
                    add_verdict("evaluate", selected.output)
                else:  # a pod's GPUs are fixed when the pipeline is compiled, so each choice has a branch
                    route = add("route", job=snapshot.output, cores=evaluate_cores).after(tokenize)
                    with dsl.If(route.output == "cpu", name="on-cpus"):
                        add_verdict("evaluate", selected.output)
                    with dsl.If(route.output == "gpu", name="on-a-gpu"):
                        add_verdict("evaluate_on_gpu", selected.output)

    return retrain
