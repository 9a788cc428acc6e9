"""A job's stored `Plan`, resolved into the task, config and model card that steps work with."""

from dataclasses import dataclass
from typing import Self

from textmill.config.schema import Config
from textmill.config.sweep import trial_overrides
from textmill.data.spec import Targets
from textmill.evaluation.metrics import MetricSet
from textmill.evaluation.settings import configured_metrics
from textmill.jobs.records import Plan
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.task import Task


@dataclass(frozen=True)
class JobSpec:
    """A job's plan, with the objects that its plain data stands for."""

    plan: Plan
    task: Task
    config: Config
    targets: Targets
    metrics: MetricSet
    """With the config's choices in place of the task's defaults."""
    card: ModelCard
    """Of a model that is not calibrated yet."""

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Return the spec of a stored plan."""
        targets = plan.snapshot.targets
        task = get_task(plan.settings["task"], targets.options)
        config = task.config.model_validate(plan.settings)
        card = ModelCard(
            config.task,
            plan.base.max_length,
            targets.labels,
            targets.positive,
            options=targets.options,
            trust_remote_code=plan.base.trust_remote_code,
        )
        return cls(plan, task, config, targets, configured_metrics(config, task.metrics(targets)), card)

    @property
    def trial_numbers(self) -> range:
        """The job's trials: one for each point of the sweep."""
        return range(len(trial_overrides(self.config)))
