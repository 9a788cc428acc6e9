"""A registered model that rewrites text. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import pandas as pd
from transformers import AutoModelForSeq2SeqLM

from textmill.tasks.seq2seq.generation import Rewriter
from textmill.tasks.serving import ServedModel, input_texts


class TextRewriter(ServedModel):
    model_class = AutoModelForSeq2SeqLM

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.rewriter = Rewriter(self.model, self.tokenizer, self.card["max_length"], self.card["options"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        texts = input_texts(model_input)
        found = self.rewriter.rewrite(texts.tolist())
        return pd.DataFrame(
            {"output": [one.output for one in found], "warnings": [one.warnings for one in found]}, index=texts.index
        )
