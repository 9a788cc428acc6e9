"""The limits on size and on damage, past which a file is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

from textmill.runtime.errors import UserError

MAX_CELL_BYTES = 16 * 2**20
MAX_COLUMNS = 2_000
MAX_SHEET_CELLS = 50_000_000
MAX_JSON_DEPTH = 100
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_UNPACKED_TIMES = 100
MAX_ARCHIVE_DEPTH = 3
MAX_BROKEN_SHARE = 0.05


def check_columns(count: int, place: str) -> None:
    """Raise UserError if a table has too many columns."""
    if count > MAX_COLUMNS:
        raise UserError(
            f"{place} has {count:,} columns; the limit is {MAX_COLUMNS:,}.\n"
            "Save only the columns that are needed, or set data.delimiter if the wrong one was used."
        )


def check_cell(size: int, place: str) -> None:
    """Raise UserError if a cell of `size` bytes is too large."""
    if size > MAX_CELL_BYTES:
        raise UserError(
            f"{place} has a cell of {size:,} bytes; the limit is {MAX_CELL_BYTES:,}.\n"
            "Shorten that text, or split it over several rows."
        )


def check_sheet(cells: int, place: str) -> None:
    """Raise UserError if a sheet spans too many cells."""
    if cells > MAX_SHEET_CELLS:
        raise UserError(
            f"{place} has a sheet that spans {cells:,} cells, empty ones included; the limit is {MAX_SHEET_CELLS:,}.\n"
            "Ctrl-End leads to its last cell: clear what lies far from the table, or save the table as CSV."
        )


def check_unpacked(size: int, place: str) -> None:
    """Raise UserError if a file that unpacks to `size` bytes is too large."""
    if size > MAX_UNPACKED_BYTES:
        raise UserError(
            f"{place} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes.\n"
            "Split it into several files, or unpack it yourself if it is an archive."
        )


def check_streamed(size: int, packed: int, place: str) -> None:
    """Raise UserError if a file of `packed` bytes that is read a block at a time unpacks to too much."""
    if size > max(MAX_UNPACKED_BYTES, MAX_UNPACKED_TIMES * packed):
        raise UserError(
            f"{place} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes, and to over "
            f"{MAX_UNPACKED_TIMES} times its size.\nIf that is meant, split it up, or unpack it yourself."
        )


def name_lines(file: str, lines: Sequence[int]) -> str:
    """Return the first few lines for a message: "reviews.csv:3, 9, 12 and 40 more"."""
    more = f" and {len(lines) - 3:,} more" if len(lines) > 3 else ""
    return f"{file}:{', '.join(map(str, lines[:3]))}{more}"


@dataclass(frozen=True)
class BrokenRows:
    """The rows of a file, or of a block of it, that could not be read."""

    file: str
    lines: list[int]
    cause: str
    cure: str

    def note(self, total: int) -> str:
        """Return a note on them. Raise UserError if they are more than a few of the file's `total` rows."""
        place = name_lines(self.file, self.lines)
        if len(self.lines) > MAX_BROKEN_SHARE * total:
            raise UserError(f"{place}: {self.cause} ({len(self.lines):,} of {total:,} rows).\n{self.cure}")
        return f"{place}: {self.cause}, so these rows count as empty. {self.cure}"


def report_broken(broken: BrokenRows, total: int, of_all_blocks: list[BrokenRows] | None) -> list[str]:
    """Return the note on any broken rows. Those of a block are added to `of_all_blocks`, to be judged together."""
    if not broken.lines:
        return []
    if of_all_blocks is None:
        return [broken.note(total)]
    of_all_blocks.append(broken)
    return []
