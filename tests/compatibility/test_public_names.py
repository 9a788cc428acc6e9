"""Names may be added. None may go, and nothing that exists may come to require more."""

import pytest

from support.public_names import PINNED, public_names


@pytest.fixture(scope="module")
def names():
    return set(PINNED.read_text().splitlines()), public_names()


def test_no_name_is_gone(names):
    pinned, present = names
    assert sorted(line for line in pinned - present if " requires " not in line) == []


def test_no_call_needs_more_than_it_did(names):
    pinned, present = names
    assert sorted(line for line in present - pinned if line.partition(" requires ")[0] in pinned) == []
