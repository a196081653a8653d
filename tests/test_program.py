"""Each operation of the covariance program, for each kind of factor, against the naive matrix."""

import numpy as np
import pytest
from contract import assert_close
from problems import INPUT_KERNELS, inputs, multi_output

from fastgp import GP, naive
from fastgp import kernels as k
from fastgp.data.dataset import prepare


class Lowered:
    """A model's program, and the derivative of its matrix along a random change of each parameter."""

    def __init__(self, gp, m, rng):
        self.gp, self.m = gp, m
        self.model, self.theta = gp.lower(prepare(np.zeros((1, 3)), np.zeros((1, m))))
        self.program, self.cells = self.model.program, self.model.all_cells
        self.changes = {path: rng.normal() * value for path, value in gp.kernel.parameters.items()}
        self.direction = (self._packed(1e-6) - self._packed(-1e-6))[self.program.slots] / 2e-6

    def _moved(self, step):
        values = {path: value + step * self.changes[path] for path, value in self.gp.kernel.parameters.items()}
        return self.gp.replace(kernel=self.gp.kernel.with_parameters(values))

    def _packed(self, step):
        return self.model.layout.pack(self._moved(step).parameters)

    def matrix(self, X, Z, step=0.0):
        return naive.prior_covariance(self._moved(step), X, Z, self.m)

    def slope(self, X, Z):
        return (self.matrix(X, Z, 1e-6) - self.matrix(X, Z, -1e-6)) / 2e-6


@pytest.fixture(params=[*INPUT_KERNELS, "lmc", "groups", "convolved sum"])
def lowered(request, instruction_set, rng):
    if request.param in INPUT_KERNELS:
        return Lowered(GP(INPUT_KERNELS[request.param], noise=0.1), 1, rng)
    return Lowered(multi_output(request.param, "dense").gp, 3, rng)


def check_rectangle(lowered, X, Z, rng):
    program, theta, x, z = lowered.program, lowered.theta, lowered.cells(X), lowered.cells(Z)
    K, slope = lowered.matrix(X, Z), lowered.slope(X, Z)
    vectors, weights = rng.normal(size=(len(z), 3)), rng.normal(size=K.shape)
    assert_close(program.matrix(theta, x, z), K, 1e-13)
    assert_close(program.matvec(theta, x, z, vectors), K @ vectors, 1e-13)
    assert_close(program.matvec(theta, x, z, vectors[:, :1]), K @ vectors[:, :1], 1e-13)
    assert_close(program.tangents(theta, x, z, vectors) @ lowered.direction, slope @ vectors, 1e-7)
    assert_close(program.pullback(theta, x, z, weights) @ lowered.direction, np.sum(weights * slope), 1e-6)


def check_square(lowered, X, rng):
    program, theta, x = lowered.program, lowered.theta, lowered.cells(X)
    K, slope, weights = lowered.matrix(X, X), lowered.slope(X, X), rng.normal(size=(len(x), len(x)))
    assert_close(np.triu(program.matrix(theta, x, x, np.zeros(K.shape), True)), np.triu(K), 1e-13)
    assert_close(program.diagonal(theta, x), K.diagonal(), 1e-13)
    assert_close(program.diagonal(theta, x, weights[0]) @ lowered.direction, weights[0] @ slope.diagonal(), 1e-7)
    upper_only = np.where(np.tri(len(x), k=-1), np.nan, weights + weights.T)
    assert_close(program.pullback(theta, x, x, upper_only, True) @ lowered.direction, 2 * np.sum(weights * slope), 1e-6)
    vector = weights[:, :1]  # strided; and one vector at the points themselves takes a pass over half the matrix
    assert_close(program.tangents(theta, x, x, vector) @ lowered.direction, slope @ vector, 1e-7)


def test_every_factor(lowered, rng):
    check_rectangle(lowered, inputs(rng, 19), inputs(rng, 11), rng)
    check_square(lowered, inputs(rng, 21), rng)


def test_every_edge(instruction_set, rng):
    lowered = Lowered(GP(INPUT_KERNELS["matern52"], noise=0.1), 1, rng)
    for n in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 513, 1025]:
        check_rectangle(lowered, inputs(rng, n), inputs(rng, rng.integers(1, 18)), rng)
        check_rectangle(lowered, inputs(rng, rng.integers(1, 18)), inputs(rng, n), rng)
        check_square(lowered, inputs(rng, min(n, 130)), rng)


def test_gradient_in_the_inputs(lowered, rng):
    X, Z, m = inputs(rng, 13), inputs(rng, 10), lowered.m
    Z[:, 2] += 0.5  # off the cusps and steps at equal values
    weights, z = rng.normal(size=(13 * m, 10 * m)), lowered.cells(Z)
    found = np.empty(z.shape)
    lowered.program.pullback(lowered.theta, lowered.cells(X), z, weights, False, found)
    for column, step in enumerate(1e-6 * np.eye(3)):
        slope = (lowered.matrix(X, Z + step) - lowered.matrix(X, Z - step)) / 2e-6
        assert_close(found[:, column], np.sum(weights * slope, axis=0), 1e-7)


@pytest.mark.parametrize("gap", [0.0, 1e-8, 1e-200, 1e9])
def test_equal_near_and_far_points_give_finite_derivatives(lowered, gap):
    x = lowered.cells(np.array([[0.0, 0, 0], [gap, 0, 0], [gap, gap, gap]]))
    moved = np.empty(x.shape)
    gradient = lowered.program.pullback(lowered.theta, x, x, np.ones((len(x), len(x))), False, moved)
    assert np.isfinite(gradient).all() and np.isfinite(moved).all()


@pytest.mark.parametrize("name", [name for name in INPUT_KERNELS if name not in ("linear", "composite")])
def test_an_offset_costs_no_accuracy(name, rng):
    X = rng.integers(-20, 20, (30, 3)) / 8
    assert np.array_equal(INPUT_KERNELS[name](X + 1.7e12), INPUT_KERNELS[name](X))


@pytest.mark.parametrize("kernel", [k.SE(1.0), k.Matern12(1.0), k.Matern52(1.0), k.RationalQuadratic(1.0, alpha=3.0)])
def test_profiles_keep_their_relative_accuracy_in_the_tails(kernel, instruction_set):
    x = np.geomspace(1e-9, 1e4, 2000)
    expected = naive.prior_covariance(GP(kernel), x, [0.0], 1)
    np.testing.assert_allclose(kernel(x, [0.0]), expected, rtol=1e-12, atol=1e-290)


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("length", [0.05, 1.0, 30.0])
def test_every_kernel_is_positive_semi_definite(length, d, rng):
    X, B = rng.normal(size=(50, d)).round(1), np.array([[1, -0.9], [-0.9, 1]])
    plain = [cls(length) for cls in (k.SE, k.Matern12, k.Matern32, k.Matern52, k.Linear, k.Categorical)]
    shaped = [k.RationalQuadratic(length, alpha=0.3), k.Periodic(length, period=0.7), k.Constant(2.0)]
    norms = [k.PoweredExponential(length, power=power, p=p) for power, p in [(1, 1), (0.4, 0.5), (1.5, 1.5), (2, 2)]]
    outputs = [k.ICM(plain[0], B), k.Convolved(length * np.array([1, 4]), B, rng.normal(size=(2, d)))]
    for kernel in [*plain, *shaped, *norms, *outputs, plain[1] * shaped[1] + norms[0]]:
        eigenvalues = np.linalg.eigvalsh(kernel(X))
        assert eigenvalues[0] >= -1e-13 * eigenvalues[-1], kernel
