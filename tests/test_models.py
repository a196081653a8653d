"""Models that are more than a kernel, and warps."""

import pickle

import numpy as np
import pytest
from contract import Case, SolverContract, assert_close, covariance_matrix, with_gaps
from problems import INPUT_KERNELS, inputs
from scipy import stats

import fastgp
from fastgp import GP, Autoregressive, Fixed, MatrixGP, OrthogonalMixing, naive, warps
from fastgp import kernels as k


def assert_gradient_matches_differences(model, X, Y):
    gradient = model.log_likelihood_and_gradient(X, Y)[1]
    assert list(gradient) == list(model.parameters)
    for path, value in model.parameters.items():
        direction = np.random.default_rng(5).normal(size=np.shape(value))
        direction = direction + direction.T if path.endswith("B") else direction
        above, below = (
            model.with_parameters({path: value + h * direction}).log_likelihood(X, Y) for h in (1e-6, -1e-6)
        )
        assert_close(np.sum(gradient[path] * direction), (above - below) / 2e-6, 1e-5)


def draw(rng, kernel, X, count):
    return np.linalg.cholesky(kernel(X) + 1e-9 * np.eye(len(X))) @ rng.normal(size=(len(X), count))


def matrix_model(rng, df=None):
    return MatrixGP(INPUT_KERNELS["matern52"], df, covariance_matrix(rng, 3), 0.2, [0.1, -0.2, 0.3])


def mixing_model(rng):
    kernels = [INPUT_KERNELS["se"], INPUT_KERNELS["matern32"]]
    return OrthogonalMixing(
        kernels, None, rng.normal(size=(3, 2)), [0.2, 0.3], 0.15, [0.1, 0.2, 0.3], np.array([1.0, 2, 3])
    )


class TestEquivalentToAPlainGP(SolverContract):
    @pytest.fixture(params=[matrix_model, mixing_model])
    def case(self, request, rng):
        return Case(request.param(rng), inputs(rng, 25), rng.normal(size=(25, 3)))

    @pytest.fixture
    def reference(self, case):
        return naive.condition(case.gp.as_gp(3), *case.data)

    def test_likelihood_and_gradient(self, case, reference):
        assert_close(case.gp.log_likelihood(case.X, case.Y), reference.log_likelihood)
        assert_gradient_matches_differences(case.gp, case.X, case.Y)

    def test_gaps(self, case, rng):
        Y = with_gaps(rng, case.Y, 0.2)
        assert_close(
            case.gp.condition(case.X, Y).mean(case.X), naive.condition(case.gp.as_gp(3), case.X, Y).mean(case.X)
        )


class TestMatrixGP:
    def test_student_likelihood_is_scipys_for_one_output(self, rng):
        X, y, kernel = inputs(rng, 20), rng.normal(size=20), INPUT_KERNELS["se"]
        shape = 1.7 * (kernel(X) + 0.2 * np.eye(20)) / 5
        expected = stats.multivariate_t(np.full(20, 0.3), shape, df=5).logpdf(y)
        assert_close(MatrixGP(kernel, 5, [[1.7]], 0.2, 0.3).log_likelihood(X, y), expected)

    def test_student_gradient(self, rng):
        assert_gradient_matches_differences(matrix_model(rng, df=4.5), inputs(rng, 20), rng.normal(size=(20, 3)))

    def test_student_prediction_is_a_ratio_of_likelihoods(self, rng):
        model, X, Y = matrix_model(rng, df=4.0), inputs(rng, 12), rng.normal(size=(12, 3))
        prediction = model.condition(X[:-1], Y[:-1]).predict(X[-1:])
        shape = prediction.output_covariance[0] * (prediction.df - 2) / prediction.df
        density = stats.multivariate_t(prediction.mean[0], shape, df=prediction.df).logpdf(Y[-1])
        assert_close(density, model.log_likelihood(X, Y) - model.log_likelihood(X[:-1], Y[:-1]))
        assert_close(
            prediction.interval(0.9)[1][0], stats.t.ppf(0.95, 15, prediction.mean[0], np.sqrt(shape.diagonal()))
        )
        left_out = model.condition(X, Y).loo()
        assert_close(left_out.mean[-1], prediction.mean[0])
        assert_close(left_out.std[-1], prediction.std[0])

    def test_student_draws_have_the_predictive_distribution(self, rng):
        X = inputs(rng, 4)
        posterior = matrix_model(rng, df=3.0).condition(X[:3], rng.normal(size=(3, 3)))
        draws, prediction = posterior.sample(X[3:], 20_000, noise=True)[:, 0], posterior.predict(X[3:])
        assert_close((draws < prediction.quantile(0.99)).mean(axis=0), [0.99] * 3, 0.003)
        assert_close(np.cov(draws.T), prediction.output_covariance[0], 0.06)

    @pytest.mark.parametrize("options", [{}, {"priors": False}])
    @pytest.mark.parametrize("df", [None, 5.0])
    def test_recovers_known_parameters(self, rng, df, options):
        X, B = rng.uniform(0, 10, (250, 1)), np.array([[4.0, -1.6], [-1.6, 1.0]])
        Y = (draw(rng, k.SE(0.5), X, 2) + 0.2 * rng.normal(size=(250, 2))) @ np.linalg.cholesky(B).T + [5, -3]
        posterior = MatrixGP(k.SE(), df).fit(X, Y, **options)
        assert posterior.gp.kernel.lengthscale == pytest.approx([0.5], rel=0.15)
        assert posterior.output_correlation()[0, 1] == pytest.approx(-0.8, abs=0.05)
        prediction = posterior.predict(X)
        assert (prediction.std**2 - prediction.latent_std**2)[0] == pytest.approx(0.04 * B.diagonal(), rel=0.25)

    def test_more_outputs_than_rows(self, rng):
        X = np.linspace(0, 6, 40)[:, None]
        truth = draw(rng, k.SE(1.0), X, 3) @ rng.normal(size=(3, 60)) / 2
        posterior = MatrixGP().fit(X[::2], truth[::2] + 0.05 * rng.normal(size=(20, 60)))
        assert np.sqrt(np.mean((posterior.mean(X[1:-1:2]) - truth[1:-1:2]) ** 2)) < 0.1

    def test_refuses_gaps_in_a_fit(self, rng):
        with pytest.raises(ValueError, match="needs every cell"):
            MatrixGP().fit(inputs(rng, 9), with_gaps(rng, rng.normal(size=(9, 2)), 0.1))


class TestOrthogonalMixing:
    @pytest.mark.parametrize("missing", [0, 0.1])
    def test_recovers_known_parameters(self, rng, missing):
        X, U = rng.uniform(0, 10, (150, 1)), np.linalg.qr(rng.normal(size=(8, 2)))[0]
        truth = np.hstack([3 * draw(rng, k.SE(1.5), X, 1), 2 * draw(rng, k.SE(0.3), X, 1)]) @ U.T
        Y = truth + 0.1 * rng.normal(size=truth.shape)
        posterior = OrthogonalMixing(k.SE(), 2, scale=1.0).fit(X, with_gaps(rng, Y, missing) if missing else Y)
        assert posterior.gp.noise == pytest.approx(0.01, rel=0.3)
        assert np.sqrt(np.mean((posterior.mean(X) - truth) ** 2)) < 0.05
        if not missing:
            lengths = [kernel.lengthscale[0] for kernel in posterior.gp.kernel.kernels]
            assert sorted(lengths) == pytest.approx([0.3, 1.5], rel=0.25)
            assert np.abs(posterior.gp.mixing.T @ U).max(axis=1) == pytest.approx([1, 1], abs=0.01)

    def test_does_not_depend_on_units(self, rng):
        X = rng.uniform(0, 5, (40, 1))
        Y = draw(rng, k.SE(1.0), X, 2) @ rng.normal(size=(2, 4)) + 0.1 * rng.normal(size=(40, 4))
        units = np.array([1e-3, 1, 50, 1e4])
        assert_close(
            OrthogonalMixing().fit(X, Y * units + 7).mean(X) / units,
            OrthogonalMixing().fit(X, Y).mean(X) + 7 / units,
            1e-6,
        )


class TestAutoregressive:
    @pytest.fixture
    def problem(self, rng):
        X = np.sort(rng.uniform(0, 10, 120))[:, None]
        first = np.sin(3 * X[:, 0]) + 0.05 * rng.normal(size=120)
        truth = np.column_stack([2 * first**2 - first, first])
        Y = truth + [0.05, 0] * rng.normal(size=truth.shape)
        Y[80:, 0] = np.nan
        return X, Y, truth

    def test_recovers_a_nonlinear_dependence(self, problem):
        X, Y, truth = problem
        posterior = Autoregressive().fit(X, Y)
        assert posterior.gp.order == (1, 0)
        assert posterior.gp.stages[1].noise == pytest.approx(0.05**2, rel=0.5)
        filled = posterior.impute()
        assert np.abs(filled.mean - truth)[80:, 0].mean() < 0.05
        assert_close(posterior.predict(X[80:], given=Y[80:]).mean, filled.mean[80:])
        assert_gradient_matches_differences(
            posterior.gp.with_parameters({"stages.0.noise": 0.1, "stages.1.noise": 0.1}).replace(
                stages=[GP(k.SE(1.0), 0.1, 0.0), GP(k.SE([1.0, 2.0]), 0.2, 0.1)]
            ),
            X,
            Y,
        )

    def test_linear_stages_equal_the_joint_normal(self, rng):
        X, Y, first = inputs(rng, 15), rng.normal(size=(15, 2)), GP(INPUT_KERNELS["se"], 0.3, 0.0)
        second = GP(k.SE(1.0, columns=[0, 1, 2]) + k.Linear(1.0, columns=3), 0.1, 0.0)
        posterior, new = Autoregressive(stages=[first, second]).condition(X, Y), inputs(rng, 3)
        mean, std, _ = naive.condition(first, X, Y[:, 0]).predict(new)
        later = naive.condition(second, np.column_stack([X, Y[:, 0]]), Y[:, 1])
        centres, stds, _ = zip(*(later.predict(np.column_stack([new, mean + s * std])) for s in (-1, 1)), strict=True)
        prediction = posterior.predict(new)
        assert_close(prediction.mean, np.column_stack([mean, np.mean(centres, axis=0)]))
        assert_close(prediction.std[:, 1] ** 2, np.var(centres, axis=0) + np.mean(np.square(stds), axis=0))
        assert_close(posterior.sample(new, 1500, noise=True).std(axis=0), prediction.std, 0.08)

    def test_refuses_what_has_no_meaning(self, problem):
        with pytest.raises(ValueError, match="no loo"):
            Autoregressive().fit(*problem[:2]).loo()


def test_student_densities_of_rows_with_gaps(rng):
    X, Y, new = inputs(rng, 12), rng.normal(size=(12, 3)), rng.normal(size=(3, 3))
    new[1, 0] = new[2] = np.nan
    posterior = MatrixGP(k.SE(1.0), df=4, B=np.eye(3) + 0.5, noise=0.2).condition(X, Y)
    prediction = posterior.predict(inputs(rng, 3))
    df, found = prediction.df, prediction.row_log_density(new)
    for row, seen in enumerate(~np.isnan(new[:2])):
        shape = prediction.output_covariance[row][np.ix_(seen, seen)] * (df - 2) / df
        assert_close(found[row], stats.multivariate_t(prediction.mean[row, seen], shape, df=df).logpdf(new[row, seen]))
    assert np.isnan(found[2])
    assert_close(prediction.log_density(new)[0], stats.t.logpdf(new, df, prediction.mean, prediction.scale)[0])
    with pytest.raises(ValueError, match="every cell"):
        posterior.update(X[:3], new)


class TestWarps:
    @pytest.fixture
    def data(self, rng):
        return inputs(rng, 25), np.exp(rng.normal(size=(25, 2)) / 2)

    def model(self, warp):
        return GP(k.ICM(INPUT_KERNELS["se"], [[0.3, 0.1], [0.1, 0.2]]), [0.05, 0.1], 0.1, warp=warp)

    def test_log_gives_the_lognormal(self, data, rng):
        (X, Y), new = data, inputs(rng, 4)
        posterior, reference = self.model("log").condition(X, Y), naive.condition(self.model(None), X, np.log(Y))
        mean, std, latent_std = reference.predict(new)
        prediction, expected = posterior.predict(new), stats.lognorm(std, scale=np.exp(mean))
        assert_close(posterior.log_likelihood, reference.log_likelihood - np.log(Y).sum())
        assert_close(prediction.mean, expected.mean())
        assert_close(prediction.std, expected.std())
        assert_close(prediction.median, expected.median())
        assert_close(prediction.interval(0.9), expected.interval(0.9))
        assert_close(prediction.log_density(Y[:4]), expected.logpdf(Y[:4]))
        latent = np.exp(mean + latent_std**2 / 2).T.ravel()
        assert_close(posterior.covariance(new), np.outer(latent, latent) * np.expm1(reference.covariance(new)))
        assert_close(np.einsum("bjj->bj", prediction.output_covariance), expected.var())

    @pytest.mark.parametrize("power", [1e-5, 0.4, [0.2, 1.3]])
    def test_boxcox_gradient(self, data, rng, power):
        model = self.model(warps.BoxCox(power, 1.2))
        assert_gradient_matches_differences(model, data[0], with_gaps(rng, data[1], 0.1))
        assert_close(
            model.warp.forward(data[1]),
            stats.boxcox(data[1][:, 0] / 1.2, np.min(power))[:, None] * [1, 0]
            + stats.boxcox(data[1][:, 1] / 1.2, np.max(power))[:, None] * [0, 1],
        )

    def test_prediction_gradient(self, data, rng):
        posterior, new = self.model(warps.BoxCox(0.1)).condition(*data), inputs(rng, 3)
        above, below = (posterior.predict(new + [h, 0, 0]) for h in (1e-6, -1e-6))
        assert_close(posterior.gradient(new).mean[..., 0], (above.mean - below.mean) / 2e-6, 1e-6)
        assert_close(posterior.gradient(new).latent_std[..., 0], (above.latent_std - below.latent_std) / 2e-6, 1e-6)

    @pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
    def test_fit_recovers_the_power(self, rng, power):
        X = rng.uniform(0, 6, (400, 1))
        y = 30 * warps.BoxCox(power).inverse(1.5 + 1.8 * np.sin(X[:, 0]) + 0.12 * rng.normal(size=400))
        assert fastgp.fit(X, y, warp="boxcox").gp.warp.power == pytest.approx([power], abs=0.12)
        assert fastgp.fit(X, y, warp=warps.BoxCox(Fixed(0.3))).gp.warp.power == 0.3

    def test_imputation_keeps_observed_values(self, data, rng):
        Y = with_gaps(rng, data[1], 0.2)
        filled = self.model("log").condition(data[0], Y).impute()
        assert np.array_equal(filled.mean[~np.isnan(Y)], Y[~np.isnan(Y)]) and (filled.mean > 0).all()

    def test_names_a_value_that_is_not_positive(self):
        with pytest.raises(ValueError, match="Y is 0 in column 0 at row 1"):
            fastgp.fit([1, 2, 3], [1, 0, 2], warp="log")


@pytest.mark.parametrize(
    "model",
    [GP(warp="boxcox"), MatrixGP(), MatrixGP(df=4), OrthogonalMixing(rank=2), Autoregressive(warp="log")],
    ids=repr,
)
def test_every_model_prints_saves_and_updates(model, rng, tmp_path):
    X = rng.uniform(0, 5, (30, 2))
    Y = np.exp(0.3 * draw(rng, k.SE(2.0), X, 3) + 0.03 * rng.normal(size=(30, 3)))
    posterior = model.fit(X[:25], Y[:25])
    assert "converged" in str(posterior)
    posterior.save(tmp_path / "model")
    for copy in (fastgp.load(tmp_path / "model"), pickle.loads(pickle.dumps(posterior))):
        assert_close(copy.predict(X).std, posterior.predict(X).std)
    assert_close(posterior.update(X[25:], Y[25:]).mean(X), posterior.gp.condition(X, Y).mean(X), 1e-7)
    assert posterior.gp.fit(X, Y).converged


def test_long_form_shares_rows_and_keeps_repeats():
    X, Y, outputs = fastgp.from_long([3.0, 1.0, 3.0, 3.0], ["b", "a", "a", "b"], [10, 20, 30, 40])
    assert outputs.tolist() == ["a", "b"] and X.ravel().tolist() == [3, 1, 3]
    np.testing.assert_array_equal(Y, [[30, 10], [20, np.nan], [np.nan, 40]])
