"""Writes docs/config.md from the schemas: `make docs`. A test fails when the page is out of date."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from textmill.config.cluster import Cluster
from textmill.config.schema import Config
from textmill.tasks import TASKS, get_task

PAGE = Path(__file__).with_name("config.md")

_INTRODUCTION = """\
# Config reference

<!-- Generated from textmill/config by `make docs`. -->

A config says what to train, and runs anywhere. `textmill init DATA` writes one to start from.
`--set a.b=value` overrides any key; the value is YAML. Paths in a file are relative to that file, and paths
on the command line to the working folder. An unknown key is refused with the nearest valid name.
`5e-5` is a number, while `yes`, `no` and `007` are text.
"""

_CLUSTER = """\
## Cluster profile

A profile says where to run. It holds no credentials. See the [cluster guide](cluster.md).
"""


def page() -> str:
    head = ["| Key | Default | Meaning |", "|---|---|---|"]
    common, tasks = list(_rows(Config)), []
    for name in TASKS:
        own = [row for row in _rows(get_task(name).config) if row not in common]
        tasks += [f"## Keys and defaults of {name}\n", *head, *own, ""]
    return "\n".join([_INTRODUCTION, *head, *common, "", *tasks, _CLUSTER, *head, *_rows(Cluster), ""])


def _rows(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        if field.description:
            default = field.get_default(call_default_factory=True)
            if isinstance(default, BaseModel):
                default = default.model_dump(exclude_none=True)
            shown = "" if field.is_required() or default is None else f"`{json.dumps(default).strip(chr(34))}`"
            meaning = " ".join(field.description.split()).replace("|", "\\|")
            yield f"| `{prefix}{name}` | {shown} | {meaning} |"
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _rows(kind, f"{prefix}{name}.")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
