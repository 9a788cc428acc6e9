"""A job's stored `Plan`, resolved into the task, config and model card that steps work with."""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from textmill.config.auto import Choice, choose
from textmill.config.schema import Config
from textmill.config.sweep import trial_overrides
from textmill.data.spec import Targets
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, MetricSet
from textmill.evaluation.settings import configured_metrics
from textmill.jobs.job import newer_release_error
from textmill.jobs.records import Plan
from textmill.runtime.errors import UserError
from textmill.tasks import TASKS, get_task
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
        """Return the spec of a stored plan. Raise UserError if its config is that of a newer textmill."""
        targets = plan.snapshot.targets
        what = f"The stored config of {plan.settings['name']}"
        if plan.settings["task"] not in TASKS:
            raise UserError(f"{what} has the task {plan.settings['task']}, which is newer. Upgrade textmill.")
        task = get_task(plan.settings["task"], targets.options)
        try:
            config = task.config.model_validate(plan.settings)
        except ValidationError as error:
            raise newer_release_error(what, error) from None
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
    def shown_targets(self) -> Targets:
        """The targets as a review names them. Without report.examples, labels that training lacks are numbered."""
        if self.config.report.examples:
            return self.targets
        unseen = [f"(unknown label {number})" for number, _ in enumerate(self.targets.unseen, 1)]
        return replace(self.targets, unseen=unseen)

    def figures(self, statistics: Arrays) -> Figures:
        """Return the task's figures. Without report.examples they have no samples."""
        figures = self.task.figures(statistics, self.shown_targets)
        return figures if self.config.report.examples else replace(figures, samples=[])

    def choice(self, config: Config) -> Choice:
        """Return the values that the job's config, or that of one of its trials, trains with."""
        rows = self.plan.snapshot.rows["train"]
        return choose(config.train, self.plan.base.size, rows, len(self.targets.labels), bool(config.model.lora))

    @property
    def trial_numbers(self) -> range:
        """The job's trials: one for each point of the sweep."""
        return range(len(trial_overrides(self.config)))
