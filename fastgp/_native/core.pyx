# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The C core as Python functions. Shapes are checked here; meanings are in core.pyi."""

cimport numpy as cnp
from fastgp._native cimport native
from fastgp._native.native cimport Loops, Matrix, View, idx

import os

import numpy as np

from fastgp._native.threads import thread_count

cnp.import_array()

# Below about 30 µs of work a second thread costs more than it saves.
cdef double FLOPS_PER_THREAD = 1.5e6
cdef const Loops *loops = native.fastgp_variant(0)


def variants():
    names = []
    while native.fastgp_variant(len(names)):
        names.append(native.fastgp_variant(len(names)).name.decode())
    return names


def variant():
    return loops.name.decode()


def use_variant(name):
    global loops
    if name not in variants():
        raise ValueError(f"instruction set {name!r} is not available here; choose from {variants()}")
    loops = native.fastgp_variant(variants().index(name))


use_variant(os.environ.get("FASTGP_SIMD") or variant())


cdef int threads_for(double flops) except -1:
    if flops < 2 * FLOPS_PER_THREAD:
        return 1
    return <int>min(<double>thread_count(), flops / FLOPS_PER_THREAD)


cdef int checked(int status) except -1:
    if status < 0:
        raise MemoryError("no memory left for a native loop's workspace")
    return status


cdef int require(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"native loop called with {what}")
    return 0


cdef double *numbers(cnp.ndarray array) except? NULL:
    require(cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and cnp.PyArray_ISBEHAVED_RO(array), "an array that is not float64")
    return <double *>cnp.PyArray_DATA(array)


cdef idx step(cnp.ndarray array, int axis) noexcept:
    return cnp.PyArray_STRIDE(array, axis) // <idx>sizeof(double)


cdef double *as_vector(cnp.ndarray array, idx size) except? NULL:
    require(cnp.PyArray_SIZE(array) == size and cnp.PyArray_IS_C_CONTIGUOUS(array), "a vector of the wrong size")
    return numbers(array)


cdef Matrix as_matrix(cnp.ndarray array) except *:
    require(array.ndim == 2 and (step(array, 1) == 1 or array.shape[1] <= 1 or array.shape[0] == 0), "strided rows")
    return Matrix(numbers(array), array.shape[0], array.shape[1], step(array, 0))


cdef cnp.ndarray empty(idx rows, idx columns=-1):
    """A matrix or, without `columns`, a vector; in a fraction of np.empty's time."""
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(1 + (columns >= 0), shape, cnp.NPY_DOUBLE, 0)


cdef cnp.ndarray window(cnp.ndarray owner, Matrix part):
    """Part of an array's memory as a matrix, which keeps the array alive."""
    cdef cnp.npy_intp[2] shape = [part.rows, part.columns]
    cdef cnp.npy_intp[2] strides = [part.step * sizeof(double), sizeof(double)]
    cdef cnp.ndarray found = cnp.PyArray_New(cnp.ndarray, 2, shape, cnp.NPY_DOUBLE, strides, part.data, 0,
                                             cnp.NPY_ARRAY_WRITEABLE, None)
    cnp.set_array_base(found, owner)
    return found


cdef View as_view(cnp.ndarray array) except *:
    """A vector as one column; a matrix; or the middle axis of three against the other two."""
    cdef double *data = numbers(array)
    if array.ndim == 1:
        return View(data, array.shape[0], 1, step(array, 0), 1, 1, 0)
    if array.ndim == 2:
        return View(data, array.shape[0], array.shape[1], step(array, 0), step(array, 1), max(1, array.shape[1]), 0)
    require(array.ndim == 3, "more than three axes")
    return View(data, array.shape[1], array.shape[0] * array.shape[2], step(array, 1), step(array, 2),
                max(1, array.shape[2]), step(array, 0))


include "algebra.pxi"
include "program.pxi"
include "regression.pxi"
include "neighbors.pxi"
include "coordinates.pxi"
include "trust_region.pxi"
