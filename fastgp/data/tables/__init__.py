"""Tables at the door: data frames, mappings of columns and record arrays become arrays of numbers."""

from fastgp.data.tables import text
from fastgp.data.tables.alignment import index_of, require_aligned, require_index
from fastgp.data.tables.encoding import KINDS, Column, as_days, as_numbers, describe_columns, encode, wide
from fastgp.data.tables.frames import LIBRARIES, is_table, labels_of, library_of, listed, names_of, to_frame
from fastgp.data.tables.outputs import are_labels, is_vector, read_outputs
from fastgp.data.tables.reading import EPOCH, Field, nulls, read

__all__ = [
    "EPOCH",
    "KINDS",
    "LIBRARIES",
    "Column",
    "Field",
    "are_labels",
    "as_days",
    "as_numbers",
    "describe_columns",
    "encode",
    "index_of",
    "is_table",
    "is_vector",
    "labels_of",
    "library_of",
    "listed",
    "names_of",
    "nulls",
    "read",
    "read_outputs",
    "require_aligned",
    "require_index",
    "text",
    "to_frame",
    "wide",
]
