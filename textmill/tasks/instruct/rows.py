"""Makes a chat of each row, whatever its layout, and finds out what kind of answers the chats have.

A row's `answer` is its whole chat as JSON, which ends with the assistant's turn. Its `text` is the user's turns, and
`references` holds the last answer.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from textmill.data import spill
from textmill.data.chats import Message, UnsupportedChatError, answer_turns, build_chat, parse_chat, tidied
from textmill.data.extras import extra_columns
from textmill.data.lookalikes import chat_column
from textmill.data.reading import Table
from textmill.data.reading.names import is_id_name, name_key
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import iter_values
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tasks.instruct.config import InstructConfig, InstructData

USUAL_NAMES = {
    "text": ("messages", "conversations", "prompt", "instruction", "question", "query", "text", "input"),
    "target": ("completion", "output", "response", "answer", "assistant", "target"),
    "input": ("input", "context"),
    "system": ("system", "system_prompt"),
    "history": ("history",),
}
"""The names of the columns for each key of `data`. The first that a table has is taken."""
_SCHEMA = pa.schema(
    {
        "text": pa.large_string(),
        "references": pa.large_list(pa.large_string()),
        "answer": pa.large_string(),
        "source_row": pa.int64(),
    }
)
_FEWEST_NEW_TOKENS = 32
_SHORT_CHARACTERS = 200
# Six words in a row, or 15 letters of Thai, Chinese or another script from U+0E00 on, which have no spaces.
_PROSE = re.compile(r"\b(?:[\w'’]+,? ){5}\w|[^\W\d_\x00-\u0dff]{15}")


def parse_rows(config: InstructConfig, tables: Mapping[str, Table]) -> Parsed:
    """Choose the columns of each split's table, and return a row for each chat that has an answer."""
    columns = {split: _choose_columns(table, config.data) for split, table in tables.items()}
    rows = {}
    dropped = {}
    for split, table in tables.items():
        rows[split], dropped[split] = _usable_rows(table, columns[split])
    return Parsed(rows, columns["train"], dropped, [])


def choose_targets(config: InstructConfig, train: pa.Table) -> Targets:
    """Return the settings of generation, and whether most answers are short and whether most are JSON."""

    def answers() -> Iterator[str]:
        return (references[0] for references in iter_values(train["references"]))

    systems = (chat[0]["content"] if chat[0]["role"] == "system" else "" for chat in chats_of(train))
    first_system = next(systems, "")
    shared_system = first_system if all(system == first_system for system in systems) else ""
    # No tokenizer makes more tokens of a text than it has bytes.
    longest = max((len(answer.encode()) + 1 for answer in answers()), default=0)
    options = {
        "system_prompt": shared_system if config.data.system_prompt is None else config.data.system_prompt,
        "max_new_tokens": config.model.max_new_tokens or max(longest, _FEWEST_NEW_TOKENS),
        "short_answers": 2 * sum(map(_is_short, answers())) > len(train),
        "json_answers": 2 * sum(json_in(answer) is not None for answer in answers()) > len(train),
    }
    return Targets(options=options)


def chats_of(rows: pa.Table) -> Iterable[list[Message]]:
    """Return the chat of each parsed row."""
    return map(json.loads, iter_values(rows["answer"]))


def json_in(answer: str) -> Any:
    """Return the object or list that an answer spells in JSON, or None if it is anything else."""
    try:
        value = json.loads(answer)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _is_short(answer: str) -> bool:
    """Return whether an answer is likely the only right one, as a label or a call is, and a sentence is not."""
    return len(answer) <= _SHORT_CHARACTERS and not _PROSE.search(answer)


def _choose_columns(table: Table, data: InstructData) -> dict[str, str]:
    """Return the column of `text`, and those of `target`, `input`, `system` and `history` that go with it."""
    given = {key: getattr(data, key) for key in USUAL_NAMES if getattr(data, key) is not None}
    columns = {key: table.column(wanted, f"data.{key}") for key, wanted in given.items() if wanted is not False}
    if len(set(columns.values())) < len(columns):
        raise UserError(f"Two of {listed(f'data.{key}' for key in columns)} are the same column. Change one of them.")
    taken = [*columns.values(), *extra_columns(table, data)]
    free = [name for name in table.cells.column_names if name not in taken and not is_id_name(name)]

    # A column of whole chats comes before one of prompts that are chats too.
    candidates = sorted(free, key=lambda name: name_key(name) == "prompt")
    if chats := chat_column(table, [columns["text"]] if "text" in columns else candidates):
        guessed = _by_usual_names([key for key in ("target", "system") if key not in given], free)
        return guessed | columns | {"text": chats}

    columns |= _by_usual_names([key for key in USUAL_NAMES if key not in given], free)
    lacking = [key for key in ("text", "target") if key not in columns]
    rest = [name for name in free if name not in columns.values()]
    # Of two columns without a header, the first is the prompt. With names, only one may be left to guess.
    if lacking and (len(rest) != len(lacking) or (len(rest) == 2 and table.has_header)):
        raise UserError(
            f"{table.source} has no column of chats, and it is not clear which hold the prompt and its answer.\n"
            f"{table.describe_columns()}\nName them with --set data.text=COLUMN --set data.target=COLUMN."
        )
    return columns | dict(zip(lacking, rest, strict=False))


def _by_usual_names(keys: list[str], names: list[str]) -> dict[str, str]:
    """Return a column of its own for each key that some of these columns is named for."""
    unused = {name_key(name): name for name in names}
    columns = {}
    for key in keys:
        if usual := next((name for name in USUAL_NAMES[key] if name in unused), None):
            columns[key] = unused.pop(usual)
    return columns


def _usable_rows(table: Table, columns: Mapping[str, str]) -> tuple[pa.Table, dict[str, list[int]]]:
    """Return the rows that can be trained on, and the numbers of the others by reason."""
    dropped: dict[str, list[int]] = defaultdict(list)
    return spill.from_records(_records(table, columns, dropped), _SCHEMA), dict(dropped)


def _records(table: Table, columns: Mapping[str, str], dropped: dict[str, list[int]]) -> Iterator[dict[str, Any]]:
    """Yield the rows that can be trained on, and add the numbers of the others to `dropped`."""
    lines = zip(*(iter_values(table.cells[name]) for name in columns.values()), strict=True)
    for number, line in enumerate(lines):
        try:
            chat = _chat_in({key: cell or "" for key, cell in zip(columns, line, strict=True)})
        except UnsupportedChatError as reason:
            dropped[str(reason).replace(" ", "_")].append(number)
            continue
        if turns := answer_turns(chat):
            yield _row_of(chat[: turns[-1] + 1]) | {"source_row": number}
        else:
            is_asked = any(message["role"] == "user" for message in chat)
            dropped["no_answer" if is_asked else "no_prompt"].append(number)


def _chat_in(cells: Mapping[str, str]) -> list[Message]:
    """Return the chat in a row's cells."""
    system = cells.get("system", "")
    if given := parse_chat(cells["text"]):
        chat = given if given[0]["role"] == "system" else [{"role": "system", "content": system}, *given]
    else:
        chat = build_chat(cells["text"], cells.get("input", ""), system, cells.get("history", ""))
    target = "" if chat[-1]["role"] == "assistant" else cells.get("target", "")
    return tidied(chat + (parse_chat(target) or [{"role": "assistant", "content": target}]))


def _row_of(chat: list[Message]) -> dict[str, Any]:
    text = "\n\n".join(message["content"] for message in chat if message["role"] == "user")
    return {"text": text, "references": [chat[-1]["content"]], "answer": json.dumps(chat, ensure_ascii=False)}
