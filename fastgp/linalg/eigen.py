"""Symmetric eigendecompositions, by LAPACK."""

import numpy as np

from fastgp._native.threads import serial_blas
from fastgp.arrays import Array

LARGEST_ORDER = 12_000  # for any call to LAPACK: SciPy's and NumPy's threaded one is not safe from about 16,000
# Between these orders BLAS wakes its threads for little gain, and they then spin against fastgp's for milliseconds.
LEAST_THREADED, WORTH_THREADS = 16, 600


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues, and eigenvectors as columns."""
    if not LEAST_THREADED <= len(matrix) < WORTH_THREADS:
        return np.linalg.eigh(matrix)
    with serial_blas():
        return np.linalg.eigh(matrix)
