"""Metrics, figures and verdicts from per-row statistics."""
