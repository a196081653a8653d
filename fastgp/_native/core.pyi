from collections.abc import Iterable, Sequence
from typing import Any

from fastgp.arrays import Array, Indices

def variants() -> list[str]:
    """The instruction sets that this processor can run, fastest first."""

def variant() -> str:
    """The instruction set in use: the fastest, unless FASTGP_SIMD names another."""

def use_variant(name: str) -> None: ...
def multiply(
    a: Array,
    b: Array,
    out: Array,
    scale: float = 1,
    accumulate: bool = False,
    upper: bool = False,
    symmetric: bool = False,
) -> Array:
    """out (+)= scale · a @ b. With three axes in `b` and `out`, `a` acts on the middle one.

    With `upper` only that triangle of `out` matters, and with `symmetric` only that triangle of `a` is read.
    """

def aligned(size: int) -> Array:
    """An uninitialised vector that starts on a cache line."""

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

def softmax(means: Array, roots: Array, labels: Array, nodes: Array, tilt: bool) -> tuple[Array, Array, Array]:
    """E log p, or with `tilt` log E p, of each row's label, and its derivatives in the means and the roots' diagonals.

    p = softmax(mean + root · z) for z among the nodes (classes, q). `labels` are indicators like `means` (n, classes),
    and each row of `roots` is a flattened matrix or only its diagonal.
    """

def distances(X: Array, Z: Array, scales: Array) -> Array:
    """Σ ((x − z) · scales)² for each pair of rows, from inner products wherever those do not cancel."""

def is_within(array: Array, low: float) -> bool:
    """Whether every value is finite and above `low`."""

def kronecker(factors: Sequence[Array], source: Array, target: Array) -> Array:
    """target = (A ⊗ B ⊗ …) @ source along the middle axis, in one pass. The two may be one array."""

def band_layout() -> tuple[int, int]:
    """How many diagonals a band has on each side, and the multiple to which a factor's order is padded."""

def reflect(rows: Array, normals: Array) -> None:
    """Make `rows` lower triangular by reflections from the right, whose unit normals go in the rows of `normals`."""

def band_inverses(factors: Sequence[Array], weights: Array, band: Array, upper: Array, traces: Array) -> None:
    """upper = Σ wⱼCⱼ⁻¹ from the band factors of the Cⱼ, and traces = [tr(band · Cⱼ⁻¹), tr Cⱼ⁻¹]."""

class Program:
    """A sum of products of `fastgp.lowering.factors.Factor`s. No operation stores more than it returns.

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

class Regression:
    """The covariance C and the residuals r of observed cells, a `fastgp.solvers.dense.Cells`, at any θ of `size` slots.

    Y is (n, m), and its prior mean is basis · θ[coefficients]. `lower` and `upper` are as from `triangles`.
    """

    def __init__(
        self, program: Program, size: int, cells: Any, Y: Array, basis: Array, coefficients: Indices
    ) -> None: ...
    def matrix(self, theta: Array, upper: Array) -> None:
        """upper = C."""

    def score(self, theta: Array, lower: Array) -> tuple[Array, float]:
        """α = C⁻¹r and the log likelihood, from C's factor."""

    def pullback(self, theta: Array, weights: Array) -> Array:
        """The gradient of sum(weights * C), from an upper triangle."""

    def differentiate(
        self, theta: Array, lower: Array, upper: Array, alpha: Array, with_tangents: bool
    ) -> tuple[Array, Array | None]:
        """The pullback of ½(ααᵀ − C⁻¹) and, if asked and one pass can give both, each ∂K/∂slot · α.

        It overwrites `upper`.
        """

    def add_mean_pullback(self, alpha: Array, gradient: Array) -> Array: ...
    def tangents(self, by_slot: Array, alpha: Array, directions: Array) -> Array:
        """For one output, `observed_tangents` from each ∂K/∂slot · α."""

def place(table: Array, u: Array, base: Array) -> Array:
    """`base`, with origin + unit · u or origin + unit · eᵘ in each coordinate's slot.

    The table has a column for each coordinate, which starts with its slot, whether it is a logarithm, unit and origin.
    """

def rates(table: Array, theta: Array) -> Array:
    """The derivative of each coordinate's slot in that coordinate."""

def bounded_step(
    gradient: Array, curvature: Array, radius: float, start: Array, lower: Array, upper: Array, longest: float
) -> tuple[Array, float, float, bool]:
    """The quadratic model's minimum within the bounds and about the radius, moving no coordinate beyond `longest`.

    With it come the gain that it promises (NaN if the model is not finite), its distance from the start, and whether
    no limit but a bound held it back.
    """

def with_secants(curvature: Array, secants: Iterable[tuple[Array, Array]]) -> Array:
    """BFGS updates, which make the curvature agree with each step and the gradient's change along it."""

SET_JITTER: float  # the share of its prior variance that is added to each neighbour's

def tree_order(points: Array, leaf: int) -> Array:
    """The points' numbers along a balanced k-d tree whose leaves hold at most `leaf`."""

class Tree:
    def __init__(self, points: Array) -> None: ...
    def nearest(self, queries: Array, count: int, effort: int, limits: Array | None = None) -> Array:
        """The numbers (len(queries), count) of the nearest points below each limit, in no order, padded with −1.

        The answer is exact unless it takes more than `effort` leaves of up to 32 points.
        """

class Conditioner:
    """Conditions target cells on sets of `cells`, at one θ. Sets are rows of int32 numbers, padded with −1.

    A cell is a row: value, data row, output, share of the noise, known noise, the mean's basis, then its point.
    Derivatives are in the program's slots followed by `linear_slots`.
    """

    def __init__(
        self, program: Program, theta: Array, linear_slots: Indices, correlated: bool, cells: Array
    ) -> None: ...
    def condition(
        self,
        targets: Array,
        neighbors: Array,
        weights: Array | None = None,
        gradient: Array | None = None,
        tangents: Array | None = None,
        slopes: Array | None = None,
    ) -> tuple[Array, Array]:
        """Each target's error e (its value less its conditional mean) and the variance d of that.

        weights   (n, k + 1) gets e as a combination of the residuals of the neighbours and the target.
        gradient  (slots,) has that of Σ log N(e; 0, d) added.
        tangents  (n, 2, slots) gets ∂e/√d and ∂d/(√2 d), whose products estimate the Fisher information.
        slopes    (n, 2, width) gets the derivatives of e and d in the target's point, but for the prior mean's.
        """

    def error_covariance(self, first: Sequence[Array], second: Sequence[Array]) -> Array:
        """Between the errors of two lists of (targets, neighbors, weights), pair by pair."""

    def choose(self, targets: Array, candidates: Array, count: int) -> Array:
        """`count` of each target's candidates, each the one that lowers its variance most given those before."""
