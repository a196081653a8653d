"""Tables at the door: data frames, mappings of columns and record arrays become arrays of numbers."""

from fastgp.data.tables.alignment import index_of, require_aligned
from fastgp.data.tables.encoding import KINDS, Column, as_numbers, describe_columns, encode, is_unparsed, wide
from fastgp.data.tables.frames import LIBRARIES, is_table, labels_of, library_of, listed, names_of, to_frame
from fastgp.data.tables.reading import EPOCH, Field, nulls, read

__all__ = [
    "EPOCH",
    "KINDS",
    "LIBRARIES",
    "Column",
    "Field",
    "as_numbers",
    "describe_columns",
    "encode",
    "index_of",
    "is_table",
    "is_unparsed",
    "labels_of",
    "library_of",
    "listed",
    "names_of",
    "nulls",
    "read",
    "require_aligned",
    "to_frame",
    "wide",
]
