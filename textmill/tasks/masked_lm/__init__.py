"""Adapting an encoder to a domain by predicting hidden tokens."""
