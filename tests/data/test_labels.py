import pytest

from textmill.data.labels import (
    MAX_CLASSES,
    check_class_count,
    guess_positive,
    label_key,
    name_classes,
    order_classes,
)
from textmill.runtime.errors import UserError

# Stored fingerprints depend on these keys: a change here retrains every model.
GOLDEN_KEYS = {
    "Spam": "spam",
    " SPAM\xa0": "spam",
    "\ufeffspam": "spam",
    "Very \t good": "very good",
    "Straße": "strasse",
    "ne\u0301gatif": "négatif",
    "1": "1",
    "1.0": "1",
    "+1.00": "1",
    "１": "1",
    "-1.0": "-1",
    "\u22121": "-1",
    "-0.0": "0",
    "10": "10",
    "007": "007",
    "1.10": "1.10",
    "1e3": "1e3",
    "1.200000E+01": "12",
    "1.5e+00": "1.5e+00",
    "1,0": "1,0",
    "TRUE": "true",
    "None": "none",
    "card_arrival": "card_arrival",
    "  ": "",
}


def test_keys_never_change():
    assert {spelling: label_key(spelling) for spelling in GOLDEN_KEYS} == GOLDEN_KEYS


def test_spellings_merge_under_the_commonest_with_a_note():
    names, notes = name_classes({"spam ": 2, "Spam": 3, "SPAM": 1, "ham": 9})
    assert names == {"spam ": "Spam", "Spam": "Spam", "SPAM": "Spam", "ham": "ham"}
    assert notes == ["The labels 'SPAM' (1), 'Spam' (3), 'spam ' (2) count as one class, 'Spam'."]


def test_whole_numbers_merge_but_codes_do_not():
    names, _ = name_classes({"1.0": 5, "1": 1, "2.0": 1, "007": 1, "7": 1})
    assert names == {"1.0": "1", "1": "1", "2.0": "2", "007": "007", "7": "7"}


def test_names_do_not_depend_on_order():
    assert name_classes({"Yes": 1, "yes": 1}) == name_classes({"yes": 1, "Yes": 1})


def test_a_class_keeps_the_name_that_the_previous_model_gave_it():
    names, _ = name_classes({"SPAM": 9, "new": 1}, known=["Spam", "gone"])
    assert names == {"SPAM": "Spam", "new": "new"}


def test_class_order():
    names = ["b", "10", "2", "-1", "C", "0.5", "a", "2", "nan", "7", "007"]
    assert order_classes(names) == ["-1", "0.5", "2", "007", "7", "10", "a", "b", "C", "nan"]


@pytest.mark.parametrize(
    ("negative", "positive"),
    [("0", "1"), ("-1", "1"), ("No", "Yes"), ("FALSE", "TRUE"), ("neg", "pos"), ("negative", "Positive")],
)
def test_convention_beats_rarity(negative, positive):
    assert guess_positive({negative: 1, positive: 9}) == positive


def test_otherwise_the_rarer_class_is_positive():
    assert guess_positive({"fraud": 1, "ok": 9}) == "fraud"
    assert guess_positive({"ham": 5, "spam": 5}) == guess_positive({"spam": 5, "ham": 5}) == "spam"


def test_too_many_classes():
    check_class_count(MAX_CLASSES, "topic")
    with pytest.raises(UserError, match=r"(?s)'topic' has 10,001.*data\.label"):
        check_class_count(MAX_CLASSES + 1, "topic")
