"""What is remembered of a run's data, without its text: to count changes, measure drift and judge fairly."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from textmill.data import spill
from textmill.data.dataset import Dataset, Reading
from textmill.data.extras import groups_of
from textmill.data.labels import LabelMap
from textmill.data.spec import Targets
from textmill.data.splits import Ids, character_lengths, distinct_ids, ids_in, is_among

# Beside the weights of a registered model: hashes of its rows, and a summary of them.
LINEAGE_FILE = "lineage.npz"
PROFILE_FILE = "profile.json"


class Profile(BaseModel):
    """A summary of data.train. That of an imported model has no rows."""

    rows: int
    classes: dict[str, int]
    median_characters: float
    targets: Targets

    def relabelled(self, label_map: Mapping[str, str]) -> Self:
        """Return the profile with its classes renamed and merged by data.label_map."""
        rename = LabelMap(label_map)
        classes = Counter[str]()
        for label, rows in self.classes.items():
            classes[rename(label)] += rows
        positive = self.targets.positive and rename(self.targets.positive)
        targets = replace(self.targets, labels=list(map(rename, self.targets.labels)), positive=positive)
        return self.model_copy(update={"classes": dict(classes), "targets": targets})

    def without_unseen(self) -> Self:
        """Return the profile without the labels that training lacks, which may be texts that slipped a column."""
        classes = {label: rows for label, rows in self.classes.items() if label not in self.targets.unseen}
        return self.model_copy(update={"classes": classes, "targets": replace(self.targets, unseen=[])})


def profile_of(reading: Reading, data: Dataset) -> Profile:
    """Return the summary of data.train against which a later run measures drift."""
    source = reading.source
    return Profile(
        rows=len(source),
        classes=reading.spec.label_counts(source),
        median_characters=float(np.median(character_lengths(source["text"]))),
        targets=data.targets,
    )


@dataclass(frozen=True)
class Lineage:
    """Hashes of rows, in ascending order. A registered model carries its own, to be judged without the store."""

    rows: Ids
    """Text and answer of every row of every source."""
    texts: Ids
    """Every text of every source."""
    train_texts: Ids
    """Every text of data.train."""
    seen: Ids
    """The texts and groups that training or selection saw, those of the model it started from included."""

    @classmethod
    def of(cls, reading: Reading, data: Dataset, inherited: Self | None) -> Self:
        """Return the hashes of a run's rows. `inherited` is the lineage of the model that it starts from."""
        sources = reading.parsed.rows.values()
        trained = [data.splits["train"], data.splits["validation"]]
        seen = (ids_in(rows, name) for rows in trained for name in ("text_id", "group_id") if name in rows.column_names)
        return cls(
            rows=_union(ids_in(rows, "row_id") for rows in sources),
            texts=_union(ids_in(rows, "text_id") for rows in sources),
            train_texts=_union([ids_in(reading.source, "text_id")]),
            seen=_union(chain(seen, [inherited.seen] if inherited else [])),
        )

    @classmethod
    def unknown(cls) -> Self:
        """Return the lineage of a model that was trained elsewhere."""
        return cls(*[np.zeros(0, np.uint64)] * len(fields(cls)))

    @property
    def is_unknown(self) -> bool:
        """Whether the model was trained elsewhere, on rows that textmill has never read."""
        return not len(self.rows)

    def has_seen(self, rows: pa.Table) -> "np.typing.NDArray[np.bool_]":
        """Return which rows have a text or a group that training or selection saw."""
        return is_among(ids_in(rows, "text_id"), self.seen) | is_among(groups_of(rows), self.seen)

    def save(self, path: Path) -> None:
        """Write the hashes to an .npz file."""
        np.savez(path, **{field.name: getattr(self, field.name) for field in fields(self)})
        spill.release()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Return the lineage that `save` wrote."""
        with np.load(path, allow_pickle=False) as arrays:
            return cls(**{field.name: spill.on_disk(arrays[field.name]) for field in fields(cls)})


def _union(parts: Iterable[Ids]) -> Ids:
    return spill.on_disk(distinct_ids(parts))
