"""Turns a job's raw rows into the model's inputs, tokenizing only those that the store has not seen."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data import spill
from textmill.data.cache import RowCache
from textmill.data.splits import with_columns
from textmill.jobs.spec import JobSpec
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.store.entries import content_key, file_hashes

_LOGIC = 1  # raise it when rows are encoded differently, so that no stored tokens are reused
_LINES = "lines"


def tokens_key(spec: JobSpec) -> str:
    """Return the key of the encoded rows: a hash of the rows, the tokenizer and the model card."""
    base = spec.plan.base
    card = spec.card
    code = "+code" if base.trust_remote_code else ""
    tokenizer = base.entry or f"{base.name}@{base.revision}{code}"
    rows = spec.plan.snapshot.digest
    return content_key("tokens", _LOGIC, rows, card.task, card.labels, tokenizer, card.max_length, card.options)


class Encoder:
    """The job's tokenizer, with the rows that any job has tokenized with the same."""

    def __init__(self, context: StepContext, train_rows: pa.Table) -> None:
        spec = context.spec
        self._context = context
        self._card = spec.card
        self._model_class = spec.task.model_class()  # it loads torch, which stored tokens don't need
        base = base_model.fetch(spec.plan.base, context.store, context.scratch, weights=False)
        self.tokenizer = self._model_class.build_tokenizer(base, train_rows, spec.card)
        self.tokenizer_folder = Path(tempfile.mkdtemp(dir=context.scratch))
        self.tokenizer.save_pretrained(self.tokenizer_folder)
        # By its files, since a model that starts from each week's champion keeps the tokenizer.
        self._tokenizer_files = file_hashes(self.tokenizer_folder)
        self.tokenized = 0
        """How many rows were new."""

    def encode(self, rows: pa.Table, split: str) -> pa.Table:
        """Return what the model's own `encode` gives for a split's rows."""
        cache = self._cache(split)
        tokens = cache.values(self._with_keys(rows))
        self.tokenized += cache.computed
        if _LINES in tokens.column_names:
            tokens = spill.map_blocks(_one_row_per_line, tokens.append_column("row", [np.arange(len(tokens))]))
        return self._model_class.complete(self.tokenizer, tokens, rows, self._card, split)

    def new_bytes(self, rows: pa.Table, split: str) -> int:
        """Return the size of the texts that have yet to be tokenized."""
        sizes = spill.per_row(pc.binary_length, rows["text"])
        return int(sizes[self._cache(split).is_new(self._with_keys(rows))].sum())

    def tokenize_share(self, rows: pa.Table, split: str, number: int, count: int) -> None:
        """Tokenize and store the new rows of one of `count` shares. A row's share follows from its hash."""
        rows = self._with_keys(rows)
        own = spill.select(rows, spill.per_row(lambda keys: keys.to_numpy() % count == number, rows["key"]))
        cache = self._cache(split)
        cache.add(spill.select(own, cache.is_new(own)))
        self.tokenized += cache.computed

    def _cache(self, split: str) -> RowCache:
        card = self._card
        settings = self._model_class.tokenize_settings(card, split)
        determinants = ["tokens", _LOGIC, card.task, self._tokenizer_files, card.max_length, settings]
        return RowCache(self._context.cache, determinants, partial(self._tokenize, split), "key")

    def _with_keys(self, rows: pa.Table) -> pa.Table:
        return with_columns(rows, pa.table({"key": self._model_class.tokenize_keys(rows)}))

    def _tokenize(self, split: str, rows: pa.Table) -> pa.Table:
        """Return one row for each of these. Where a row may give any number of lines, they are a list in one cell."""
        tokens = self._model_class.tokenize(self.tokenizer, rows, self._card, split)
        if "row" not in tokens.column_names:
            return tokens
        starts = np.searchsorted(tokens["row"].to_numpy(), np.arange(len(rows) + 1))
        lines = tokens.drop_columns("row").to_struct_array().combine_chunks()
        return pa.table({_LINES: pa.LargeListArray.from_arrays(starts, lines)})


def _one_row_per_line(block: pa.Table) -> pa.Table:
    lines = pa.Table.from_struct_array(pc.list_flatten(block[_LINES]))
    return lines.append_column("row", block["row"].take(pc.list_parent_indices(block[_LINES])))
