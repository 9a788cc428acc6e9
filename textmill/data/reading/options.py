"""The settings that override the reader's guesses."""

from dataclasses import dataclass

from textmill.runtime.errors import UserError

FORMATS: tuple[str, ...] = (
    "csv",
    "tsv",
    "jsonl",
    "json",
    "parquet",
    "arrow",
    "xlsx",
    "fasttext",
    "label-text",
    "lines",
    "folders",
)

_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Each field but `columns` is the config key `data.<field>`. None means "work it out"."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    """True: CSV quoting. False: quotes are ordinary characters."""
    header: bool | None = None
    skip_rows: int | None = None
    """Lines or sheet rows above the header, empty ones included."""
    sheet: str | int | None = None
    columns: tuple[str | int, ...] = ()
    """The columns that the user named: a hint for finding the header."""

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise UserError(f"data.format is {self.format!r}. Use one of: {', '.join(FORMATS)}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise UserError(f"data.skip_rows is {self.skip_rows}. Use 0 or more.")
        if self.delimiter is not None:
            delimiter = _DELIMITER_WORDS.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise UserError(
                    f"data.delimiter is {self.delimiter!r}. "
                    "Use one ASCII character, or one of: comma, semicolon, tab, pipe, space."
                )
            object.__setattr__(self, "delimiter", delimiter)
