"""YAML as people mean it: `5e-5` is a number, `no` and `007` are text, and a key stands once."""

import codecs
import functools
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from textmill.runtime.errors import UserError

MAX_ALIAS_CHARACTERS = 1_000_000
"""How much longer a text may become when its aliases are written out."""


class SpelledFloat(float):
    """A number that remembers how it was written, since `1.10` may be a version and `12e3456` a commit."""

    spelling: str


class _Loader(yaml.SafeLoader):
    """PyYAML's safe loader, with stricter guesses at types and a check for repeated keys."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # replaces YAML 1.1's guesses

    def construct_document(self, node: yaml.Node) -> Any:
        """Return the document's value, and refuse one whose aliases expand past the limit."""
        if _written_out_length(node) > node.end_mark.index + MAX_ALIAS_CHARACTERS:
            raise yaml.MarkedYAMLError(
                problem=f"its aliases expand to more than the limit of {MAX_ALIAS_CHARACTERS:,} characters; use fewer"
            )
        return super().construct_document(node)

    def construct_spelled_float(self, node: yaml.ScalarNode) -> SpelledFloat:
        """Return a float that keeps its spelling."""
        number = SpelledFloat(self.construct_yaml_float(node))
        number.spelling = node.value
        return number

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Return a mapping, and refuse one that has a key twice."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} stands twice; remove one", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _written_out_length(document: yaml.Node) -> int:
    """Return the least length of a document without aliases. One that contains itself raises RecursionError."""

    @functools.cache
    def length(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(length(key) + length(value) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(length, node.value))
        return 1 + len(node.value)

    return length(document)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_spelled_float)


def parse_yaml(text: str, place: str) -> Any:
    """Return the value of a YAML text. A syntax error becomes a UserError that names `place` and the line."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = ""
        if "\\t" in str(error.problem):
            cure += " Indent with spaces, not tabs."
        if "\u00a0" in text:
            cure += " Replace the no-break spaces in it by plain ones."
        raise UserError(f"{place}{line}: not valid YAML: {error.problem}.{cure}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{place}: not valid YAML: {str(error).splitlines()[0]}.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file, or raise UserError if it can't be read or holds something else."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    keys = parse_yaml(text, str(path))
    if not isinstance(keys, dict):
        raise UserError(f"{path} should hold `key: value` lines. `textmill init` writes a starting point.")
    return keys
