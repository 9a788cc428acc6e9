"""Reads a cell that holds a chat, as OpenAI or ShareGPT spell one. Registered models carry a copy of this source."""

import ast
import json
import re
from typing import Any

Message = dict[str, Any]
"""Its `role`, which is `system`, `user` or `assistant`, and its `content`. `weight` 0 marks an answer not to learn."""

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot"], "assistant"),
    **dict.fromkeys(["tool", "function", "function_call", "observation"], "tool"),
}
_MESSAGE_KEYS = {"content", "value", "tool_calls", "function_call"}
_PART_TYPES = ("text", "input_text", "output_text", "image", "image_url", "input_image", "audio", "input_audio", "file")


class UnsupportedChatError(ValueError):
    """A chat with more than text in it. The message names what, as in `tool calls`."""


def parse_chat(cell: str) -> list[Message] | None:
    """Return the messages in a cell, or None if it is no list of messages."""
    items = _decoded(cell.strip())
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        return None
    roles = [_ROLES.get(str(item.get("role") or item.get("from")).strip().lower()) for item in items]
    if not any(role and item.keys() & _MESSAGE_KEYS for role, item in zip(roles, items, strict=True)):
        return None
    if "tool" in roles or any(item.get("tool_calls") or item.get("function_call") for item in items):
        raise UnsupportedChatError("tool calls")
    if not all(roles):
        raise UnsupportedChatError("a role other than system, user or assistant")
    messages = []
    for role, item in zip(roles, items, strict=True):
        message = {"role": role, "content": _text_of(item.get("content", item.get("value")))}
        messages.append(message | {"weight": 0} if item.get("weight") == 0 else message)
    return messages


def build_chat(text: str, more_input: str = "", system: str = "", history: str = "") -> list[Message]:
    """Return the chat that ends with a user's text.

    `more_input` is Alpaca's `input`. `history` is a cell with the earlier messages, or with pairs of a question and
    its answer.
    """
    earlier = parse_chat(history) or _from_pairs(history)
    content = f"{text.rstrip()}\n\n{more_input}" if more_input.strip() else text
    return [{"role": "system", "content": system}, *earlier, {"role": "user", "content": content}]


def tidied(messages: list[Message]) -> list[Message]:
    """Return the messages trimmed and without empty ones, with those that one role sends in a row joined."""
    kept: list[Message] = []
    for message in messages:
        # JSON can spell half of an emoji, which no tokenizer takes.
        content = trim(message["content"].encode(errors="replace").decode().replace("\r\n", "\n"))
        if content and kept and kept[-1]["role"] == message["role"]:
            kept[-1]["content"] += f"\n\n{content}"
        elif content:
            kept.append(message | {"content": content})
    return kept


def trim(content: str) -> str:
    """Return a text without the white space around it. Of several lines, the first keeps its indentation."""
    stripped = content.strip()
    if "\n" not in stripped:
        return stripped
    indentation = content[: content.index(stripped[0])].rpartition("\n")[2]
    return indentation + stripped


def answer_turns(chat: list[Message]) -> list[int]:
    """Return the numbers of the turns to learn: the assistant's, less a greeting and those that weigh 0."""
    roles = [message["role"] for message in chat]
    first_question = roles.index("user") if "user" in roles else len(chat)
    return [
        turn for turn in range(first_question, len(chat)) if roles[turn] == "assistant" and "weight" not in chat[turn]
    ]


def _from_pairs(cell: str) -> list[Message]:
    pairs = _decoded(cell.strip() or "[]")
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise UnsupportedChatError("a history that is no list of messages")
    turns = (zip(("user", "assistant"), pair, strict=True) for pair in pairs)
    return [{"role": role, "content": _text_of(content)} for turn in turns for role, content in turn]


def _decoded(cell: str) -> Any:
    """Return the list in a cell as JSON, Python or numpy spell it, or None."""
    if not cell.startswith("["):
        return None
    try:
        if cell.startswith(("[{'", "[['")):  # as pandas and datasets write a list into a CSV file
            return ast.literal_eval(re.sub(r"\}\r?\n \{", "}, {", cell))
        return json.loads(cell, strict=False)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _is_part(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _PART_TYPES


def _text_of(content: Any) -> str:
    """Return a message's content as text. It may be a list of parts, or an answer that is itself JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(map(_is_part, content)):
        if any(not isinstance(part.get("text"), str) for part in content):
            raise UnsupportedChatError("images or other parts that are no text")
        return "\n".join(part["text"] for part in content)
    return json.dumps(content, ensure_ascii=False, default=str)
