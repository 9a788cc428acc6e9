"""The DAG. A laptop and a cluster run this same graph; only the placement of its steps differs."""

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
) -> Any:
    """`place(step, task)` gives each task its resources and environment."""

    def add(step: str, **arguments: Any) -> Any:
        task = getattr(steps, step)(**arguments)
        # KFP's cache keys on parameters, and would miss that the data behind a URI has changed.
        task.set_caching_options(False)
        if place:
            place(step, task)
        return task

    @dsl.pipeline(name=name)  # type: ignore[untyped-decorator]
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
                tokenize = add("tokenize", job=snapshot.output)
                with dsl.ParallelFor(tokenize.output, name="trials", parallelism=parallelism) as trial:
                    train = add("train", trial=trial)
                select = add("select", trials=dsl.Collected(train.output))
                evaluate = add("evaluate", job=select.output)
                add("promote", job=evaluate.outputs["Output"])

    return retrain
