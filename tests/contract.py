"""What every solver must do. A test class inherits `SolverContract` and supplies a `case` fixture."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from fastgp import naive


class Case(NamedTuple):
    gp: Any
    X: Any
    Y: Any
    y_var: Any = None

    @property
    def data(self):
        return self.X, self.Y, self.y_var


def covariance_matrix(rng, m, scale=1.0):
    root = rng.normal(size=(m, m))
    return scale * (root @ root.T / m + 0.3 * np.eye(m))


def with_gaps(rng, Y, share):
    """Some cells blank, and one whole row."""
    Y = np.where(rng.random(Y.shape) < share, np.nan, Y)
    Y[3] = np.nan
    return Y


def assert_close(found, expected, tolerance=1e-9):
    assert np.shape(found) == np.shape(expected)
    scale = max(1.0, np.nanmax(np.abs(expected)))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def held_out(reference, cells, also_hidden=()):
    """The mean, std and latent std of some stacked cells, given all observed cells but these."""
    rest = reference.seen.copy()
    rest[[*cells, *also_hidden]] = False
    level = naive.prior_mean(reference.gp, reference.X, reference.m)
    latent = naive.prior_covariance(reference.gp, reference.X, reference.X, reference.m)
    precision = np.linalg.inv(reference.C[np.ix_(rest, rest)])

    def std(prior):
        cross = prior[np.ix_(cells, rest)]
        return np.sqrt(np.diag(prior)[cells] - np.diag(cross @ precision @ cross.T))

    mean = level[cells] + reference.C[np.ix_(cells, rest)] @ precision @ (reference.y - level)[rest]
    return mean, std(reference.C), std(latent)


def stacked(prediction):
    return [values.T.ravel() for values in (prediction.mean, prediction.std, prediction.latent_std)]


class SolverContract:
    tolerance = 1e-9

    @pytest.fixture
    def reference(self, case):
        return naive.condition(case.gp, *case.data)

    @pytest.fixture
    def posterior(self, case):
        return case.gp.condition(*case.data)

    @pytest.fixture
    def new(self, case):
        """New points, and one training point."""
        return np.vstack([np.random.default_rng(1).normal(size=(6, case.X.shape[1])), case.X[:1]])

    def test_likelihood_and_gradient(self, case, reference):
        value, gradient = case.gp.log_likelihood_and_gradient(*case.data)
        assert_close(value, reference.log_likelihood, self.tolerance)
        expected = reference.gradient()
        assert list(gradient) == list(case.gp.parameters)
        for path in expected:
            assert_close(gradient[path], expected[path], self.tolerance)

    def test_gradient_matches_differences(self, case, rng):
        gradient = case.gp.log_likelihood_and_gradient(*case.data)[1]
        for path, value in case.gp.parameters.items():
            direction = rng.normal(size=np.shape(value))
            if direction.ndim == 2 and path.endswith(("B", "noise")):
                direction = direction @ value + value @ direction.T  # keeps a singular matrix semi-definite
            above, below = (case.gp.with_parameters({path: value + h * direction}) for h in (1e-6, -1e-6))
            difference = (above.log_likelihood(*case.data) - below.log_likelihood(*case.data)) / 2e-6
            assert_close(np.sum(gradient[path] * direction), difference, 1e-5)

    def test_prediction(self, posterior, reference, new):
        prediction = posterior.predict(new)
        mean, std, latent_std = reference.predict(new)
        assert_close(posterior.log_likelihood, reference.log_likelihood, self.tolerance)
        assert_close(posterior.mean(new), mean, self.tolerance)
        assert_close(prediction.mean, mean, self.tolerance)
        assert_close(prediction.std, std, self.tolerance)
        assert_close(prediction.latent_std, latent_std, self.tolerance)

    def test_output_covariance(self, posterior, reference, new):
        joint = reference.covariance(new).reshape(reference.m, len(new), reference.m, len(new))
        expected = np.einsum("ibjb->bij", joint) + reference.noise
        assert_close(posterior.predict(new).output_covariance, expected, self.tolerance)

    def test_joint_covariance(self, posterior, reference, new):
        found = posterior.factorisation.predictor.covariance(new, new[:3])
        assert_close(found, reference.covariance(new, new[:3]), self.tolerance)

    def test_imputation(self, posterior, reference):
        found, missing = stacked(posterior.impute()), np.flatnonzero(~reference.seen)
        assert_close(found[0][reference.seen], reference.y[reference.seen], 0)
        assert not found[1][reference.seen].any()
        for values, expected in zip(found, held_out(reference, missing), strict=True):
            assert_close(np.append(values[missing], 0), np.append(expected, 0), self.tolerance)

    @pytest.mark.parametrize("by", ["row", "cell"])
    def test_leave_one_out(self, posterior, reference, by):
        found = stacked(posterior.loo(by))
        assert np.array_equal(np.isnan(found[0]), ~reference.seen)
        for cell in np.flatnonzero(reference.seen)[::11]:
            row = range(cell % reference.n, len(reference.y), reference.n) if by == "row" else ()
            assert_close([values[cell] for values in found], np.ravel(held_out(reference, [cell], row)), self.tolerance)


class ExactSolverContract(SolverContract):
    def test_curvature_is_the_average_information(self, case, posterior, reference, rng):
        layout, theta = posterior.factorisation.model.layout, posterior.factorisation.theta
        steps = [{path: 1e-6 * rng.normal() * value for path, value in case.gp.parameters.items()} for _ in range(3)]
        directions, tangents = [], []
        for step in steps:
            ends = [
                case.gp.with_parameters({p: v + s * step[p] for p, v in case.gp.parameters.items()}) for s in (1, -1)
            ]
            directions.append((layout.pack(ends[0].parameters) - layout.pack(ends[1].parameters)) / 2e-6)
            change = np.subtract(*(naive.condition(end, *case.data).C for end in ends))[:, reference.seen]
            shift = np.subtract(*(naive.prior_mean(end, case.X, reference.m) for end in ends))
            tangents.append((change @ reference.alpha + np.sqrt(2) * shift)[reference.seen] / 2e-6)
        U, C = np.transpose(tangents), reference.C[np.ix_(reference.seen, reference.seen)]
        found = posterior.factorisation.curvature(np.transpose(directions).reshape(len(theta), 3))
        assert_close(found, 0.5 * U.T @ np.linalg.solve(C, U), 1e-6)

    def test_a_search_gets_the_same_derivatives(self, posterior):
        """It may find the gradient and the curvature in one pass."""
        expected, theta = posterior.factorisation, posterior.factorisation.theta
        found, directions = expected.plan.evaluate(theta), theta[:, None] * np.array([1.0, -0.5])
        directions[:, 1] *= np.cos(theta)  # which keeps mirrored entries equal
        assert_close(found.log_likelihood, expected.log_likelihood, 1e-12)
        assert_close(found.gradient(), expected.gradient(), 1e-10)
        assert_close(found.curvature(directions), expected.curvature(directions), 1e-10)
