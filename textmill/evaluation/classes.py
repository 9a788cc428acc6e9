"""A model's outcome on each class in each row, whether the classes are labels, intents or slots."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClassCounts:
    """How often each class was true, predicted and both, in sparse matrices of rows by classes."""

    kind: str
    """What a message calls one of these classes."""
    names: list[str]
    true: Any
    predicted: Any
    correct: Any
    one_per_row: bool = False
    """Whether a model has to give each row one of these classes. Several labels, or slots, it can also leave out."""

    @classmethod
    def of(
        cls, kind: str, names: list[str], true: NDArray[Any], predicted: NDArray[Any], correct: NDArray[Any]
    ) -> Self:
        """Count arrays that have a class number, or a line of them, for each row. Other numbers count as padding."""
        return cls(kind, names, *(_count(numbers, len(names)) for numbers in (true, predicted, correct)))

    @classmethod
    def of_one_per_row(cls, kind: str, names: list[str], true: NDArray[Any], predicted: NDArray[Any]) -> Self:
        """Count rows that each have one true and one predicted class."""
        return replace(cls.of(kind, names, true, predicted, np.where(true == predicted, true, -1)), one_per_row=True)

    @property
    def missed(self) -> Any:
        """Where a class was true and not predicted."""
        return self.true - self.correct

    @property
    def invented(self) -> Any:
        """Where a class was predicted and not true."""
        return self.predicted - self.correct

    @property
    def taken_for(self) -> Any:
        """In how many rows the class of each line was missed while that of each column was invented."""
        return (self.missed.T @ self.invented).tocsr()

    def f1(self) -> NDArray[Any]:
        """Return each class's F1, or 0 where it is neither true nor predicted."""
        return np.asarray(2 * self.correct.sum(axis=0) / np.maximum((self.true + self.predicted).sum(axis=0), 1))


def _count(numbers: NDArray[Any], classes: int) -> Any:
    from scipy.sparse import csr_array  # slow to import

    lines = numbers[:, None] if numbers.ndim == 1 else numbers
    rows, places = np.nonzero((lines >= 0) & (lines < classes))
    return csr_array((np.ones(len(rows), dtype=int), (rows, lines[rows, places])), shape=(len(lines), classes))
