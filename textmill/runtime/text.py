"""Formats numbers, lists and users' text for messages."""

import re
from collections.abc import Iterable


def listed(names: Iterable[object], most: int = 8) -> str:
    """Return at most `most` names, quoted, and a count of the rest: `'a', 'b' and 3 more`."""
    return first_few([repr(name) for name in names], most)


def first_few(items: list[str], most: int = 3) -> str:
    """Return at most `most` items as they are, and a count of the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, in the plural if needed: `1 row`, `2,400 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(days: float) -> str:
    """Return an age in whole days: `less than a day`, `3 days`."""
    return "less than a day" if days < 1 else counted(round(days), "day")


def one_line(text: str, width: int = 90) -> str:
    """Return `text` on one line, cut to `width` characters with an ellipsis."""
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it as it is. An underscore inside a word means nothing there, so it stays."""
    special = r"[&<>\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\S)|(?<=www)\."
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def markdown_table(head: list[str], rows: list[list[str]]) -> str:
    """Return plain cells as a table in Markdown. All columns but the first hold numbers."""

    def escaped(row: list[str]) -> list[str]:
        # MLflow draws tables without padding, so an em space sets each cell off from the one before.
        return [escape_markdown(row[0]), *(f"&#8195;{escape_markdown(cell)}" for cell in row[1:])]

    alignments = [":--"] + ["--:"] * (len(head) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [escaped(head), alignments, *map(escaped, rows)])
