"""One label per text, out of two classes or more."""
