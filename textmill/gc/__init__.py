"""Finds what the store no longer needs, and deletes it."""
