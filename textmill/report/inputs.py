"""What a review is made of."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from mlflow.entities.model_registry import ModelVersion

from textmill.evaluation.paired import PairedResults
from textmill.jobs.records import Evaluation, Result, Selection, Trial
from textmill.jobs.spec import JobSpec
from textmill.report.findings import Findings
from textmill.report.tables import Matrix, confusion


@dataclass(frozen=True)
class ReportInputs:
    """All that the report and the run's description show."""

    spec: JobSpec
    result: Result
    selection: Selection
    evaluation: Evaluation
    results: PairedResults
    test_rows: pa.Table
    trials: dict[str, Trial]
    """By title, in their order."""
    versions: list[ModelVersion]
    """Of the registered model, oldest first."""
    kfp_url: str | None
    """The link to the KFP run, on a cluster."""

    @cached_property
    def findings(self) -> Findings:
        """What got better and what got worse."""
        return Findings.of(self.spec, self.results, self.test_rows)

    @cached_property
    def matrix(self) -> Matrix | None:
        """The confusion matrix of the weakest classes, where a row has one class."""
        return confusion(self.findings.counts)
