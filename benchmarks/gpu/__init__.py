"""Checks of the CUDA path. They need only torch, transformers, accelerate, numpy and pyarrow, and no network."""

import textmill  # noqa: F401 - it sets variables that torch reads when it is imported

Finding = tuple[bool, str]
"""Whether a check holds, and what it found."""
