"""Labels for a text or a pair of texts: one of two classes or more, or with multi-label data any number of them."""
