"""Labels for a text or a pair of texts: one of two classes or more, or in `multi_label` any number of them."""
