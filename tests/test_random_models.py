"""Random kernels, shapes, gaps and scales against `fastgp.naive`, on every solver that takes them.

FASTGP_SEEDS=5000 runs so many seeds in place of the usual few.
"""

import io
import os
from typing import Any, NamedTuple

import numpy as np
import pytest
from contract import assert_close, covariance_matrix, held_out, stacked
from routes import Merging

import fastgp
from fastgp import GP, means, naive, solvers
from fastgp import kernels as k
from fastgp.solvers.protocol import Unsuitable

SEEDS = range(int(os.environ.get("FASTGP_SEEDS", 70)))
NEW_ROWS = 4

# With every neighbour, or every point, an approximation is exact but for its jitter.
SOLVERS = [
    ("auto", 1e-8),
    ("dense", 1e-8),
    *((solvers.Kronecker(method), 1e-8) for method in ("cholesky", "band", "eigen")),
    ("grid", 1e-8),
    (Merging(), 1e-8),
    (solvers.Vecchia(400, 400), 1e-6),
    (solvers.Inducing(400), 1e-5),
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def single_kernel(rng, units, origin, columns):
    own = units if columns is None else units[columns]
    lengths = 10 ** rng.uniform(-1, 1) * np.sqrt(len(own)) * (own if rng.random() < 0.7 else own.max())
    variance, p = rng.uniform(0.3, 2), rng.choice([1, 1.5, 2])
    return pick(
        rng,
        *(cls(lengths, variance, columns) for cls in (k.SE, k.SE, k.Matern12, k.Matern32, k.Matern52)),
        k.RationalQuadratic(lengths, variance, columns, alpha=10 ** rng.uniform(-1, 1)),
        k.PoweredExponential(lengths, variance, columns, power=p * rng.uniform(0.3, 1), p=p),
        k.Periodic(rng.uniform(0.5, 2), variance, columns, period=own * rng.uniform(1, 3)),
        k.Categorical(rng.uniform(0.5, 2), variance, columns),
        k.Constant(variance),
        k.Trend(3 * own, variance, columns, origin=origin * own) if origin else k.Linear(3 * own, variance, columns),
    )


def input_kernel(rng, units, origin, depth=2):
    if depth and rng.random() < 0.35:
        left, right = (input_kernel(rng, units, origin, depth - 1) for _ in range(2))
        return left + right if rng.random() < 0.5 else left * right
    columns = rng.permutation(len(units))[: rng.integers(1, len(units) + 1)] if rng.random() < 0.5 else None
    return single_kernel(rng, units, origin, columns)


def output_kernel(rng, inner, units, scales):
    m, B = len(scales), covariance_matrix(rng, len(scales)) * np.outer(scales, scales)
    some, others = np.split(rng.permutation(m), [rng.integers(1, m)])
    apart = k.Independent([inner * k.Constant(scale**2) for scale in scales[others]], outputs=others)
    shifts = rng.choice([0, 0.5]) * rng.normal(size=(m, len(units))) * units
    return pick(
        rng,
        *[k.ICM(inner, B)] * 4,
        k.ICM(inner, W=rng.normal(size=(m, rng.integers(1, 3))) * scales[:, None], kappa=0.1 * scales**2),
        k.ICM(inner, B[np.ix_(some, some)], outputs=some) + apart,
        k.Independent([inner * k.Constant(scale**2) for scale in scales]),
        k.LatentOutputs(inner, positions=rng.normal(size=(m, 2)), variance=scales**2),
        k.Convolved(rng.uniform(0.5, 3, (m, len(units))) * units, B, shifts),
    )


class Problem(NamedTuple):
    gp: GP
    data: tuple[Any, Any, Any]
    new: Any
    scales: Any  # of the outputs
    is_grid: bool  # whether it was drawn as one, under a product over the columns


def random_problem(seed):
    """Columns and outputs in very different units, with offsets, grids, repeated rows, gaps and known noise."""
    rng = np.random.default_rng(seed)
    m, d = rng.choice([1, 1, 2, 3, 5]), rng.integers(1, 5)
    units, scales, origin = 10 ** rng.uniform(-4, 4, d), 10 ** rng.uniform(-3, 3, m), rng.choice([0, 1e6])
    is_grid = d in (2, 3) and rng.random() < 0.4
    if is_grid:
        nodes = np.stack(np.meshgrid(*(rng.normal(size=rng.integers(2, 8 - d)) for _ in units)), -1).reshape(-1, d)
        X = rng.permutation(nodes)[rng.integers(2) :]
        inners = [k.Product(tuple(single_kernel(rng, units, origin, [c]) for c in range(d)))]
    else:
        X = rng.normal(size=(rng.integers(1, 100 // m), d)).round(rng.choice([0, 8]))
        inners = [input_kernel(rng, units, origin) for _ in range(rng.choice([1, 1, 1, 2]))]
    if m == 1:
        kernel = inners[0] * k.Constant(scales[0] ** 2)
    else:
        kernel = k.Sum.of(*(output_kernel(rng, inner, units, scales) for inner in inners))
    share = 10 ** rng.uniform(-2, 0)
    full, shared = covariance_matrix(rng, m, share) * np.outer(scales, scales), share * scales.max() ** 2
    noise = pick(rng, full, share * scales**2, share * scales**2, shared)
    sloping = means.Linear(np.outer(1 / units, scales), scales * (1 - origin * d))
    mean = pick(rng, scales, scales.min(), means.Constant(scales), scales if origin else sloping)
    Y = rng.normal(size=(len(X), m)) * scales
    Y[1:][rng.random((len(X) - 1, m)) < rng.choice([0, 0, 0.05, 0.6])] = np.nan
    y_var = rng.uniform(0, 0.3, Y.shape) * scales**2 if rng.random() < 0.15 else None
    new = np.vstack([X[:1], rng.normal(size=(NEW_ROWS - 1, d))])
    return Problem(GP(kernel, noise, mean), ((X + origin) * units, Y, y_var), (new + origin) * units, scales, is_grid)


def is_kronecker(problem):
    """One term B ⊗ K over all outputs, and one known noise for each. Read from the problem, not asked of a solver."""
    kernel, (_, Y, y_var) = problem.gp.kernel, problem.data
    kernels = kernel.kernels if isinstance(kernel, k.Sum) else [kernel]
    is_one_term = Y.shape[1] == 1 or len(kernels) == 1 and isinstance(kernels[0], k.ICM | k.LatentOutputs)
    return is_one_term and (y_var is None or (~np.isnan(Y)).sum(axis=0).max() == 1)


def may_refuse(solver, problem):
    if solver != "grid":
        return isinstance(solver, solvers.Kronecker) and not is_kronecker(problem)
    X, has_constant_axis = problem.data[0], repr(problem.gp.kernel).count("columns=") < problem.data[0].shape[1]
    is_too_narrow = max(len(np.unique(column)) for column in X.T) > len(X) / 2
    return not (is_kronecker(problem) and problem.is_grid) or has_constant_axis or is_too_narrow


class Answers:
    """All that is compared, in each output's own standard deviations."""

    def __init__(self, problem):
        self.problem, self.reference = problem, naive.condition(problem.gp, *problem.data)
        reference, n = self.reference, self.reference.n
        self.unit = np.sqrt(reference.C.diagonal()).reshape(-1, n).max(axis=1)
        self.cells, self.missing = np.flatnonzero(reference.seen)[::17], np.flatnonzero(~reference.seen)
        self.gradient = reference.gradient()
        self.left_out = {
            "cell": [held_out(reference, [cell]) for cell in self.cells],
            "row": [held_out(reference, [cell], range(cell % n, len(reference.y), n)) for cell in self.cells],
        }

    def check_likelihood(self, gp, tolerance):
        value, gradient = gp.log_likelihood_and_gradient(*self.problem.data)
        assert_close(value, self.reference.log_likelihood, tolerance)
        for path, expected in self.gradient.items():
            size = np.where(gp.parameters[path], gp.parameters[path], 1 / np.maximum(np.abs(expected).max(), 1e4))
            assert_close(gradient[path] * size, expected * size, 10 * tolerance)

    def check_moments(self, found, expected, unit, tolerance):
        """Variances, since a square root near zero magnifies rounding."""
        for ours, theirs, power in zip(found, expected, (1, 2, 2), strict=True):
            assert_close(np.append((ours / unit) ** power, 0), np.append((theirs / unit) ** power, 0), tolerance)

    def check_predictions(self, post, tolerance):
        new, reference, m = self.problem.new, self.reference, self.reference.m
        found, unit = post.predict(new), np.repeat(self.unit, NEW_ROWS)
        self.check_moments((found.mean, found.std, found.latent_std), reference.predict(new), self.unit, tolerance)
        joint, scale = reference.covariance(new), np.outer(unit, unit)
        assert_close(post.covariance(new) / scale, joint / scale, tolerance)
        within = np.einsum("ibjb->bij", joint.reshape(m, NEW_ROWS, m, NEW_ROWS)) + reference.noise
        scale = np.outer(self.unit, self.unit)
        assert_close(found.output_covariance / scale, within / scale, tolerance)

    def check_input_gradients(self, post, tolerance):
        """Against the dense solver's, which other tests hold to differences. The first new row may be on a cusp."""
        gp, data, new, *_ = self.problem
        found, expected = (each.gradient(new[1:]) for each in (post, gp.replace(solver="dense").condition(*data)))
        unit = self.unit[:, None] / np.ptp(new, axis=0)
        assert_close(found.mean / unit, expected.mean / unit, 10 * tolerance)
        std = self.reference.predict(new[1:])[2][:, :, None] / self.unit[:, None]
        assert_close(found.latent_std * std / unit, expected.latent_std * std / unit, 10 * tolerance)

    def check_given(self, post, tolerance):
        gp, (X, Y, y_var), new, scales, _ = self.problem
        given = np.where(np.arange(NEW_ROWS * len(scales)).reshape(NEW_ROWS, -1) % 3, np.nan, scales)
        known = None if y_var is None else np.vstack([y_var, np.zeros(given.shape)])
        joint = naive.condition(gp, np.vstack([X, new]), np.vstack([Y, given]), known)
        wanted, is_new = np.isnan(given).T.ravel(), np.arange(len(joint.y)) % joint.n >= len(X)
        found = [values[wanted] for values in stacked(post.predict(new, given=given))]
        expected = held_out(joint, np.flatnonzero(is_new & ~joint.seen))
        self.check_moments(found, expected, np.repeat(self.unit, NEW_ROWS)[wanted], tolerance)

    def check_held_out(self, post, tolerance):
        unit = np.repeat(self.unit, self.reference.n)
        found = [values[self.missing] for values in stacked(post.impute())]
        self.check_moments(found, held_out(self.reference, self.missing), unit[self.missing], tolerance)
        for by, expected in self.left_out.items():
            found = [values[self.cells] for values in stacked(post.loo(by))]
            self.check_moments(found, np.array(expected)[:, :, 0].T, unit[self.cells], tolerance)


@pytest.fixture(autouse=True)
def structure_at_any_size(monkeypatch):
    monkeypatch.setattr("fastgp.solvers.choice.TRIVIAL", 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_solver_agrees_with_naive(seed):
    problem = random_problem(seed)
    answers = Answers(problem)
    for solver, tolerance in SOLVERS:
        gp = problem.gp.replace(solver=solver)
        try:
            post = gp.condition(*problem.data)
        except Unsuitable:
            assert may_refuse(solver, problem)
            continue
        answers.check_likelihood(gp, tolerance)
        answers.check_predictions(post, tolerance)
        answers.check_held_out(post, tolerance)
        answers.check_input_gradients(post, tolerance)
        answers.check_given(post, tolerance)


@pytest.mark.parametrize("solver", ["grid", solvers.Kronecker()])
def test_enough_seeds_allow_no_refusal(solver):
    assert sum(not may_refuse(solver, random_problem(seed)) for seed in range(70)) >= 5


@pytest.mark.parametrize("seed", SEEDS)
def test_conjugate_gradients_give_the_exact_mean_or_a_due_refusal(seed):
    gp, data, new, *_ = problem = random_problem(seed)
    iterative = gp.replace(solver=solvers.ConjugateGradients(probes=512))
    if not is_kronecker(problem):
        with pytest.raises(Unsuitable, match="single ICM term|same noise in every row"):
            iterative.condition(*data)
        return
    post, (mean, std, _) = iterative.condition(*data), naive.condition(gp, *data).predict(new)
    assert post.converged
    assert_close(post.mean(new) / std, mean / std, 1e-7)
    np.testing.assert_allclose(post.predict(new).std, std, rtol=0.1)  # three standard errors, if all is from probes


@pytest.mark.parametrize("seed", SEEDS)
def test_an_updated_and_reloaded_posterior_agrees_with_naive(seed):
    problem = random_problem(seed)
    answers, first = Answers(problem), max(1, len(problem.data[0]) - 3)
    before, after = ([part if part is None else part[rows] for part in problem.data] for rows in np.s_[:first, first:])
    problem.gp.condition(*before).update(*after).save(file := io.BytesIO())
    answers.check_predictions(fastgp.load(file), 1e-8)
    answers.check_held_out(fastgp.load(file), 1e-8)
