"""The registered classifiers. MLflow stores this code in each, where it runs without textmill."""

from typing import Any

import mlflow
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from textmill.tasks.arrays import log_softmax
from textmill.tasks.serving import ServedSequenceModel, frame_of


class ServedClassifier(ServedSequenceModel):
    """What both kinds of classifier share. The parameter `top_k` limits the probabilities of a row; 0 gives all."""

    def named(self, probabilities: NDArray[Any], given: NDArray[Any], params: dict[str, Any]) -> list[dict[str, float]]:
        """Return each row's probabilities by label: with `top_k` the likeliest, and those of its `given` labels."""
        labels = self.card["labels"]
        top_k = params.get("top_k", 0)
        if top_k < 0:
            raise mlflow.MlflowException.invalid_parameter_value(f"top_k is {top_k}. Use 1 or more, or 0 for all.")
        if not top_k:
            return [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()]
        named = []
        for row, is_given in zip(probabilities, given, strict=True):
            order = np.argsort(-row, kind="stable")
            kept = order[(np.arange(len(order)) < top_k) | is_given[order]]
            named.append({labels[number]: float(row[number]) for number in kept})
        return named

    def with_abstentions(self, predictions: pd.DataFrame, confidence: NDArray[Any]) -> pd.DataFrame:
        """Return the predictions with `abstained`, if the model hands the rows that it is unsure of to a person."""
        threshold = self.card["options"].get("abstain_below")
        return predictions if threshold is None else predictions.assign(abstained=confidence < threshold)


class TextClassifier(ServedClassifier):
    """A registered model that gives each text one label."""

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each row's `label`, its probability as `score`, and the `probabilities` of the labels."""
        labels = self.card["labels"]
        index, logits = self.logits(model_input)
        probabilities = np.exp(log_softmax(logits))
        preference = probabilities.copy()
        if self.card["threshold"] is not None:
            # The threshold puts the positive class above or below every probability.
            positive = labels.index(self.card["positive"])
            preference[:, positive] = np.where(probabilities[:, positive] >= self.card["threshold"], np.inf, -np.inf)
        chosen = preference.argmax(axis=1)
        given = np.arange(len(labels)) == chosen[:, None]
        columns = {
            "label": [labels[number] for number in chosen],
            "score": probabilities[given],
            "probabilities": self.named(probabilities, given, params),
        }
        return self.with_abstentions(frame_of(columns, index), probabilities[given])


class MultiLabelTextClassifier(ServedClassifier):
    """A registered model that gives each text any number of labels."""

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each row's `labels`, the likeliest first, and the `probabilities` of the labels."""
        index, logits = self.logits(model_input)
        probabilities = np.exp(-np.logaddexp(0, -logits))  # the sigmoid, without overflow
        threshold = self.card["threshold"]
        given = probabilities >= threshold
        named = self.named(probabilities, given, params)
        labels = [
            sorted((label for label in row if row[label] >= threshold), key=row.__getitem__, reverse=True)
            for row in named
        ]
        least_sure = np.where(given, probabilities, 1 - probabilities).min(axis=1)
        return self.with_abstentions(frame_of({"labels": labels, "probabilities": named}, index), least_sure)
