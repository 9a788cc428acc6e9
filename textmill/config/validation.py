"""Validates values against a schema, and turns pydantic's errors into lines that name the key and the cure."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from textmill.runtime.errors import UserError
from textmill.runtime.text import one_line

Schema = TypeVar("Schema", bound=BaseModel)


def validate(schema: type[Schema], values: Mapping[str, Any], place: str) -> Schema:
    """Return `values` as a `schema`, or raise UserError with one line for each bad key. `place` starts each line."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        known = key_names(schema)
        errors_by_key: dict[str, list[ErrorDetails]] = {}
        for details in error.errors():
            errors_by_key.setdefault(_key_of(details, known, _class_names(schema)), []).append(details)
        lines = []
        for key, errors in errors_by_key.items():
            # A key that takes a value or a section has failed as both. The section's own errors say more.
            if all(map(_is_wrong_form, errors)) and any(other.startswith(f"{key}.") for other in errors_by_key):
                continue
            problem = _describe(_most_relevant(errors), key, known)
            lines.append(f"{key} {problem}".strip())
        raise UserError("\n".join(f"{place}: {line}" for line in lines)) from None


def key_names(schema: type[BaseModel], prefix: str = "") -> list[str]:
    """Return every key of a schema, dotted, sections included."""
    names = []
    for name, field in schema.model_fields.items():
        names.append(prefix + name)
        for kind in _sections_in(field):
            names += key_names(kind, f"{prefix}{name}.")
    return names


def _sections_in(field: FieldInfo) -> list[type[BaseModel]]:
    kinds = (field.annotation, *get_args(field.annotation))
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]


def _class_names(schema: type[BaseModel]) -> set[str]:
    """Return the names of a schema's class and of all its sections' classes."""
    sections = (kind for field in schema.model_fields.values() for kind in _sections_in(field))
    return {schema.__name__}.union(*map(_class_names, sections))


def nearest_key(key: str, known: list[str]) -> str:
    """Return a sentence that suggests the known key most like `key`, or else lists the keys of its section."""
    section, _, leaf = key.rpartition(".")
    siblings = {name.rpartition(".")[2]: name for name in known if name.rpartition(".")[0] == section}
    elsewhere = {name.rpartition(".")[2]: name for name in reversed(known)}
    for candidates, cutoff in ((siblings, 0.8), (elsewhere, 0.8), (siblings, 0.6)):
        if close := difflib.get_close_matches(leaf.lower(), candidates, n=1, cutoff=cutoff):
            return f"Did you mean {candidates[close[0]]}?"
    return f"The keys there are: {', '.join(siblings)}."


def _key_of(error: ErrorDetails, known: list[str], classes: set[str]) -> str:
    """Return the dotted key that an error is about, without the list indices and type names that pydantic adds."""
    *above, last = [str(part) for part in error["loc"]] or [""]
    path = [*(part for part in above if classes.isdisjoint(re.findall(r"\w+", part))), last]
    if error["type"] in ("extra_forbidden", "missing"):
        return ".".join(path)
    while path and ".".join(path) not in known:
        path.pop()
    return ".".join(path)


def _most_relevant(errors: list[ErrorDetails]) -> ErrorDetails:
    """Choose among the errors of one key: a key with several allowed forms fails once for each.

    The one to show is that of the form whose type the value has, or else that of the last, most general form.
    """
    of_right_form = [error for error in errors if not _is_wrong_form(error)]
    return of_right_form[-1] if of_right_form else errors[-1]


def _is_wrong_form(error: ErrorDetails) -> bool:
    return error["type"].endswith(("_type", "_parsing")) or error["type"] == "literal_error"


def _describe(error: ErrorDetails, key: str, known: list[str]) -> str:
    """Return what is wrong with `key`, as the rest of a sentence that starts with it."""
    if error["type"] == "extra_forbidden":
        return f"is not a known key. {nearest_key(key, known)}"
    if error["type"] == "missing":
        return "is missing. Add it."
    value = one_line(repr(error["input"]), 200)
    if error["type"] == "model_type":
        return f"should hold keys of its own, not {value}."
    message = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], dict) and error["type"] == "value_error":
        return message
    if isinstance(error["input"], dict) and error["type"] == "string_type":
        return f"should be a text; it is {value}. If the text has a colon, put it in quotes."
    message = message.removeprefix("Input ")
    return f"{message[0].lower()}{message[1:]}; it is {value}."
