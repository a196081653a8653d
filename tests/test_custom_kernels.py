import pickle

import numpy as np
import pytest
from contract import Case, ExactSolverContract, assert_close, covariance_matrix, with_gaps
from problems import LENGTHS, inputs

import fastgp
from fastgp import GP, Fixed, Parameter, arrays
from fastgp import kernels as k
from fastgp.data.dataset import prepare
from fastgp.kernels.custom import Custom


class Cauchy(Custom):
    """The rational quadratic with α = 1."""

    width: float = Custom.positive(1.0)

    def matrix(self, X, Z):
        return 1 / (1 + fastgp.sqdist(X, Z, self.width) / 2)


class DifferentiatedCauchy(Cauchy):
    def gradient(self, X, Z):
        by_column = (X[:, None] - Z) ** 2 / self.width**3 * self.matrix(X, Z)[:, :, None] ** 2
        return {"width": by_column if np.ndim(self.width) else by_column.sum(axis=2)}


class Polynomial(Custom):
    centre: float = Custom.real(0.0)
    degree: int = 2

    def matrix(self, X, Z):
        return (1 + (X - self.centre) @ (Z - self.centre).T / 4) ** self.degree


class TestContract(ExactSolverContract):
    tolerance = 1e-8

    @pytest.fixture(params=["alone", "composite", "gaps", "kronecker"])
    def case(self, request, rng):
        X, Y, B = inputs(rng, 21), rng.normal(size=(21, 2)), covariance_matrix(rng, 2)
        composite = Cauchy(0.8, columns=[2, 0]) * k.Matern32(LENGTHS) * Polynomial(0.3) + k.Linear(2.0)
        return {
            "alone": Case(GP(DifferentiatedCauchy(LENGTHS, variance=1.3), noise=0.2), X, Y[:, 0]),
            "composite": Case(GP(composite, noise=0.2), X, Y[:, 0]),
            "gaps": Case(GP(k.ICM(Cauchy(), B) + k.ICM(k.SE(1.0), B), noise=0.1 * B), X, with_gaps(rng, Y, 0.2)),
            "kronecker": Case(GP(k.ICM(Cauchy(LENGTHS), B), noise=[0.1, 0.2], solver="kronecker"), X, Y),
        }[request.param]


@pytest.mark.parametrize("custom", [Cauchy, DifferentiatedCauchy])
def test_each_operation_matches_the_native_kernel_across_blocks(custom, rng, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 1)
    X, Z, W, V = inputs(rng, 70), inputs(rng, 19), rng.normal(size=(70, 70)), rng.normal(size=(19, 2))
    found = []
    for kernel in (custom(LENGTHS, variance=1.3), k.RationalQuadratic(LENGTHS, 1.3, alpha=1.0)):
        model, theta = GP(kernel * k.SE(2.0) + k.Linear(1.5), noise=0.1).lower(prepare(X, X[:, 0]))
        program, slots = model.program, model.layout.slots
        own = slots.get("kernel.0.0.width") or slots["kernel.0.0.lengthscale"]
        shared = [*own, *slots["kernel.0.0.variance"], *slots["kernel.0.1.lengthscale"], *slots["kernel.1.lengthscale"]]
        places, moved = [list(program.slots).index(slot) for slot in shared], np.empty(Z.shape)
        found.append(
            [
                np.triu(program.matrix(theta, X, X, np.zeros((70, 70)), True)),
                program.diagonal(theta, X),
                program.diagonal(theta, X, W[0])[places],
                program.matvec(theta, X, Z, V),
                program.tangents(theta, X, Z, V)[:, :, places],
                program.pullback(theta, X, X, W, True)[places],
                program.pullback(theta, X, Z, W[:, :19], False, moved)[places],
                moved,
            ]
        )
    for ours, native in zip(*found, strict=True):
        assert_close(ours, native, 1e-8)


@pytest.fixture
def data(rng):
    X = rng.uniform(-3, 3, (60, 1))
    return X, 50 * np.sin(2 * X[:, 0]) + 5 * rng.normal(size=60)


def test_fit_finds_the_native_kernels_optimum(data):
    kernels = (Cauchy(), k.RationalQuadratic(1.0, alpha=Fixed(1.0)))
    ours, native = (fastgp.fit(*data, kernel=kernel, priors=False, tolerance=1e-8) for kernel in kernels)
    assert ours.gp.kernel.width == pytest.approx(native.gp.kernel.lengthscale, rel=1e-3)
    assert ours.log_likelihood == pytest.approx(native.log_likelihood, abs=1e-5)
    assert "Cauchy(" in str(ours)
    assert_close(pickle.loads(pickle.dumps(ours)).mean(data[0]), ours.mean(data[0]))


def test_fit_keeps_rules_and_settings(data):
    kernel = Cauchy(Parameter(3.0, bounds=(2.5, 4))) + Polynomial(Fixed(0.5), degree=1)
    fitted = fastgp.fit(*data, kernel=kernel).gp.kernel
    assert 2.5 <= fitted[0].width <= 4 and fitted[0].width != 3
    assert (fitted[1].centre, fitted[1].degree) == (0.5, 1)


def test_mistakes_are_named(data):
    def kernel(**methods):
        return type("Mine", (Cauchy,), methods)()

    for mistaken, message in [
        (kernel(matrix=lambda self, X, Z: X), r"Mine.matrix gave shape \(60, 1\); expected \(60, 60\)"),
        (kernel(matrix=lambda self, X, Z: X @ Z.T * np.nan), "Mine.matrix gave NaN"),
        (kernel(matrix=lambda self, X, Z: -X @ Z.T), "not positive definite"),
        (kernel(gradient=lambda self, X, Z: {"length": 0}), r"gave 'length'; expected some of \['width'\]"),
        (kernel(gradient=lambda self, X, Z: {"width": 0}), r"gradient\['width'\] gave shape \(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            GP(mistaken, noise=0.1).log_likelihood_and_gradient(*data)
    with pytest.raises(TypeError, match="give it a method matrix"):
        Custom()(data[0])
    with pytest.raises(ValueError, match="width is -1; expected positive"):
        Cauchy(-1)


def test_inducing_points_run_it_and_neighbours_refuse_it(data):
    gp = GP(Cauchy(variance=2000.0), noise=25.0)
    assert_close(gp.replace(solver="inducing").condition(*data).mean(data[0]), gp.condition(*data).mean(data[0]), 1e-4)
    with pytest.raises(ValueError, match="vecchia solver cannot run Cauchy"):
        gp.replace(solver="vecchia").condition(*data)


class Quadratic(Custom):
    def matrix(self, X, Z):
        return (1 + X @ Z.T) ** 2


def test_the_slope_of_the_std_allows_for_a_variance_that_changes(rng):
    X, new = rng.normal(size=(4, 2)), rng.normal(size=(3, 2))
    post = GP(Quadratic(), 0.1).condition(X, rng.normal(size=4))
    above, below = (post.predict(new + [step, 0]).latent_std for step in (1e-5, -1e-5))
    assert_close(post.gradient(new).latent_std[:, 0], (above - below) / 2e-5, 1e-6)


def test_draws_have_the_predicted_std(rng):
    X, new = rng.normal(size=(30, 2)), rng.normal(size=(5, 2))
    post = GP(Cauchy(), 0.1).condition(X, rng.normal(size=30))
    assert post.sample(new, 4000, seed=0).std(axis=0) == pytest.approx(post.predict(new).latent_std, rel=0.05)
