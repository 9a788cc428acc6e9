"""Chats as a model's own chat template spells them in tokens. Registered models carry a copy of this source."""

import re
from bisect import bisect_left
from typing import Any

import jinja2

from textmill.data.chats import Message, trim

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}"
    "{% for message in messages %}"
    "{{ message.role | capitalize }}:\n{{ message.content }}{{ eos_token if message.role == 'assistant' }}{{ '\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{{ '\n' }}{% endif %}"
)
"""For a model that has no template."""

_SEAM = "\uffff"  # no character: it marks where a text is tokenized in two parts
_PROBE = "textmillprobe"


class ChatTemplate:
    """Turns prompts and answers into tokens, alike in training, test and serving."""

    def __init__(self, tokenizer: Any, system_prompt: str) -> None:
        """`system_prompt` is for chats without one. A tokenizer without a template gets a plain one."""
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.tokenizer = tokenizer
        self._system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        added = tokenizer.added_tokens_decoder
        special = [re.escape(token.content) for token in added.values() if token.special]
        self._special_token = re.compile("|".join(special) or "(?!)")

        # Templates don't say which tokens are an answer's, so a made-up chat shows what they put around one.
        question = [{"role": "user", "content": "Hello"}]
        prompt = self._render(question, is_prompt=True)
        before, _, after = self._render([*question, {"role": "assistant", "content": _PROBE}]).partition(_PROBE)
        self._opening = before.removeprefix(prompt) if before.startswith(prompt) else ""
        self.end_of_turn: int = next((token for token in self._tokens(after) if token in added), tokenizer.eos_token_id)

    def prompt(self, messages: list[Message], most_tokens: int) -> tuple[list[int], bool]:
        """Return the tokens after which the assistant answers, and whether the chat had to be shortened to fit.

        The oldest turns go first. If the system prompt and the last turn are too long, their middle goes.
        """
        kept = self.without_oldest_turns(messages, most_tokens)
        tokens = self._prompt_tokens(kept)
        if len(tokens) <= most_tokens:
            return tokens, len(kept) < len(messages)
        head = most_tokens // 2
        return tokens[:head] + tokens[head - most_tokens :], True

    def without_oldest_turns(self, messages: list[Message], most_tokens: int) -> list[Message]:
        """Return the system prompt with as many of the last turns as fit, and at least the user's last."""
        if len(self._prompt_tokens(messages)) <= most_tokens:
            return messages
        system = messages[:1] if messages[0]["role"] == "system" else []
        starts = [turn for turn, message in enumerate(messages) if message["role"] == "user"]

        def fits(start: int) -> bool:
            return len(self._prompt_tokens(system + messages[start:])) <= most_tokens

        first_that_fits = bisect_left(starts[:-1], True, key=fits)
        return system + messages[starts[first_that_fits] :]

    def answer(self, content: str) -> list[int]:
        """Return the tokens that follow a prompt for this answer, with the one that ends the turn."""
        # Behind a special token, as at no text's start, SentencePiece adds no space of its own.
        end = self.tokenizer.convert_ids_to_tokens(self.end_of_turn)
        tokens = self._tokens(end + self._opening + self._as_text(content))
        return [*tokens[tokens.index(self.end_of_turn) + 1 :], self.end_of_turn]

    def decode(self, tokens: list[int]) -> str:
        """Return the answer that generated tokens spell."""
        text: str = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return trim(text.removeprefix(self._opening))

    def _prompt_tokens(self, messages: list[Message]) -> list[int]:
        chat = messages if messages[0]["role"] == "system" else self._system + messages
        return self._tokens(self._render(chat, is_prompt=True))

    def _render(self, messages: list[Message], is_prompt: bool = False) -> str:
        """Return the template's text for a chat. Raise jinja2.TemplateError if it refuses the chat."""

        def rendered(chat: list[Message]) -> str:
            return str(self.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=is_prompt))

        plain = [{"role": message["role"], "content": self._as_text(message["content"])} for message in messages]
        try:
            return rendered(plain)
        except jinja2.TemplateError:
            if len(plain) < 2 or plain[0]["role"] != "system":
                raise
        # Some templates have no system role.
        system, first, *rest = plain
        return rendered([first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest])

    def _as_text(self, content: str) -> str:
        """Return a message's content such that a special token in it is spelled out, and so can't end the turn."""
        return self._special_token.sub(lambda found: found[0][0] + _SEAM + found[0][1:], content)

    def _tokens(self, text: str) -> list[int]:
        parts = self.tokenizer(text.split(_SEAM), add_special_tokens=False, verbose=False)["input_ids"]
        return [token for part in parts for token in part]
