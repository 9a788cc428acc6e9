import random

import pyarrow as pa

from textmill.data.near_duplicates import find_twins


def test_edited_copies_are_found_among_thousands_and_nothing_else_is():
    draw = random.Random(0)
    known, fresh = ([[f"w{draw.randrange(3000)}" for _ in range(20)] for _ in range(count)] for count in (6000, 500))
    edited = [[*words[:-1], "changed!"] for words in known[5900:]]
    texts = [pa.table({"text": [*map(" ".join, rows), "?!", ""]}) for rows in (known, edited + fresh)]
    assert find_twins(texts[0], {"test": texts[1]})["test"].tolist() == [*range(5900, 6000), *[-1] * 502]


def test_at_the_very_threshold_few_pairs_are_missed():
    known = [[f"r{row}w{word}" for word in range(45)] for row in range(2000)]
    edited = [[*words[:40], *(f"new{word}" for word in words[40:])] for words in known]  # 40 of 50 in common
    known, edited = (pa.table({"text": list(map(" ".join, rows))}) for rows in (known, edited))
    assert (find_twins(known, {"test": edited})["test"] >= 0).mean() > 0.93
