"""Reads text data as people save it, into a table of text cells.

1. sources.py finds the files, and documents.py unpacks them.
2. formats.py recognises each file and calls its reader: delimited, json_records, lines, spreadsheet or columnar.
   Text goes through encoding.py first. hub.py reads Hugging Face data sets.
   blocks.py gives a reader a large file in pieces, and files.py keeps what it returns on disk.
3. joining.py puts the parts together as one `Table`.
4. exports/ makes plain rows of what labelling tools write.

For prediction, spool.py keeps the blocks with their types.
A reader gets a file right, says in a note what it guessed, or refuses with a `UserError`.
"""

from textmill.data.reading.documents import open_documents
from textmill.data.reading.exports.parallel import read_texts_and_labels
from textmill.data.reading.files import read_files
from textmill.data.reading.formats import is_class_tree, read_class_tree
from textmill.data.reading.hub import is_dataset, offered_splits, read_dataset
from textmill.data.reading.joining import join_parts
from textmill.data.reading.sources import source_files
from textmill.data.reading.table import FORMATS, ReadOptions, Table

__all__ = ["FORMATS", "ReadOptions", "Table", "offered_splits", "read_table", "source_files"]


def read_table(source: str, options: ReadOptions, split: str = "train") -> Table:
    """Return all rows of a file, folder, glob, `save_to_disk` folder or `hf://` data set.

    `split` matters only for sources that bring their own splits.
    """
    if is_dataset(source):
        return join_parts(source, [read_dataset(source, split)])
    documents = open_documents(source)
    if parts := read_texts_and_labels(documents, options):
        return join_parts(source, parts)
    if is_class_tree(documents, options):
        return join_parts(source, [read_class_tree(documents, options)])
    return join_parts(source, read_files(documents, options))
