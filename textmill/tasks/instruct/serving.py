"""A registered model that answers chats. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import jinja2
import mlflow
import pandas as pd

from textmill.data.chats import UnsupportedChatError, build_chat, tidied
from textmill.tasks.instruct.generation import Assistant
from textmill.tasks.serving import ServedModel, frame_of, input_texts, optional_column

_EMPTY_TURN = {"role": "user", "content": ""}  # every template needs something to answer


class ChatAssistant(ServedModel):
    """A registered model that answers each `text`, after its `system` prompt and `history` if it has them."""

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.assistant = Assistant(self.network.model, self.tokenizer, self.card["max_length"], self.card["options"])

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each text's `output`, and the `warnings` about it."""
        refusal = mlflow.MlflowException.invalid_parameter_value
        if negative := [name for name, value in params.items() if not value >= 0]:
            raise refusal(f"{negative[0]} is {params[negative[0]]}. Use 0 or more.")
        texts = input_texts(model_input)
        others = [optional_column(model_input, name, len(texts)) for name in ("input", "system", "history")]
        try:
            chats = [tidied(build_chat(*row)) for row in zip(texts, *others, strict=True)]
            chats = [chat if chat and chat[-1]["role"] == "user" else [*chat, _EMPTY_TURN] for chat in chats]
            replies = self.assistant.reply(chats, **params)
        except (UnsupportedChatError, jinja2.TemplateError) as error:
            raise refusal(
                f"A chat can't be answered: {error}. Write `history` as a JSON list that starts with the user's turn, "
                'such as [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}].'
            ) from None
        columns = {"output": [reply.output for reply in replies], "warnings": [reply.warnings for reply in replies]}
        return frame_of(columns, texts.index)
