"""Reads labelled text as people save it, into a table of text cells.

sources → documents (unpacked bytes) → formats (one reader each) → parts → joining → Table.
A reader gets a file right, says in a note what it guessed, or refuses with a `UserError`.
"""

from textmill.data.reading.class_folders import is_class_tree, read_class_tree
from textmill.data.reading.documents import open_documents
from textmill.data.reading.formats import read_document
from textmill.data.reading.hub import is_dataset, offered_splits, read_dataset
from textmill.data.reading.joining import join_parts
from textmill.data.reading.options import FORMATS, ReadOptions
from textmill.data.reading.sources import source_files
from textmill.data.reading.table import Table

__all__ = ["FORMATS", "ReadOptions", "Table", "offered_splits", "read_table", "source_files"]


def read_table(source: str, options: ReadOptions, split: str = "train") -> Table:
    """Reads a file, folder, glob, `save_to_disk` folder or `hf://` data set.

    `split` matters only for sources that bring their own splits.
    """
    if is_dataset(source):
        return join_parts(source, [read_dataset(source, split)])
    documents = open_documents(source)
    if is_class_tree(documents, options):
        return join_parts(source, [read_class_tree(documents, options)])
    return join_parts(source, [read_document(document, options) for document in documents])
