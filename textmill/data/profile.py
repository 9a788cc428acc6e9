"""What is remembered of a run's data, without its text: to count changes, measure drift and judge fairly."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from textmill.data.dataset import Dataset, Reading
from textmill.data.extras import groups_of
from textmill.data.labels import LabelMap
from textmill.data.spec import Targets
from textmill.data.splits import Ids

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
        median_characters=float(np.median(pc.utf8_length(source["text"]).to_numpy())),
        targets=data.targets,
    )


@dataclass(frozen=True)
class Lineage:
    """Hashes of rows. A registered model carries its own, so that it can be judged without the store."""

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
        sources = reading.parsed.rows
        seen = []
        for rows in (data.splits["train"], data.splits["validation"]):
            seen += [rows["text_id"].to_numpy(), groups_of(rows)]
        if inherited:
            seen.append(inherited.seen)
        return cls(
            rows=_union([rows["row_id"].to_numpy() for rows in sources.values()]),
            texts=_union([rows["text_id"].to_numpy() for rows in sources.values()]),
            train_texts=_union([reading.source["text_id"].to_numpy()]),
            seen=_union(seen),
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
        return np.isin(rows["text_id"].to_numpy(), self.seen) | np.isin(groups_of(rows), self.seen)

    def save(self, path: Path) -> None:
        """Write the hashes to an .npz file."""
        np.savez(path, **{field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Return the lineage that `save` wrote."""
        with np.load(path, allow_pickle=False) as arrays:
            return cls(**{field.name: arrays[field.name] for field in fields(cls)})


def _union(parts: list[Ids]) -> Ids:
    return np.unique(np.concatenate(parts))
