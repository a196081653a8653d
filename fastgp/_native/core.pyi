from collections.abc import Sequence
from typing import Any

from fastgp.arrays import Array, Indices

def variants() -> list[str]:
    """The instruction sets that this processor can run, fastest first."""

def variant() -> str:
    """The instruction set in use: the fastest, unless FASTGP_SIMD names another."""

def use_variant(name: str) -> None: ...
def multiply(a: Array, b: Array, out: Array, scale: float = 1, accumulate: bool = False, upper: bool = False) -> Array:
    """out (+)= scale · a @ b. With three axes in `b` and `out`, `a` acts on the middle one."""

def triangles(n: int) -> tuple[Array, Array]:
    """One uninitialised buffer as (lower, upper): room for a factor, and for a symmetric matrix."""

def cholesky(upper: Array, lower: Array, jitter: float) -> int:
    """Factorise `upper`, its diagonal times 1 + jitter. Returns 0, or 1 + the row of a bad pivot."""

def invert(lower: Array, upper: Array) -> None:
    """upper = (L Lᵀ)⁻¹."""

def solve(lower: Array, vectors: Array, forward: bool, backward: bool, norms: Array | None = None) -> None:
    """Apply L⁻¹, then L⁻ᵀ, in place; or write only the solutions' squared norms."""

def blend(source: Array, target: Array, scale: float = 1, accumulate: bool = False, inner: Array | None = None) -> None:
    """target (+)= scale · source on upper triangles; or write n parts of Σ source ∘ target to `inner`."""

def gram_distances(X: Array, Z: Array, weights: Array, x_norms: Array, z_norms: Array, gram: Array) -> None:
    """Turn inner products into squared distances in place, recomputing those that cancel."""

class Program:
    """A sum of products of `fastgp.program.Factor`s. No operation stores more than it returns.

    `theta` is the model's whole parameter vector; gradients are in `theta[slots]`. Points are rows.
    With `upper`, Z is X and only the upper triangle of the matrix is read or written.
    """

    slots: Indices
    def __init__(self, products: Sequence[Sequence[Any]]) -> None: ...
    def matrix(self, theta: Array, X: Array, Z: Array, out: Array | None = None, upper: bool = False) -> Array:
        """K(X, Z)."""

    def diagonal(self, theta: Array, X: Array, weights: Array | None = None) -> Array:
        """Each k(x, x); or, given weights, the gradient of their weighted sum."""

    def matvec(self, theta: Array, X: Array, Z: Array, vectors: Array) -> Array:
        """K(X, Z) @ vectors, for vectors (len(Z), r)."""

    def tangents(self, theta: Array, X: Array, Z: Array, vectors: Array) -> Array:
        """Each ∂K(X, Z)/∂θ @ vectors, as (len(X), r, slots)."""

    def pullback(
        self, theta: Array, X: Array, Z: Array, weights: Array, upper: bool = False, Z_gradient: Array | None = None
    ) -> Array:
        """The gradient of sum(weights * K(X, Z)). Its gradient in Z is written to `Z_gradient`."""
