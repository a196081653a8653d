"""The native linear algebra, on each instruction set, at sizes around every vector width and tile edge."""

import numpy as np
import pytest
from contract import assert_close, covariance_matrix

import fastgp
from fastgp import naive
from fastgp._native import core
from fastgp.linalg import Cholesky, NotPositiveDefinite, Symmetric, along, multiply
from fastgp.linalg.band import BandForm

pytestmark = pytest.mark.usefixtures("instruction_set")

SMALL = [1, 2, 3, 4, 5, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 47, 48, 49]
LARGE = [63, 65, 95, 96, 97, 191, 193, 383, 384, 385, 401, 513]


def layouts(matrix):
    """The same numbers by rows, by columns, with gaps, and backwards."""
    return [matrix, np.asfortranarray(matrix), matrix.repeat(2, 1)[:, ::2], matrix[::-1, ::-1].copy()[::-1, ::-1]]


@pytest.mark.parametrize("axis", range(3))
def test_multiply(axis, rng):
    for size in [0, *SMALL, *LARGE]:
        rows, depth, columns = np.insert(rng.choice(SMALL, 2), axis, size)
        a, b = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns))
        for left, right in zip(layouts(a) * 2, layouts(b) + layouts(b)[::-1], strict=True):
            np.testing.assert_allclose(multiply(left, right), a @ b, atol=1e-12)


@pytest.mark.parametrize("right", [1, 2, 3, 8, 9, 24, 50])
def test_along(right, rng):
    for left, rows, depth in rng.choice(SMALL, (12, 3)):
        matrix, tensor = rng.normal(size=(rows, depth)), rng.normal(size=(left, depth, right))
        assert_close(along(matrix, tensor), matrix @ tensor, 1e-13)
        assert_close(along(matrix, np.asfortranarray(tensor)), matrix @ tensor, 1e-13)


def test_cholesky(rng):
    for n in [*SMALL, *LARGE]:
        matrix = covariance_matrix(rng, n)
        factor = Cholesky(Symmetric.of(matrix))
        assert_close(factor.triangle(), np.linalg.cholesky(matrix), 1e-13)
        assert_close(factor.log_determinant, np.linalg.slogdet(matrix)[1], 1e-13)
        assert np.array_equal(np.triu(factor.matrix.upper), np.triu(matrix)) and factor.jitter == 0
        assert_close(factor.inverse(out=factor.matrix).full() @ matrix, np.eye(n), 1e-12)
        assert_close(matrix @ factor.solve(matrix[0]), matrix[0], 1e-12)


def test_cholesky_with_the_widest_panels(rng):
    root, vector = rng.normal(size=(1609, 5)), rng.normal(size=1609)
    matrix = np.eye(1609) + root @ root.T
    factor = Cholesky(Symmetric.of(matrix))
    assert_close(matrix @ factor.solve(vector), vector, 1e-11)
    assert_close(matrix @ (factor.inverse().full() @ vector), vector, 1e-11)


@pytest.mark.parametrize("count", [1, 2, 3, 8, 23, 25, 97])
def test_solves(count, rng):
    for n in [1, 3, 7, 8, 9, 25, 97, 385]:
        factor, vectors = Cholesky(Symmetric.of(covariance_matrix(rng, n))), rng.normal(size=(n, count))
        L, whitened = factor.triangle(), factor.whiten(vectors)
        assert_close(L @ whitened, vectors, 1e-13)
        assert_close(L.T @ factor.unwhiten(vectors), vectors, 1e-13)
        assert_close(L.T @ factor.solve(vectors), whitened, 1e-13)
        assert_close(factor.solve(np.stack([vectors, -vectors]))[1], -factor.solve(vectors), 1e-13)
        assert_close(factor.quadratic_forms(np.asfortranarray(vectors)), (whitened**2).sum(axis=0), 1e-13)


def test_sums_of_triangles(rng):
    for n in [*SMALL, 65, 97]:
        first, second, root = covariance_matrix(rng, n), covariance_matrix(rng, n), rng.normal(size=(n, 3))
        total = Symmetric.of(first, 2.0)
        factor = Cholesky(total)
        total.add(Symmetric.of(second), -0.5)
        total.add_product(root, root.T, 3.0)
        expected = 2 * first - 0.5 * second + 3 * root @ root.T
        assert_close(total.full(), expected, 1e-13)
        assert_close(total.inner(second), np.sum(expected * second), 1e-13)
        assert_close(factor.triangle(), np.linalg.cholesky(2 * first), 1e-13)  # it shares the buffer


def test_jitter_is_small_and_reported():
    factor = Cholesky(Symmetric.of(np.full((30, 30), 1e6)))
    assert 0 < factor.jitter <= 1e-4
    assert_close(factor.triangle() @ factor.triangle().T, 1e6 + factor.jitter * np.eye(30), 1e-14)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 8, 99])
def test_a_bad_pivot_is_named(row, bad):
    with pytest.raises(NotPositiveDefinite, match=f"order 100 is not positive definite at row {row},"):
        Cholesky(Symmetric.of(np.diag(np.where(np.arange(100) == row, bad, 1.0))))


DISTANCE_SHAPES = [(1, 1), (1, 70), (300, 1), (3, 530), (530, 3), (7, 9), (17, 25), (65, 47), (130, 141)]


@pytest.mark.parametrize("d", [1, 2, 3, 8, 9, 15, 16, 17, 95, 96, 385])
def test_sqdist(d, rng):
    for n, count in DISTANCE_SHAPES:
        X, Z, lengths = rng.normal(size=(n, d)), rng.normal(size=(count, d)), rng.uniform(0.1, 3, d)
        np.testing.assert_allclose(fastgp.sqdist(X, Z, lengths), naive.sqdist(X, Z, lengths), rtol=1e-12)
    np.testing.assert_allclose(fastgp.sqdist(X, lengthscale=0.3), naive.sqdist(X, lengthscale=0.3), rtol=1e-12)


@pytest.mark.parametrize("d", [1, 8, 20, 100])
@pytest.mark.parametrize("offsets", [(1e12, 1e12), (-1e9, 1e9), (0, 1e12)], ids=["offset", "clusters", "one far"])
def test_sqdist_is_accurate_far_from_the_origin(offsets, d, rng):
    X = rng.normal(size=(140, d)) + rng.choice(offsets, (140, 1))
    X[5], lengths = X[100], rng.uniform(0.1, 3, d)
    found = fastgp.sqdist(X, lengthscale=lengths)
    np.testing.assert_allclose(found, naive.sqdist(X, lengthscale=lengths), rtol=1e-11)
    assert found[5, 100] == 0 and not found.diagonal().any()
    assert np.array_equal(found, found.T)


def test_sqdist_over_long_rows_and_none(rng):
    X, Z = rng.normal(size=(9, 2)), rng.normal(size=(8200, 2))
    assert_close(fastgp.sqdist(X, Z), naive.sqdist(X, Z), 1e-14)
    assert fastgp.sqdist(X[:0], Z).shape == (0, 8200) and fastgp.sqdist(X, Z[:0]).shape == (9, 0)
    assert fastgp.sqdist([0, 3], [[1]], 2).tolist() == [[0.25], [1.0]]


@pytest.mark.parametrize("count", [None, 0, 1, 3, 8, 25])
def test_kron_matvec(count, rng):
    square = [[(q, q)] * k for q, k in [(2, 1), (2, 9), (3, 5), (4, 4), (8, 3), (16, 2), (17, 2), (25, 2)]]
    for shapes in [*square, *(rng.integers(1, 8, (k, 2)) for k in [1, 2, 3, 4] * 4), [(1, 40), (30, 2)]]:
        factors = [rng.normal(size=shape) for shape in shapes]
        v = rng.normal(size=(np.prod(shapes, axis=0)[1], *([] if count is None else [count])))
        before, expected = v.copy(), naive.kron_matvec(factors, v)
        found = fastgp.kron_matvec(factors, v)
        assert found.shape == expected.shape and np.array_equal(v, before)
        np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize(
    ("shapes", "count"),
    [([(2, 2)] * 18, 1), ([(8, 8)] * 5, 5), ([(7, 7)] * 6, 1), ([(16, 13), (5, 9), (33, 31), (11, 12), (6, 4)], 2)],
)
def test_kron_matvec_beyond_the_cache(shapes, count, rng):
    factors = [rng.normal(size=shape) for shape in shapes]
    expected = v = rng.normal(size=(np.prod(shapes, axis=0)[1], count))
    for factor in factors:
        expected = (factor @ expected.reshape(factor.shape[1], -1)).T
    assert_close(fastgp.kron_matvec(factors, v), expected.reshape(count, -1).T, 1e-13)


def test_products_with_an_upper_triangle(rng):
    for n in [*SMALL, 383, 385, 393]:
        matrix, vectors = covariance_matrix(rng, n), rng.normal(size=(n, rng.choice(SMALL)))
        for upper in layouts(np.where(np.tri(n, k=-1), np.nan, matrix)):
            found = core.multiply(upper, vectors, np.empty(vectors.shape), symmetric=True)
            assert_close(found, matrix @ vectors, 1e-13)


@pytest.mark.parametrize("length", [1e-3, 0.02, 1.0, 1e3], ids=["identity", "underflow", "usual", "rank one"])
def test_shifts_of_a_band_form(length, rng):
    b, s, weights = np.array([0.0, 1.0, 30.0]), np.array([2.0, 0.1, 0.5]), rng.normal(size=3)
    for n in [1, 7, 23, 24, 25, 26, 32, 33, 47, 48, 49, 73, 121, 150, *[409] * (length == 1)]:
        K, vectors = fastgp.kernels.SE(length)(rng.normal(size=(n, 3))), rng.normal(size=(n, rng.choice([1, 5])))
        form, inverses = BandForm(Symmetric.of(K)), np.linalg.inv(b[:, None, None] * K + s[:, None, None] * np.eye(n))
        rotated, factors = form.rotate(vectors.copy()), form.factors(b, s)
        assert_close(form.rotate_back(form.times(rotated)), K @ vectors, 1e-13)
        assert_close([form.rotate_back(factor.solve(rotated)) for factor in factors], inverses @ vectors, 1e-11)
        assert_close([factor.log_determinant for factor in factors], -np.linalg.slogdet(inverses)[1], 1e-11)
        total, traces = form.inverse_sum(factors, weights)
        form.rotate_back_both_sides(total)
        assert_close(total.full(), np.tensordot(weights, inverses, 1), 1e-11)
        assert_close(traces, [np.tensordot(inverses, K), np.trace(inverses, axis1=1, axis2=2)], 1e-11)
