"""The registered classifiers. MLflow stores this code in each, where it runs without textmill."""

from typing import Any

import numpy as np
import pandas as pd

from textmill.tasks.serving import ServedSequenceModel


class TextClassifier(ServedSequenceModel):
    """A registered model that gives each text one label."""

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return each row's `label`, its probability as `score`, and the `probabilities` of all labels."""
        labels = self.card["labels"]
        index, logits = self.logits(model_input)
        probabilities = logits.softmax(dim=-1).numpy()
        preference = probabilities.copy()
        if self.card["threshold"] is not None:
            # The threshold puts the positive class above or below every probability.
            positive = labels.index(self.card["positive"])
            preference[:, positive] = np.where(probabilities[:, positive] >= self.card["threshold"], np.inf, -np.inf)
        chosen = preference.argmax(axis=1)
        return pd.DataFrame(
            {
                "label": [labels[number] for number in chosen],
                "score": probabilities[np.arange(len(chosen)), chosen],
                "probabilities": [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()],
            },
            index=index,
        )


class MultiLabelTextClassifier(ServedSequenceModel):
    """A registered model that gives each text any number of labels."""

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return each row's `labels`, the likeliest first, and the `probabilities` of all labels."""
        index, logits = self.logits(model_input)
        probabilities = [dict(zip(self.card["labels"], row, strict=True)) for row in logits.sigmoid().tolist()]
        labels = [
            sorted((label for label in row if row[label] >= self.card["threshold"]), key=row.__getitem__, reverse=True)
            for row in probabilities
        ]
        return pd.DataFrame({"labels": labels, "probabilities": probabilities}, index=index)
