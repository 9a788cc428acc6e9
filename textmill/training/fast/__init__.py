"""Faster forward passes over the stock models' own parameters. docs/performance.md explains them."""
