"""A registered model that gives a number. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import pandas as pd

from textmill.tasks.serving import ServedSequenceModel, frame_of


class TextScorer(ServedSequenceModel):
    """A registered model that gives each text, or each pair, a number."""

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each row's `value`, in the units of the training data."""
        index, logits = self.logits(model_input)
        options = self.card["options"]
        return frame_of({"value": logits[:, 0] * options["scale"] + options["mean"]}, index)
