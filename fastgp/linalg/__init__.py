"""Dense linear algebra on the native loops."""

from fastgp.linalg.cholesky import Cholesky, NotPositiveDefinite, Symmetric
from fastgp.linalg.distances import sqdist
from fastgp.linalg.eigen import eigh
from fastgp.linalg.products import along, kron_matvec, multiply

__all__ = ["Cholesky", "NotPositiveDefinite", "Symmetric", "along", "eigh", "kron_matvec", "multiply", "sqdist"]
