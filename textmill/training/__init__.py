"""Training and scoring. It imports with only torch, transformers, accelerate, numpy and pyarrow."""
