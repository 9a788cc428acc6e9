"""Turns pydantic's findings into lines that name the key and the cure."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from textmill.runtime.errors import UserError

Keys = TypeVar("Keys", bound=BaseModel)


def validate(schema: type[Keys], values: Mapping[str, Any], place: str) -> Keys:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        known = key_names(schema)
        problems: dict[str, list[tuple[bool, int, str]]] = {}
        for found in error.errors():
            path = [str(part) for part in found["loc"]]
            key = _longest_known(path, known)
            if found["type"] == "extra_forbidden":
                key, problem = ".".join(path), f"is not a known key. {nearest_key('.'.join(path), known)}"
            elif found["type"] == "missing":
                key, problem = ".".join(path), "is missing. Add it."
            elif found["type"] == "model_type":
                problem = f"should hold keys of its own, not {found['input']!r}."
            elif isinstance(found["input"], dict) and found["type"] == "value_error":
                problem = found["msg"].removeprefix("Value error, ")
            else:
                wish = found["msg"].removeprefix("Value error, ").removeprefix("Input ")
                problem = f"{wish[0].lower()}{wish[1:]}; it is {found['input']!r}."
            # A key with several allowed forms fails once for each. The telling failure is that of the
            # form whose type the value has, and else that of the last form, which is the most general.
            wrong_form = found["type"].endswith(("_type", "_parsing")) or found["type"] == "literal_error"
            problems.setdefault(key, []).append((not wrong_form, len(problems.get(key, ())), problem))
        lines = [f"{key} {max(found)[2]}".strip() for key, found in problems.items()]
        raise UserError("\n".join(f"{place}: {line}" for line in lines)) from None


def key_names(schema: type[BaseModel], prefix: str = "") -> list[str]:
    """Every key of a schema, dotted, sections included."""
    names = []
    for name, field in schema.model_fields.items():
        names.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                names += key_names(kind, f"{prefix}{name}.")
    return names


def nearest_key(key: str, known: list[str]) -> str:
    section, _, leaf = key.rpartition(".")
    siblings = {name.rpartition(".")[2]: name for name in known if name.rpartition(".")[0] == section}
    elsewhere = {name.rpartition(".")[2]: name for name in reversed(known)}
    for candidates, cutoff in ((siblings, 0.8), (elsewhere, 0.8), (siblings, 0.6)):
        if close := difflib.get_close_matches(leaf.lower(), candidates, n=1, cutoff=cutoff):
            return f"Did you mean {candidates[close[0]]}?"
    return f"The keys there are: {', '.join(siblings)}."


def _longest_known(path: list[str], known: list[str]) -> str:
    names = (".".join(path[:length]) for length in range(len(path), 0, -1))
    return next((name for name in names if name in known), "")
