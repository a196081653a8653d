"""The optimisers, the defaults, and feature selection."""

import numpy as np
import pytest
from contract import assert_close, covariance_matrix, with_gaps
from problems import multi_output
from scipy import optimize, stats

import fastgp
from fastgp import GP, Fixed, Parameter, means, naive, priors, solvers
from fastgp import kernels as k
from fastgp.cli.timing import simulate
from fastgp.data.dataset import prepare
from fastgp.fitting.options import Options
from fastgp.runtime.progress import Progress
from fastgp.selection.columns import COMMON_CENTRE, pooled
from fastgp.selection.policy import POLICY
from fastgp.selection.route import new_search
from fastgp.selection.schedule import stage_on
from fastgp.solvers.dense import DensePlan


@pytest.fixture
def wave(rng):
    X = rng.uniform(0, 5, (80, 2))
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * rng.normal(size=80)


def search_for(gp, X, Y, **options):
    """The problem, and its objective on all the rows."""
    search = new_search(gp, prepare(X, Y), Options(Progress(False), **options))
    search.stage = stage_on(search.problem, search.problem.data)
    return search.problem, lambda u: search.at(search.problem, u)


@pytest.mark.parametrize("name", ["full noise", "low rank", "latent outputs", "lmc", "convolved", "convolved sum"])
@pytest.mark.parametrize("objective", ["evidence", "loo"])
def test_objective_gradient_and_directions_match_differences(name, objective, rng):
    case = multi_output(name, "exact", missing=0.2)
    search, at = search_for(case.gp, case.X, case.Y, objective=objective)
    point, step = at(search.start), 1e-6 * rng.normal(size=len(search.start))
    above, below = at(point.u + step), at(point.u - step)
    assert_close(1e6 * point.gradient() @ step, 5e5 * (above.value - below.value), 1e-5)
    directions, some = search.coordinates.directions(point.u, point.theta), np.arange(1, len(step), 2)
    assert_close(1e6 * directions @ step, 5e5 * (above.theta - below.theta), 1e-6)
    assert_close(search.coordinates.directions(point.u, point.theta, some), directions[:, some], 1e-14)


def test_reaches_the_optimum_that_scipy_finds_on_the_naive_likelihood(wave):
    def cost(v):
        return -naive.log_likelihood(GP(k.SE(np.exp(v[:2]), np.exp(v[2])), np.exp(v[3]), v[4]), *wave)

    posterior = fastgp.fit(*wave, kernel=k.SE(), priors=False)
    assert posterior.log_likelihood == pytest.approx(-optimize.minimize(cost, np.zeros(5)).fun, abs=1e-3)
    assert posterior.converged and posterior.report.evaluations < 30 and not posterior.report.at_bounds


def test_quasi_newton_route_agrees_with_the_trust_region(wave, monkeypatch):
    expected = fastgp.fit(*wave, kernel=k.Matern52())
    monkeypatch.setattr("fastgp.fitting.objective.MOST_PARAMETERS", 0)
    found = fastgp.fit(*wave, kernel=k.Matern52())
    assert found.report.evaluations > expected.report.evaluations
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.2)


def test_inner_loop_reaches_the_same_optimum_with_fewer_factorisations(rng):
    X = rng.uniform(0, 5, (150, 1))
    Y = np.sin(X * [1, 2, 3]) @ rng.normal(size=(3, 6)) + 0.1 * rng.normal(size=(150, 6))
    inner, joint = (fastgp.fit(X, Y, kernel=k.ICM(k.SE()), solver=solvers.Kronecker(m)) for m in ("eigen", "cholesky"))
    assert inner.log_likelihood == pytest.approx(joint.log_likelihood, abs=0.5)
    assert inner.report.evaluations < joint.report.evaluations


@pytest.mark.parametrize("most_parameters", [0, 100])
def test_a_failed_trial_is_only_rejected(wave, monkeypatch, most_parameters):
    expected, factor, calls = fastgp.fit(*wave, kernel=k.SE()), DensePlan.factor, []

    def failing(plan, theta):
        calls.append(theta)
        if len(calls) in (2, 5):
            raise np.linalg.LinAlgError("not positive definite")
        return factor(plan, theta)

    monkeypatch.setattr(DensePlan, "factor", failing)
    monkeypatch.setattr("fastgp.fitting.objective.MOST_PARAMETERS", most_parameters)
    assert fastgp.fit(*wave, kernel=k.SE()).log_likelihood == pytest.approx(expected.log_likelihood, abs=0.3)


def test_fixed_bounded_and_shared_parameters(wave):
    kernel = k.SE(lengthscale=Parameter(3.0, bounds=(2.5, 4.0)), variance=Fixed(2.0))
    posterior = fastgp.fit(*wave, kernel=kernel, noise=Parameter(bounds=(None, 0.05)))
    found = posterior.gp.parameters
    assert found["kernel.variance"] == 2.0 and isinstance(found["kernel.lengthscale"], float)
    assert found["kernel.lengthscale"] == pytest.approx(2.5) and found["noise"] == pytest.approx(0.05)
    assert posterior.report.at_bounds == ("kernel.lengthscale", "noise") and "at a bound" in str(posterior)
    again = posterior.gp.fit(*wave)
    assert again.gp.kernel.variance == 2.0 and again.gp.kernel.lengthscale == pytest.approx(2.5)


@pytest.mark.parametrize(
    "prior",
    [priors.LogNormal(0.2, 0.1), priors.Gamma(200, 1000), stats.norm(0.2, 0.02)],
    ids=lambda prior: type(prior).__name__,
)
def test_a_prior_gives_the_posterior_mode(wave, prior):
    gp = GP(k.SE(Fixed([1.0, 5.0]), Fixed(1.0)), Parameter(0.15, prior=prior), Fixed(0.0))

    def cost(noise):
        return -gp.with_parameters({"noise": noise}).log_likelihood(*wave) - prior.logpdf(noise)

    assert gp.fit(*wave).gp.noise == pytest.approx(optimize.minimize_scalar(cost, bounds=(0.01, 1)).x, rel=5e-3)


def test_priors_are_the_named_densities():
    values = np.array([0.3, 1.7])
    assert_close(priors.Normal(1, 2).logpdf(values), stats.norm(1, 2).logpdf(values))
    assert_close(priors.LogNormal(2, 0.5).logpdf(values), stats.lognorm(0.5, scale=2).logpdf(values))
    assert_close(priors.Gamma(3, 2).logpdf(values), stats.gamma(3, scale=0.5).logpdf(values))


def test_a_warm_start_keeps_the_default_priors_and_costs_no_more_than_a_fresh_one(wave):
    posterior = fastgp.fit(*wave)
    again = posterior.gp.fit(*wave)
    assert again.report.evaluations <= posterior.report.evaluations
    assert_close(again.mean(wave[0]), posterior.mean(wave[0]), 1e-2)


@pytest.mark.parametrize("lengthscale", [1e-4, 1e4])
def test_escapes_a_collapsed_or_all_noise_start(wave, lengthscale):
    found = fastgp.fit(*wave, kernel=k.SE([lengthscale] * 2, 1.0), noise=1.0, mean=0.0)
    assert found.gp.noise == pytest.approx(0.01, rel=0.5)


def test_finds_fine_structure_under_a_trend(rng):
    X = rng.uniform(size=(400, 2))
    f = 3 * X[:, 0] ** 2 + 0.3 * np.sin(90 * X[:, 1])
    posterior = fastgp.fit(X[:300], f[:300] + 0.02 * rng.normal(size=300))
    assert np.std(posterior.mean(X[300:]) - f[300:]) < 0.05


@pytest.mark.parametrize("starts", ["data", "vague"])
def test_restarts_are_seeded_and_never_worse(wave, starts):
    plain = fastgp.fit(*wave, kernel=k.SE(), priors=False)
    first, same, other = (
        fastgp.fit(*wave, kernel=k.SE(), priors=False, restarts=4, starts=starts, seed=s) for s in (1, 1, 2)
    )
    assert first.log_likelihood == same.log_likelihood >= plain.log_likelihood
    assert first.report.evaluations == same.report.evaluations > plain.report.evaluations < other.report.evaluations


def test_the_loo_objective_gives_the_best_loo_density(wave):
    def density(posterior):
        return posterior.loo().log_density(wave[1]).sum()

    by_loo, by_evidence = (
        fastgp.fit(*wave, kernel=k.Matern12(), priors=False, objective=o) for o in ("loo", "evidence")
    )
    assert density(by_loo) > density(by_evidence) and by_loo.log_likelihood < by_evidence.log_likelihood
    search, at = search_for(by_loo.gp, *wave, objective="loo", priors=False)
    assert -at(search.start).value == pytest.approx(density(by_loo))


@pytest.mark.parametrize("kind", [k.Matern12, k.Matern32, k.SE])
def test_chooses_the_smoothness_that_made_the_data(kind, rng):
    X = rng.uniform(0, 10, (400, 1))
    y = np.linalg.cholesky(kind(0.7)(X) + 1e-4 * np.eye(400)) @ rng.normal(size=400)
    posterior = fastgp.fit(X, y)
    assert type(posterior.gp.kernel) is kind and f"{kind.__name__}, by evidence" in str(posterior)


def test_one_factorisation_at_a_time_gives_the_same_fit(wave):
    roomy, tight = (GP(k.SE(), solver="exact").fit(*wave, max_memory=budget) for budget in (1e9, 4e5))
    assert tight.log_likelihood == roomy.log_likelihood and tight.gp.max_memory == 4e5


def test_learns_a_period_and_a_linear_mean(rng):
    t = 2000 + np.sort(rng.uniform(0, 30, 200))
    y = 0.7 * (t - 2000) + np.exp(np.sin(2 * np.pi * t / 2.3)) + 0.1 * rng.normal(size=200)
    gp = fastgp.fit(t, y, kernel=k.Periodic(), mean=means.Linear()).gp
    assert gp.kernel.period == pytest.approx(2.3, rel=1e-3) and gp.mean.slope == pytest.approx([0.7], rel=0.01)


@pytest.mark.parametrize("start", [None, 1.0])
def test_a_season_under_an_envelope_keeps_its_period_beside_a_strong_trend(start, rng):
    t = np.arange(360) / 12
    y = t + 0.02 * t**2 + np.sin(t / 2) + 3 * np.sin(2 * np.pi * t) + 0.3 * rng.normal(size=360)
    parameters = fastgp.fit(t, y, kernel=k.SE() + k.Periodic(period=start) * k.SE()).gp.parameters
    assert parameters["kernel.1.0.period"] == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize(
    "kernel",
    [k.RationalQuadratic(), k.PoweredExponential(), k.PoweredExponential(p=1), k.SE() * k.Linear() + k.Constant()],
    ids=repr,
)
def test_every_kernel_fits_from_no_values(kernel, wave):
    posterior = fastgp.fit(*wave, kernel=kernel, mean=means.Basis(np.cos))
    assert posterior.converged and np.std(posterior.loo().mean - wave[1]) < 0.25


def test_progress_and_interruption(wave, capsys, monkeypatch):
    fastgp.fit(*wave)
    assert capsys.readouterr().err == ""
    fastgp.fit(*wave, progress=True)
    assert "evaluations" in capsys.readouterr().err

    def interrupt(plan, theta):
        raise KeyboardInterrupt

    monkeypatch.setattr(DensePlan, "factor", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fastgp.fit(*wave)


class TestFeatureSelection:
    @pytest.mark.parametrize("d", [50, 100])
    @pytest.mark.parametrize("seed", range(3))
    @pytest.mark.parametrize("most_parameters", [1500, 20])
    def test_picks_five_active_columns(self, d, seed, most_parameters, monkeypatch):
        monkeypatch.setattr("fastgp.fitting.objective.MOST_PARAMETERS", most_parameters)
        rng = np.random.default_rng(seed)
        X, active = rng.uniform(size=(300, d)), np.sort(rng.choice(d, 5, replace=False))
        a, b, c, e, f = X[:, active].T
        y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * e + 5 * f + rng.normal(size=300)
        assert fastgp.fit(X, y).selected_inputs().tolist() == active.tolist()

    @pytest.mark.parametrize(("n", "d"), [(60, 40), (100, 150)])
    def test_many_weak_columns_are_pooled_and_predict_better(self, n, d, rng):
        X = rng.normal(size=(n + 300, 6)) @ rng.normal(size=(6, d)) + 2 * rng.normal(size=(n + 300, d))
        y = np.tanh((score := X @ rng.normal(size=d)) / score.std()) + 0.2 * rng.normal(size=len(X))
        pooled, units = fastgp.fit(X[:n], y[:n], effort="quick"), 10 ** rng.uniform(-3, 3, d)
        free = fastgp.fit(X[:n], y[:n], kernel=k.Matern52())
        assert "length scales pooled" in str(pooled) and "pooled" not in str(free)
        assert np.std(pooled.mean(X[n:]) - y[n:]) < 0.92 * np.std(free.mean(X[n:]) - y[n:])
        assert_close(fastgp.fit(X[:n] * units, y[:n], effort="quick").mean(X[n:] * units), pooled.mean(X[n:]), 1e-6)

    def test_columns_are_pruned_without_a_whole_curvature_too(self, rng, monkeypatch):
        X = rng.normal(size=(400, 200))
        y = np.sin(X[:, 3]) + X[:, 70] + 0.3 * rng.normal(size=400)
        monkeypatch.setattr("fastgp.fitting.objective.MOST_PARAMETERS", 100)
        monkeypatch.setattr("fastgp.fitting.objective.MOST_JACOBIAN", 15_000)
        posterior = fastgp.fit(X[:80], y[:80])
        assert posterior.selected_inputs().tolist() == [3, 70] and np.std(posterior.mean(X[80:]) - y[80:]) < 0.36

    def test_the_pooled_prior_is_the_hierarchical_one(self, rng):
        problem = pooled(search_for(GP(k.SE(variance=Fixed(1.0)), 0.1, 0.0), rng.random((20, 5)), np.arange(20))[0])
        u, lengths = rng.normal(size=len(problem.start)), problem.coordinates.with_role("length")
        covariance, gap = POLICY.pooled_width**2 * np.eye(5) + 1.7**2, u[lengths] - COMMON_CENTRE
        value, _, slope, bend = problem.coordinates.penalty(u)
        shared = problem.coordinates.shared[lengths]
        assert_close(value, 0.5 * gap @ np.linalg.solve(covariance, gap), 1e-12)
        assert_close(slope[lengths], np.linalg.solve(covariance, gap), 1e-12)
        assert_close(np.diag(bend[lengths]) - np.outer(shared, shared), np.linalg.inv(covariance), 1e-12)

    def test_relevance_is_free_of_units_in_sums_and_products(self, rng):
        X = rng.uniform(size=(100, 3))
        y = 3 * X[:, 0] + np.sin(6 * X[:, 1]) / 2 + 0.05 * rng.normal(size=100)
        kernel = k.Linear(columns=0) + k.SE(columns=1) * k.Matern32(columns=2)
        found, scaled = (fastgp.fit(X * u, y * v, kernel=kernel).relevance() for u, v in ((1, 1), ([1e3, 1e-3, 7], 50)))
        assert found[0] > found[1] > 10 * found[2]
        assert_close(scaled, found, 1e-4)

    def test_pumadyn(self, read_data):
        table = read_data("pumadyn32nm.csv.gz")[:600]
        posterior = fastgp.fit(np.column_stack([table[f"x{c}"] for c in range(1, 33)]), table["y"])
        assert (posterior.selected_inputs() + 1).tolist() == [4, 5, 15, 16]


def draw_from(gp, X, m, rng):
    covariance = naive.prior_covariance(gp, X, X, m) + np.kron(np.diag(np.broadcast_to(gp.noise, m)), np.eye(len(X)))
    return (np.linalg.cholesky(covariance) @ rng.normal(size=m * len(X))).reshape(m, -1).T


class TestSeveralOutputs:
    B = np.array([[1.0, -0.8, 0.5], [-0.8, 1.0, -0.3], [0.5, -0.3, 1.0]])

    @pytest.mark.parametrize("rank", [None, 2])
    def test_icm_recovers_known_parameters(self, rng, rank):
        X = rng.uniform(0, 40, (250, 1))
        Y = with_gaps(rng, draw_from(GP(k.ICM(k.SE(0.5), self.B), [0.01, 0.04, 0.02]), X, 3, rng), 0.1)
        posterior = fastgp.fit(X, Y, kernel=k.ICM(k.SE(), rank=rank))
        assert posterior.gp.kernel.kernel.lengthscale == pytest.approx([0.5], rel=0.1)
        assert posterior.gp.noise == pytest.approx([0.01, 0.04, 0.02], rel=0.35)
        assert_close(posterior.output_correlation(), self.B, 0.2)

    def test_lmc_recovers_both_scales(self, rng):
        X, opposed = rng.uniform(0, 60, (300, 1)), np.array([[1, -0.9], [-0.9, 1]])
        Y = draw_from(GP(k.ICM(k.SE(4.0), np.abs(opposed)) + k.ICM(k.SE(0.3), 0.3 * opposed), 0.01), X, 2, rng)
        terms = fastgp.fit(X, Y, kernel=k.ICM(k.SE()) + k.ICM(k.SE())).gp.kernel.kernels
        short, long = sorted(terms, key=lambda term: term.kernel.lengthscale[0])
        assert [short.kernel.lengthscale[0], long.kernel.lengthscale[0]] == pytest.approx([0.3, 4.0], rel=0.3)
        assert short.B[0, 1] < 0 < long.B[0, 1]

    def test_independent_learns_a_kernel_for_each_output(self, rng):
        X = rng.uniform(0, 30, (200, 1))
        Y = draw_from(GP(k.Independent([k.SE(0.4), k.SE(2.0)]), 0.01), X, 2, rng)
        kernels = fastgp.fit(X, Y, kernel=k.Independent(k.SE())).gp.kernel.kernels
        assert [kernel.lengthscale[0] for kernel in kernels] == pytest.approx([0.4, 2.0], rel=0.2)

    def test_convolved_recovers_length_scales_and_a_shift(self, rng):
        X = rng.uniform(0, 40, (200, 1))
        Y = draw_from(GP(k.Convolved([0.7, 1.1], [[1, 0.98], [0.98, 1]], [0, 0.6]), 0.005), X, 2, rng)
        kernel = fastgp.fit(X, Y, kernel=k.Convolved()).gp.kernel
        assert kernel.lengthscale.ravel() == pytest.approx([0.7, 1.1], rel=0.15)
        assert kernel.shift.ravel() == pytest.approx([0, 0.6], abs=0.05)

    @pytest.mark.parametrize("shift", [-0.2, 0.1, 0.15])
    def test_convolved_finds_a_shift_of_many_length_scales(self, rng, shift):
        x = rng.random((200, 1)) + [0, shift]
        Y = np.sin(20 * x) + np.sin(33 * x) + 0.05 * rng.normal(size=x.shape)
        assert fastgp.fit(x[:, 0], Y, kernel=k.Convolved()).gp.kernel.shift[1, 0] == pytest.approx(shift, abs=0.005)

    def test_latent_outputs_recover_which_outputs_are_alike(self, rng):
        X, positions = rng.uniform(0, 80, (150, 1)), np.linspace(-2, 2, 12)[:, None]
        truth = GP(k.LatentOutputs(k.SE(0.8), positions=positions), 0.01)
        posterior = fastgp.fit(X, with_gaps(rng, draw_from(truth, X, 12, rng), 0.3), kernel=k.LatentOutputs(k.SE()))
        assert_close(posterior.output_correlation(), k.SE(1.0)(positions), 0.25)

    def test_learns_correlated_noise(self, rng):
        X, noise = rng.uniform(0, 10, (300, 1)), covariance_matrix(rng, 2, 0.05) + [[0.1, 0.09], [0.09, 0.1]]
        Y = np.sin(X) * [1, -1] + rng.multivariate_normal([0, 0], noise, 300)
        assert_close(fastgp.fit(X, Y, kernel=k.SE(), noise="full").gp.noise, noise, 0.03)
        assert "correlated noise" in str(fastgp.fit(X, Y))

    def test_default_separates_outputs_that_depend_on_different_inputs(self, rng):
        X = rng.uniform(size=(400, 4))
        shared = np.sin(9 * X[:, 0]) * X[:, 1]
        F = np.column_stack([shared, np.sin(8 * X[:, 2] * X[:, 3]), -2 * shared])
        Y = F[:120] + 0.05 * rng.normal(size=(120, 3))
        posterior = fastgp.fit(X[:120], Y)
        alone = np.column_stack([fastgp.fit(X[:120], y).mean(X[120:]) for y in Y.T])
        errors = [np.mean((found - F[120:]) ** 2, axis=0) for found in (posterior.mean(X[120:]), alone)]
        assert (errors[0] < 1.03 * errors[1]).all() and "of their own for y1" in str(posterior)
        assert posterior.gp.fit(X[:120], Y).log_likelihood == pytest.approx(posterior.log_likelihood, abs=1)

    def test_default_with_more_outputs_than_rows(self, rng):
        X = np.linspace(0, 3, 29)[:, None]
        F = np.sin(X * [1, 2]) @ rng.normal(size=(2, 40))
        posterior = fastgp.fit(X[::2], F[::2] + 0.05 * rng.normal(size=(15, 40)))
        assert np.std(posterior.mean(X[1::2]) - F[1::2]) < 0.04

    def test_a_low_rank_icm_of_many_outputs_does_not_collapse(self):
        X, Y = simulate(130, 2, 160)
        posterior = fastgp.fit(X[:30], Y[:30], kernel=k.ICM(rank=4))
        assert np.std(posterior.mean(X[30:]) - Y[30:]) < 0.5 * np.std(Y)

    def test_a_low_rank_icm_of_many_outputs_finds_what_each_has_alone(self, rng):
        X, Y = simulate(150, 2, 140)
        own = np.cos(X @ rng.normal(size=(2, 200)) + rng.uniform(0, 7, 200)) @ rng.normal(size=(200, 140)) / 8
        posterior = fastgp.fit(X[:50], (Y + own)[:50], kernel=k.ICM(rank=4))
        assert np.median(posterior.gp.kernel.kappa) > 0.2 * own.var()

    def test_outputs_at_different_inputs(self, rng):
        x, names = rng.uniform(0, 10, 130), np.repeat(["dense", "sparse"], [120, 10])
        X, Y, _ = fastgp.from_long(
            x, names, np.sin(2 * x) * np.where(names == "dense", 1, -3) + 0.05 * rng.normal(size=130)
        )
        grid = np.linspace(0.5, 9.5, 50)
        assert np.std(fastgp.fit(X, Y).mean(grid)[:, 1] + 3 * np.sin(2 * grid)) < 0.2

    def test_jura_cadmium(self, read_data):
        train, test = read_data("jura_train.csv"), read_data("jura_test.csv")
        X, Y = (np.column_stack([train[name] for name in names]) for names in (["Xloc", "Yloc"], ["Cd", "Ni", "Zn"]))
        posterior = fastgp.fit(X, Y)
        assert (
            np.abs(posterior.predict(np.column_stack([test["Xloc"], test["Yloc"]])).mean[:, 0] - test["Cd"]).mean()
            <= 0.49
        )
        assert np.abs(posterior.impute().mean[np.isnan(Y[:, 0]), 0] - test["Cd"]).mean() <= 0.48


def test_one_observed_value_does_not_make_an_output_certain():
    x = np.linspace(0, 6, 40)
    filled = fastgp.fit(x, np.column_stack([np.sin(x), [3.0, *[np.nan] * 39]])).impute()
    assert filled.mean[-1, 1] == pytest.approx(3) and filled.std[-1, 1] > 0.3
