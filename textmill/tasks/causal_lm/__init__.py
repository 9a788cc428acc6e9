"""Predicting the next token of a running text."""
