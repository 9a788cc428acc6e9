"""A registered model that rewrites text. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import pandas as pd
from transformers import AutoModelForSeq2SeqLM

from textmill.tasks.seq2seq.generation import Rewriter
from textmill.tasks.serving import ServedModel, input_texts


class TextRewriter(ServedModel):
    """A registered model that rewrites each text."""

    model_class = AutoModelForSeq2SeqLM

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.rewriter = Rewriter(self.model, self.tokenizer, self.card["max_length"], self.card["options"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return each text's `output`, and the `warnings` about it."""
        texts = input_texts(model_input)
        rewritings = self.rewriter.rewrite(texts.tolist())
        columns = {
            "output": [rewriting.output for rewriting in rewritings],
            "warnings": [rewriting.warnings for rewriting in rewritings],
        }
        return pd.DataFrame(columns, index=texts.index)
