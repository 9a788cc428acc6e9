"""A registered model that rewrites text. MLflow stores this code in the model, where it runs without textmill."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from transformers import AutoModelForSeq2SeqLM

from textmill.tasks.seq2seq.generation import Rewriter
from textmill.tasks.served import ServedModel, input_texts


class TextRewriter(ServedModel):
    def load_weights(self, folder: Path, **options: Any) -> Any:
        model = AutoModelForSeq2SeqLM.from_pretrained(folder, **options)
        self.rewriter = Rewriter(model, self.tokenizer, self.card["max_length"], self.card["options"])
        return model

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        texts = input_texts(model_input)
        found = self.rewriter.rewrite(texts.tolist())
        return pd.DataFrame(
            {"output": [one.output for one in found], "warnings": [one.warnings for one in found]}, index=texts.index
        )


mlflow.models.set_model(TextRewriter())
