"""What is timed: a model, encoded rows, and the batches of each round."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from transformers import AutoConfig, AutoTokenizer, BertConfig, BertModel, BertTokenizer, GPT2Config

from textmill.data.spill import save_rows
from textmill.training.batches import Rows, epoch_batches
from textmill.training.encoding import encode_texts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class Work:
    """One thing to time: a model, its data and the size of its batches."""

    title: str
    kind: str
    """`train`, `score` or `characters`."""
    source: str
    model: str
    max_length: int
    batch_size: int
    batches: int
    """In a round."""
    is_large: bool = False
    """Whether memory holds only two contenders, so that each meets textmill by itself."""


WORKS = {
    "imdb-minilm": Work("IMDb, 512 tokens, batch 16, MiniLM", "train", "imdb", MINILM, 512, 16, 5),
    "imdb-bert": Work("IMDb, 512 tokens, batch 16, BERT-base", "train", "imdb", BERT, 512, 16, 2, is_large=True),
    "sst2-minilm": Work("SST-2, 128 tokens, batch 32, MiniLM", "train", "sst2", MINILM, 128, 32, 20),
    "scoring": Work("Scoring IMDb rows, MiniLM", "score", "imdb", MINILM, 512, 16, 5),
    "characters": Work("Character GPT, nanoGPT's CPU recipe", "characters", "random", "gpt", 64, 12, 60),
    "random-bert": Work("Random BERT-base at IMDb's lengths, batch 16", "train", "random", "bert", 512, 16, 40),
}
# Every fifth percentile of the tokens in a row of IMDb's training split, cut at 512.
_IMDB_LENGTHS = [13, 82, 118, 138, 150, 160, 171, 184, 198, 214, 233, 254, 278, 308, 342, 383, 440, 512, 512, 512, 512]
_RANDOM_ROWS = 25_000
_CHARACTERS = 65


def prepare(work: Work, data: Path, folder: Path) -> tuple[str, pa.Table]:
    """Return where the model is, and the rows, which are also saved to `folder`."""
    if work.kind == "characters":
        sizes = {"n_layer": 4, "n_head": 4, "n_embd": 128, "n_positions": work.max_length, "vocab_size": _CHARACTERS}
        still = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0)
        GPT2Config(**sizes, **still, activation_function="gelu", bos_token_id=0, eos_token_id=0).save_pretrained(folder)
        model = str(folder)
        rows = _random_rows(np.full(2000, work.max_length), 0, _CHARACTERS)
    elif work.source == "random":
        model = str(folder)
        config = BertConfig()
        BertModel(config).save_pretrained(folder)
        BertTokenizer(vocab={"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "[MASK]": 4}).save_pretrained(folder)
        lengths = np.interp(np.linspace(0, 1, _RANDOM_ROWS), np.linspace(0, 1, len(_IMDB_LENGTHS)), _IMDB_LENGTHS)
        rows = _random_rows(lengths.astype(int), 5, config.vocab_size // 2)
    else:
        if work.source == "imdb":
            table = pyarrow.parquet.read_table(data / "imdb" / "train.parquet")
        else:
            dialect = pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False)
            table = pyarrow.csv.read_csv(data / "sst2" / "train.tsv", parse_options=dialect)
        model = work.model
        rows = encode_texts(AutoTokenizer.from_pretrained(work.model), table[0], work.max_length)
        rows = rows.append_column("labels", table["label"].cast(pa.int64()))
    save_rows(folder / "rows.arrow", rows)
    return model, rows


def _random_rows(lengths: Rows, lowest: int, vocabulary: int) -> pa.Table:
    random = np.random.default_rng(0)
    tokens = random.integers(lowest, vocabulary, lengths.sum(), dtype=np.int32)
    input_ids = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), tokens)
    return pa.table({"input_ids": input_ids, "length": lengths, "labels": random.integers(0, 2, len(lengths))})


def rounds_of(work: Work, lengths: Rows, count: int) -> list[list[Rows]]:
    """Return the batches of each round, from an epoch that is grouped by length.

    Each round spans their sizes evenly, and none comes twice.
    """
    batches = [batch for batch in epoch_batches(lengths, work.batch_size, 0, 0) if len(batch) == work.batch_size]
    batches.sort(key=lambda batch: lengths[batch].sum())
    middles = ((np.arange(work.batches) + 0.5) * len(batches) / work.batches).astype(int)
    return [[batches[(middle + number) % len(batches)] for middle in middles] for number in range(count)]


def layer_operations(work: Work, model: str, lengths: Rows) -> tuple[float, int]:
    """Return the floating-point operations of one layer's products for these tokens, and the number of layers."""
    config = AutoConfig.from_pretrained(model)
    tokens = lengths.astype(float)
    width = config.hidden_size
    inner = getattr(config, "intermediate_size", 4 * width)
    forward = tokens.sum() * 2 * (4 * width**2 + 2 * width * inner) + (tokens**2).sum() * 4 * width
    return forward * (1 if work.kind == "score" else 3), config.num_hidden_layers
