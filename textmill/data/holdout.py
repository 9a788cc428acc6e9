"""Keeps held-out texts out of training, and test texts out of validation."""

import numpy as np
import pyarrow as pa

from textmill.wording import counted


def separated(found: dict[str, pa.Table]) -> tuple[dict[str, pa.Table], list[str]]:
    """The splits with each text in only one of them, and what was dropped. Test stays whole."""
    kept, warnings = dict(found), []
    for split, other in (("validation", "test"), ("train", "test"), ("train", "validation")):
        shared = np.isin(kept[split]["text_id"].to_numpy(), kept[other]["text_id"].to_numpy())
        if shared.any():
            kept[split] = kept[split].filter(~shared)
            warnings.append(f"Dropped {counted(int(shared.sum()), split + ' row')} whose text is also in {other}.")
    return kept, warnings
