"""Entity tagging: an encoder marks named spans in a text of any length."""

OUTSIDE_PENALTIES = (0, 1, 2, 3)
"""What may be taken off a word's log-probability of being in no entity. A model's outputs have its tags under each."""
