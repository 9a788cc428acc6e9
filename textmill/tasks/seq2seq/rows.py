"""One row for each text, with all of its targets as `references`."""

import json
from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from textmill.data.reading import Table
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import values
from textmill.runtime.errors import UserError
from textmill.tasks.seq2seq.columns import choose_columns
from textmill.tasks.seq2seq.config import Seq2SeqConfig


def parse(config: Seq2SeqConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
    columns = {split: choose_columns(table, config.data) for split, table in tables.items()}
    rows, dropped = {}, {}
    for split, table in tables.items():
        rows[split], dropped[split] = _gathered(table, *columns[split])
    text, target_columns = columns["train"]
    return Parsed(rows, {"text": text, "target": ", ".join(target_columns)}, dropped, [])


def targets(
    config: Seq2SeqConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
) -> tuple[Targets, list[str]]:
    rows = parsed.rows["train"]
    if all(set(found) == {text} for text, found in zip(values(rows["text"]), values(rows["references"]), strict=True)):
        raise UserError(
            f"Every target in {parsed.columns['target']!r} equals its text, so there is nothing to learn.\n"
            "Name the column of rewritten text in data.target."
        )
    model = config.model
    options = {"prefix": config.data.prefix, "num_beams": model.num_beams, "max_new_tokens": model.max_new_tokens}
    return Targets(options=options), []


def _gathered(table: Table, text: str, target_columns: list[str]) -> tuple[pa.Table, dict[str, list[int]]]:
    references: dict[str, list[str]] = defaultdict(list)
    first_rows: dict[str, int] = {}
    dropped: dict[str, list[int]] = defaultdict(list)
    lines = zip(*(values(table.cells[name]) for name in (text, *target_columns)), strict=True)
    for number, (source, *cells) in enumerate(lines):
        source, found = (source or "").strip(), [target for cell in cells for target in _targets_in(cell)]
        if source and found:
            references[source] += found
            first_rows.setdefault(source, number)
        else:
            dropped["no_target" if source else "no_text"].append(number)
    # Repeats stay: GLEU weighs a reference by how many people wrote it.
    ordered = [sorted(found) for found in references.values()]
    columns = {
        "text": pa.array(references, pa.large_string()),
        "references": pa.array(ordered, pa.large_list(pa.large_string())),
        "answer": pa.array([json.dumps(found, ensure_ascii=False) for found in ordered], pa.large_string()),
        "source_row": pa.array(first_rows.values(), pa.int64()),
    }
    return pa.table(columns), dict(dropped)


def _targets_in(cell: str | None) -> list[str]:
    """A JSON list of strings is several targets. Anything else is one, brackets and all."""
    found = [(cell or "").strip()]
    if found[0].startswith("["):
        try:
            items = json.loads(found[0])
        except (ValueError, RecursionError):
            return found
        if all(item is None or isinstance(item, str) for item in items):
            found = [item.strip() for item in items if item]
    return [target for target in found if target]
