"""Training speed against the stock Trainer. It needs only torch, transformers, accelerate, numpy and pyarrow."""

import textmill  # noqa: F401 - it sets variables that torch reads when it is imported
