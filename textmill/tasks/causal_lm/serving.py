"""A registered next-token model. MLflow stores this code in the model, where it runs without textmill."""

import math
from typing import Any

import mlflow
import pandas as pd

from textmill.tasks.causal_lm.sampling import continue_prompt
from textmill.tasks.serving import ServedModel, frame_of, input_texts


class TextContinuer(ServedModel):
    """A registered model that continues each text."""

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each prompt's `continuation`, and the whole `text`."""
        for name, least in {"temperature": 0, "top_k": 0, "seed": 0, "max_new_tokens": 1}.items():
            if not least <= params[name] < math.inf:
                raise mlflow.MlflowException.invalid_parameter_value(f"{name} is {params[name]}. Use {least} or more.")
        prompts = input_texts(model_input)
        continuations = [
            continue_prompt(
                self.network.model,
                self.tokenizer,
                prompt,
                self.card["max_length"],
                temperature=float(params["temperature"]),
                top_k=int(params["top_k"]),
                seed=int(params["seed"]),
                tokens=int(params["max_new_tokens"]),
            )
            for prompt in prompts
        ]
        texts = [prompt + rest for prompt, rest in zip(prompts, continuations, strict=True)]
        return frame_of({"text": texts, "continuation": continuations}, prompts.index)
