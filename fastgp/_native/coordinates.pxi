# Coordinates that each move one slot of θ. Part of core.pyx.


cdef struct Entry:
    double slot, is_log, unit, origin


cdef Entry entry_of(Matrix table, idx column, idx slots) except *:
    require(table.rows >= 4 and 0 <= column < table.columns and 0 <= table.data[column] < slots, "a stray coordinate")
    cdef double *top = table.data + column
    return Entry(top[0], top[table.step], top[2 * table.step], top[3 * table.step])


def place(cnp.ndarray table, cnp.ndarray u, cnp.ndarray base):
    cdef cnp.ndarray theta = cnp.PyArray_NewCopy(base, cnp.NPY_CORDER)
    cdef Matrix entries = as_matrix(table)
    cdef View given = as_view(u)
    cdef double *values = numbers(theta)
    cdef double value
    cdef idx i
    require(given.rows == entries.columns and given.columns == 1, "the wrong number of coordinates")
    for i in range(given.rows):
        entry, value = entry_of(entries, i, cnp.PyArray_SIZE(theta)), given.data[i * given.row_step]
        values[<idx>entry.slot] = entry.origin + entry.unit * (exp(value) if entry.is_log else value)
    return theta


def rates(cnp.ndarray table, cnp.ndarray theta):
    cdef Matrix entries = as_matrix(table)
    cdef cnp.ndarray found = empty(entries.columns)
    cdef idx i, size = cnp.PyArray_SIZE(theta)
    cdef double *values = as_vector(theta, size)
    for i in range(entries.columns):
        entry = entry_of(entries, i, size)
        numbers(found)[i] = values[<idx>entry.slot] if entry.is_log else entry.unit
    return found
