"""A registered multi-label classifier. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import mlflow
import pandas as pd

from textmill.tasks.classify.served import ServedClassifier


class MultiLabelTextClassifier(ServedClassifier):
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        index, logits = self.logits(model_input)
        probabilities = [dict(zip(self.card["labels"], row, strict=True)) for row in logits.sigmoid().tolist()]
        labels = [
            sorted((label for label in row if row[label] >= self.card["threshold"]), key=row.__getitem__, reverse=True)
            for row in probabilities
        ]
        return pd.DataFrame({"labels": labels, "probabilities": probabilities}, index=index)


mlflow.models.set_model(MultiLabelTextClassifier())
