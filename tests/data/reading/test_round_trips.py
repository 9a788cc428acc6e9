"""Seeded random tables in random dialects, and seeded damage to files of every format."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from textmill.data.columns import choose_columns
from textmill.runtime.errors import UserError

WORDS = [
    "good",
    "bad",
    "the",
    "parcel",
    "null",
    "NA",
    "007",
    "café",
    "it’s",
    "well,",
    "so;",
    "a|b",
    "1,5",
    "\\",
]
QUOTES = ['"', '"so"', '5"', '""']
BREAKS = ["\n", "\r\n", "\t", "\n\n"]
LABELS = [("0", "1"), ("-1", "1"), ("spam", "ham", "None"), ("True", "False"), ("very good", "not good")]


def random_rows(rng, words):
    labels = rng.choice(LABELS)
    texts = (" ".join(rng.choices(words, k=rng.randint(3, 9))) for _ in range(rng.randint(12, 40)))
    return [(text, labels[index % len(labels)]) for index, text in enumerate(texts)]


def dress(rng, rows):
    """The rows in either column order, and the same with or without a header."""
    step = rng.choice([1, -1])
    rows = [row[::step] for row in rows]
    return rows, rng.choice([[], [("text", "label")[::step]], [("Metin", "Durum")[::step]]]) + rows


def write_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def write_parquet(records):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), out)
    return out.getvalue()


def every_form(rows, workbook, zipped):
    records = [{"text": text, "label": label} for text, label in rows]
    table = write_csv([("text", "label"), *rows])
    return {
        "a.csv": table.encode(),
        "a.txt": write_csv(rows, delimiter="\t").encode("utf-16"),
        "legacy.csv": ("sep=;\n" + write_csv([("Label", "Text"), *(r[::-1] for r in rows)], delimiter=";")).encode(
            "cp1252"
        ),
        "a.jsonl": "\n".join(map(json.dumps, records)).encode(),
        "a.json": json.dumps({"data": records}, indent=1).encode(),
        "a.parquet": write_parquet(records),
        "a.xlsx": workbook(Data=[("text", "label"), *rows]),
        "a.train": "".join(f"__label__{label} {text}\n" for text, label in rows).encode(),
        "a.dev": "".join(f"{label} {text}\n" for text, label in rows).encode(),
        "a.csv.gz": gzip.compress(table.encode()),
        "a.zip": zipped({f"{label}/{n}.txt": text for n, (text, label) in enumerate(rows)}),
    }


SAMPLE = [(f'The café, "number {n}", was fine', str(n % 2)) for n in range(12)]


def test_every_form_gives_the_same_rows(read, workbook, zipped):
    for name, content in every_form(SAMPLE, workbook, zipped).items():
        table = read(name, content)
        columns = (table.cells[column].to_pylist() for column in choose_columns(table, None, None))
        assert sorted(zip(*columns, strict=True)) == sorted(SAMPLE), name


def test_quoted_dialects(read, rows):
    for seed in range(150):
        rng = random.Random(seed)
        expected, written = dress(rng, random_rows(rng, WORDS * 3 + rng.choice([[], QUOTES, QUOTES + BREAKS])))
        # Python's writer quotes only the line breaks that its own line ending has.
        has_breaks = any("\n" in cell for row in written for cell in row)
        content = write_csv(
            written,
            delimiter=rng.choice(",;\t|"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator="\r\n" if has_breaks else rng.choice(["\n", "\r\n", "\r"]),
        )
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        assert rows(read(rng.choice(["a.csv", "a.txt"]), content.encode(encoding))) == expected, seed


def test_unquoted_tsv(read, rows):
    for seed in range(150):
        rng = random.Random(seed)
        # One quote that no CSV writer would leave bare shows that the file has no quoting.
        body = random_rows(rng, WORDS + QUOTES[: rng.randint(1, 3)])
        body.append(('a 5" screen here', body[0][1]))
        expected, written = dress(rng, body)
        assert rows(read("a.txt", "".join("\t".join(row) + "\n" for row in written))) == expected, seed


def test_damage_gives_a_table_or_a_refusal(read, workbook, zipped):
    forms = list(every_form(SAMPLE, workbook, zipped).items())
    for seed in range(400):
        rng = random.Random(seed)
        name, content = rng.choice(forms)
        damaged = bytearray(content)
        for _ in range(rng.randint(1, 6)):
            start = rng.randrange(len(damaged) + 1)
            patch = rng.choice([b"", b'"', b"\n", b"\r", b",", b"\t", b"\0", b"[", b"}", rng.randbytes(2)])
            damaged[start : start + rng.choice([0, len(patch), len(patch), 20, 10_000])] = patch
        try:
            table = read(name, bytes(damaged))
            table.cells.validate(full=True)
            assert name in table.where(table.cells.num_rows - 1)
            choose_columns(table, None, None)
        except UserError as error:
            assert 0 < len(str(error)) < 2000, seed


def test_ordinary_files_need_no_heavy_imports(save, workbook, zipped):
    forms = every_form(SAMPLE, workbook, zipped)
    script = (
        "import sys\n"
        "from textmill.data.columns import choose_columns\n"
        "from textmill.data.reading import ReadOptions, read_table\n"
        "for path in sys.argv[1:]:\n"
        "    choose_columns(read_table(path, ReadOptions()), None, None)\n"
        "    assert 'chardet' not in sys.modules or path == sys.argv[-1], path\n"
        "print(*{'pandas', 'torch', 'datasets', 'python_calamine'} & set(sys.modules))"
    )
    names = [name for name in forms if name not in ("a.xlsx", "legacy.csv")]
    paths = [save(name, forms[name]) for name in [*names, "legacy.csv"]]
    result = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True)
    assert result.stdout.split() == []
