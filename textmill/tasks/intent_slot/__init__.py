"""An intent for each text and named spans within it, from one encoder with two heads."""
