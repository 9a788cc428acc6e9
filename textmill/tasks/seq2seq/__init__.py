"""Rewrites a text, as in correcting it, with an encoder-decoder model."""
