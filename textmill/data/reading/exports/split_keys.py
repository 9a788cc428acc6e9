"""JSON whose keys are the splits: `{"train": [...], "val": [...], "test": [...]}`."""

from typing import Any

from textmill.data.reading.names import split_named


def splits_by_key(value: Any) -> dict[str, str]:
    """Return the split of each key that holds the rows of one, or nothing if the value is laid out otherwise.

    Several keys may belong to one split, as `train` and `oos_train` do.
    """
    if not isinstance(value, dict):
        return {}
    splits = {key: split for key in value if (split := split_named(key))}
    # A list of bare values could be a column, such as `test_result` or `train_labels`.
    takes_bare_texts = len(splits) == len(value) and not any("label" in key.lower() for key in value)
    with_rows = {key: split for key, split in splits.items() if _holds_rows(value[key], takes_bare_texts)}
    return with_rows if len(set(with_rows.values())) > 1 else {}


def _holds_rows(member: Any, takes_bare_texts: bool) -> bool:
    if isinstance(member, dict):  # of columns
        return bool(member) and all(isinstance(column, list) for column in member.values())
    kinds = (dict, list, str) if takes_bare_texts else (dict, list)
    return isinstance(member, list) and bool(member) and all(isinstance(row, kinds) for row in member)
