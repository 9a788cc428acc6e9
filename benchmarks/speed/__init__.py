"""Training speed against the stock Trainer. It needs only torch, transformers, accelerate, numpy and pyarrow."""
