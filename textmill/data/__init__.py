"""Turns the files that users have into checked, split and fingerprinted rows.

Start at dataset.py: `read` parses the sources, and `prepare` splits them. reading/ turns files into tables of text.
"""
