"""The store: all that steps pass to each other, in a folder or a bucket."""
