"""Training and scoring. It imports with only torch, transformers, numpy and pyarrow."""
