"""The matrix-product form for many columns, against the native loops' differences and the naive model."""

import pickle
import tracemalloc

import numpy as np
import pytest
from contract import assert_close

from fastgp import GP, naive
from fastgp import kernels as k
from fastgp._native.core import Program
from fastgp.data import prepare
from fastgp.wide import WideProgram

D = 107
LENGTHS = np.linspace(3, 30, D)
KERNELS = {
    "se": k.SE(LENGTHS, 1.7),
    "shared": k.Matern52(6.0, 0.3),
    "some columns": k.Matern32(LENGTHS[:101], columns=range(D - 1, D - 102, -1)),
}


def lowered(kernel):
    model, theta = GP(kernel, noise=0.1).lower(prepare(np.zeros((1, D)), np.zeros(1)))
    return model.program, Program(model.terms[0].products), theta


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("n", "others"), [(64, 65), (193, 71), (79, 200)])
def test_every_operation(name, n, others, instruction_set, rng):
    wide, plain, theta = lowered(KERNELS[name])
    wide = pickle.loads(pickle.dumps(wide))
    assert isinstance(wide, WideProgram)
    X, Z = rng.normal(size=(n, D)) + 1e9, rng.normal(size=(others, D)) + 1e9
    vectors, weights, moved = rng.normal(size=(others, 2)), rng.normal(size=(n, others)), np.empty((2, Z.size))
    assert_close(wide.matrix(theta, X, Z), plain.matrix(theta, X, Z), 1e-13)
    assert_close(wide.matvec(theta, X, Z, vectors), plain.matvec(theta, X, Z, vectors), 1e-13)
    found = [
        program.pullback(theta, X, Z, weights, False, out) for program, out in zip((wide, plain), moved, strict=True)
    ]
    assert_close(*found, 1e-12)
    assert_close(*moved, 1e-12)
    upper = np.where(np.tri(n, k=-1), np.nan, rng.normal(size=(n, n)))
    assert_close(wide.pullback(theta, X, X, upper, True), plain.pullback(theta, X, X, upper, True), 1e-12)
    square = wide.matrix(theta, X, X)
    assert np.array_equal(square, square.T)
    assert np.array_equal(np.triu(wide.matrix(theta, X, X, np.zeros((n, n)), True)), np.triu(square))


@pytest.mark.parametrize("kernel", [k.SE(LENGTHS), k.Matern12(LENGTHS), k.Matern52(np.append(1e-5, LENGTHS[1:]))])
def test_near_rows_and_short_length_scales_lose_no_accuracy(kernel, rng):
    X = np.repeat(rng.normal(size=(40, D)), 2, axis=0) + 1e-6 * rng.normal(size=(80, D))
    gp, y = GP(kernel, noise=0.01), rng.normal(size=80)
    value, gradient = gp.log_likelihood_and_gradient(X, y)
    expected, slopes = naive.log_likelihood_and_gradient(gp, X, y)
    assert value == pytest.approx(expected, rel=1e-11)
    assert_close(gradient["kernel.lengthscale"], slopes["kernel.lengthscale"], 1e-8)


def test_the_mean_at_many_points_takes_a_bounded_block(rng):
    post, new = GP(k.SE(LENGTHS), 0.1).condition(rng.normal(size=(64, D)), np.ones(64)), rng.normal(size=(80_000, D))
    tracemalloc.start()
    mean = post.mean(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < new.nbytes / 3
    assert_close(mean[-50:], post.mean(new[-50:]), 1e-12)
