"""Rasa's NLU data: YAML, and the JSON and Markdown of older releases. Synonyms, lookups and stories are not read."""

import json
import re
from typing import Any

from textmill.config.yaml_text import parse_yaml
from textmill.data.reading.exports.adapter import MALFORMED, Row, malformed_error

TOOL = "Rasa"

_HEADING = re.compile(r"##\s*(?P<kind>\w+):(?P<name>.*)")
_ITEM = re.compile(r"\s*[-*+]\s+(?P<example>.*\S)\s*")
# [Oslo](city), [Oslo](city:value), [Oslo]{"entity": "city"} or [Oslo][{"entity": "city"}, …]
_ENTITY = re.compile(
    r"\[(?P<text>[^\[\]]+)\](?:\((?P<name>[^:()]+)(?::[^()]*)?\)|(?P<json>\{[^{}]+\}|\[\s*\{[^\[\]]+\]))"
)


def unnest(value: Any) -> list[Row] | None:
    """Return the examples in Rasa's JSON, or None if the value is something else."""
    if not (isinstance(value, dict) and "rasa_nlu_data" in value):
        return None
    return [
        {
            "text": example["text"],
            "intent": example.get("intent"),
            "entities": [[found["start"], found["end"], _slot_name(found)] for found in example.get("entities") or []],
        }
        for example in value["rasa_nlu_data"].get("common_examples", [])
    ]


def is_markdown(data: bytes) -> bool:
    """Return whether a text has the headings of Rasa's Markdown, with examples below."""
    return re.search(rb"(?m)^##\s*intent:.*\s+[-*+] ", data[: 2**16]) is not None


def read_yaml(text: str, file: str) -> list[Row]:
    """Return the examples of each intent under `nlu`."""
    rows = []
    try:
        for block in parse_yaml(text, file)["nlu"] or []:
            if "intent" in block:
                rows += [_example_row(example, block["intent"]) for example in _examples(block.get("examples") or "")]
    except MALFORMED as error:
        raise malformed_error(file, TOOL) from error
    return rows


def read_markdown(text: str, file: str) -> list[Row]:
    """Return the examples below each `## intent:` heading."""
    rows = []
    intent = None
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = re.sub(r"<!--[^<>]*-->", "", line)
        if heading := _HEADING.fullmatch(line.strip()):
            intent = heading["name"].strip() if heading["kind"] == "intent" else None
        elif intent and (item := _ITEM.fullmatch(line)):
            try:
                rows.append(_example_row(item["example"], intent))
            except MALFORMED as error:
                raise malformed_error(f"{file}:{number}", TOOL) from error
    return rows


def _examples(examples: str | list[Any]) -> list[str]:
    """Return an intent's examples, which are lines that start with a dash, or a list if they have metadata."""
    if isinstance(examples, list):
        return [(example["text"] if isinstance(example, dict) else example).strip() for example in examples]
    return [line.strip().removeprefix("-").strip() for line in examples.split("\n") if line.strip().startswith("-")]


def _example_row(example: str, intent: Any) -> Row:
    """Return the row of an example, with its entities' markup turned into spans."""
    text = ""
    entities = []
    copied = 0
    for markup in _ENTITY.finditer(example):
        text += example[copied : markup.start()]
        start = len(text)
        text += markup["text"]
        copied = markup.end()
        found = json.loads(markup["json"]) if markup["json"] else {"entity": markup["name"]}
        entities += [[start, len(text), _slot_name(one)] for one in (found if isinstance(found, list) else [found])]
    return {"text": text + example[copied:], "intent": intent, "entities": entities}


def _slot_name(entity: dict[str, Any]) -> str:
    """Return `city`, or `city.departure` for an entity with a role."""
    return f"{entity['entity']}.{entity['role']}" if entity.get("role") else str(entity["entity"])
