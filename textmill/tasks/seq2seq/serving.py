"""A registered model that rewrites text. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import pandas as pd

from textmill.tasks.seq2seq.generation import Rewriter
from textmill.tasks.serving import ServedModel, frame_of, input_texts


class TextRewriter(ServedModel):
    """A registered model that rewrites each text."""

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.rewriter = Rewriter(self.network.model, self.tokenizer, self.card["max_length"], self.card["options"])

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each text's `output`, and the `warnings` about it."""
        texts = input_texts(model_input)
        rewritings = self.rewriter.rewrite(texts.tolist())
        columns = {
            "output": [rewriting.output for rewriting in rewritings],
            "warnings": [rewriting.warnings for rewriting in rewritings],
        }
        return frame_of(columns, texts.index)
