"""Offsets, trials, weights, censoring and ordered classes, against their definitions."""

import io
import itertools

import numpy as np
import pytest
from contract import assert_close, covariance_matrix
from scipy import optimize, special, stats
from test_inference import prior_draws, symmetric_direction

import fastgp
from fastgp import GP, Fixed, means, naive, solvers
from fastgp import kernels as k
from fastgp import likelihoods as lk

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
N, KERNEL, B = 40, k.Matern52([0.9, 1.6], 1.3), covariance_matrix(RNG, 2)
X, NEW = RNG.normal(size=(N, 2)), RNG.normal(size=(5, 2))
F = np.sin(X @ RNG.normal(size=(2, 2))) * 1.5
NOISY, OFFSET = F + 0.4 * RNG.normal(size=F.shape), RNG.normal(size=F.shape)
GAPS = np.where(RNG.random(F.shape) < 0.15, np.nan, 0.0)
TRIALS, WHOLE, FRACTIONS = RNG.integers(0, 12, F.shape), RNG.integers(0, 4, F.shape), RNG.uniform(0.2, 2, F.shape)
COUNTS, SUCCESSES = RNG.poisson(np.exp(F + OFFSET)), RNG.binomial(TRIALS, special.expit(F))
CLIPPED, SIDES = np.clip(NOISY, -0.8, 1), (NOISY > 1) * 1 - (NOISY < -0.8)
GRADES = np.digitize(NOISY, [-1, -0.2, 0.3, 1.1])
LIMITS = RNG.integers(-1, 2, F.shape)

# A likelihood, Y for two outputs, and what comes beside it.
CASES = {
    "exposure": ("poisson", COUNTS, {"offset": OFFSET}),
    "binomial": ("binomial", SUCCESSES, {"trials": TRIALS}),
    "probit binomial": (lk.Binomial("probit"), SUCCESSES, {"trials": TRIALS, "offset": OFFSET, "censored": LIMITS}),
    "ordinal": (lk.Ordinal(range(5), [0.7, 0.5, 1.2]), GRADES, {}),
    "even ordinal": (lk.Ordinal(range(5), 0.8), GRADES, {"offset": OFFSET}),
    "tobit": (lk.Tobit(0.2), CLIPPED, {"censored": SIDES}),
    "censored counts": (lk.NegativeBinomial(0.3), COUNTS, {"censored": LIMITS, "offset": OFFSET}),
    "censored poisson": ("poisson", COUNTS, {"censored": LIMITS}),
    "censored outliers": (lk.StudentT(4.0, 0.2), CLIPPED, {"censored": SIDES}),
    "labels": ("bernoulli", NOISY > 0, {"offset": OFFSET}),
}
METHODS = ["laplace", "ep", "variational"]
PAIRS = [pair for pair in itertools.product(CASES, METHODS) if pair != ("censored outliers", "ep")]


def case(name, solver="auto", m=2):
    likelihood, Y, beside = CASES[name]
    gp = GP(k.ICM(KERNEL, B) if m == 2 else KERNEL, mean=0.2, likelihood=likelihood, solver=solver)
    return (gp, Y + GAPS, beside) if m == 2 else (gp, Y[:, 0], {kind: v[:, 0] for kind, v in beside.items()})


def assert_gradient(gp, Y, tolerance=2e-3, **beside):
    rng, gradient = np.random.default_rng(1), gp.log_likelihood_and_gradient(X, Y, **beside)[1]
    assert gradient.keys() == gp.parameters.keys()
    for path, value in gp.parameters.items():
        move = symmetric_direction(rng, path if np.ndim(value) < 2 else "B", value)
        above, below = (
            gp.with_parameters({path: value + h * move}).log_likelihood(X, Y, **beside) for h in (1e-4, -1e-4)
        )
        assert_close(np.sum(gradient[path] * move), (above - below) / 2e-4, tolerance)


@pytest.mark.parametrize("weights", [None, FRACTIONS], ids=["", "weighted"])
@pytest.mark.parametrize(("name", "solver"), PAIRS)
def test_gradient_matches_differences(name, solver, weights):
    gp, Y, beside = case(name, solver)
    assert_gradient(gp, Y, weights=weights, **beside)


def written_out(weights, *arrays):
    return [np.repeat(values, weights, axis=0) for values in arrays]


@pytest.mark.parametrize(("name", "solver"), [*PAIRS, ("classes", "laplace"), ("classes", "variational")])
def test_a_weight_of_two_is_the_row_twice(name, solver):
    gp, y, beside = (
        case(name, solver, 1) if name in CASES else (GP(KERNEL, solver=solver), GRADES[:, 0].astype(str), {})
    )
    gp = gp if name in CASES else gp.replace(likelihood="categorical")
    weighted = gp.condition(X, y, weights=WHOLE[:, 0], **beside)
    repeated = dict(zip(beside, written_out(WHOLE[:, 0], *beside.values()), strict=True))
    twice = gp.condition(*written_out(WHOLE[:, 0], X, y), **repeated)
    assert_close(weighted.log_likelihood, twice.log_likelihood, 1e-5)
    assert_close(weighted.predict(NEW).latent_mean, twice.predict(NEW).latent_mean, 1e-3)
    assert_close(weighted.predict(NEW).latent_std, twice.predict(NEW).latent_std, 1e-3)


@pytest.mark.parametrize(
    "solver", ["auto", solvers.Vecchia(90), solvers.Inducing(90)], ids=["auto", "vecchia", "inducing"]
)
@pytest.mark.parametrize("noise", ["own", "known", "correlated"])
def test_weights_and_offsets_in_regression_match_the_textbook(noise, solver):
    gp = GP(k.ICM(KERNEL, B), B / 5 if noise == "correlated" else [0.2, 0.3], 0.1, solver=solver)
    weights = np.tile(WHOLE[:, :1], 2) if noise == "correlated" else WHOLE
    beside = {"weights": weights, "offset": OFFSET, "y_var": FRACTIONS / 9 if noise == "known" else None}
    post, reference = gp.condition(X, NOISY + GAPS, **beside), naive.condition(gp, X, NOISY + GAPS, **beside)
    value, gradient = gp.log_likelihood_and_gradient(X, NOISY + GAPS, **beside)
    assert_close([value, post.log_likelihood], [reference.log_likelihood] * 2, 1e-6)
    for path, expected in reference.gradient().items():
        assert_close(gradient[path], expected, 1e-4)
    prediction, (mean, std, _) = post.predict(NEW, offset=OFFSET[:5]), reference.predict(NEW)
    assert_close(prediction.mean, mean + OFFSET[:5], 1e-5)
    assert_close(prediction.std, std, 1e-5)


def test_left_out_rows_lose_all_their_weight():
    gp, beside = GP(k.ICM(KERNEL, B), [0.2, 0.3]), {"weights": FRACTIONS, "offset": OFFSET}
    left_out = gp.condition(X, NOISY, **beside).loo()
    others = gp.condition(X[1:], NOISY[1:], **{kind: values[1:] for kind, values in beside.items()})
    for part in ("mean", "std", "latent_std", "output_covariance"):
        assert_close(getattr(left_out, part)[:1], getattr(others.predict(X[:1], offset=OFFSET[:1]), part))


@pytest.mark.parametrize("repeated", [False, True])
def test_many_draws_allow_for_weights_and_replicates(repeated, rng):
    x = np.linspace(0, 5, 40)
    arguments = (np.tile(x, 9), np.tile(np.sin(x), 9)) if repeated else (x, np.sin(x))
    post, new = GP(k.SE(1.0), 0.5).condition(*arguments, weights=None if repeated else 9), np.linspace(0, 5, 4200)
    assert_close(post.sample(new, 300).std(axis=0).mean(), post.predict(new).latent_std.mean(), 0.01)


@pytest.mark.parametrize("options", [{}, {"warp": "boxcox"}, {"likelihood": "poisson"}], ids=repr)
def test_a_fit_with_whole_weights_is_that_of_the_repeated_rows(options):
    y = COUNTS[:, 0] + 1
    weighted, twice = (
        fastgp.fit(X, y, weights=WHOLE[:, 0], **options),
        fastgp.fit(*written_out(WHOLE[:, 0], X, y), **options),
    )
    assert_close(weighted.mean(NEW), twice.mean(NEW), 1e-4)


@pytest.mark.parametrize("solver", ["auto", "vecchia", "inducing"])
def test_weights_that_average_one_learn_the_noise_of_a_weight_of_one(solver, rng):
    x, weights = rng.uniform(0, 6, 600), np.tile([0.1, 1.9], 300)
    post = fastgp.fit(x, np.sin(x) + 0.2 * rng.normal(size=600) / np.sqrt(weights), weights=weights, solver=solver)
    assert post.converged and post.gp.noise == pytest.approx(0.04, rel=0.2)


def test_relative_weights_do_not_make_the_fit_interpolate(rng):
    x, weights = rng.normal(size=(200, 2)), rng.uniform(1, 9, 200)
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.4 * rng.normal(size=200)
    large, unit = (fastgp.fit(x, y, weights=scaled) for scaled in (weights, weights / weights.mean()))
    assert_close(large.predict(NEW).std, unit.predict(NEW).std, 1e-5)
    assert large.gp.noise > 0.1


@pytest.mark.parametrize("beside", [{"censored": SIDES, "offset": OFFSET}, {"weights": FRACTIONS}], ids=list)
def test_gradient_under_a_warp(beside):
    gp = GP(k.ICM(KERNEL, B), [0.2, 0.3], 0.1, warp=fastgp.warps.BoxCox([0.4, 0.8]))
    assert_gradient(gp, np.exp(CLIPPED), **beside)


def exact_density(name, y, f, offset=0.0, trials=1, censored=0):
    """By scipy."""
    f, edges = f + offset, np.array([-np.inf, -1.075, -0.375, 0.125, 1.325, np.inf])
    if name == "ordinal":
        return stats.norm.cdf(edges[int(y) + 1] - f) - stats.norm.cdf(edges[int(y)] - f)
    law = {
        "exposure": lambda: stats.poisson(np.exp(f)),
        "binomial": lambda: stats.binom(trials, special.expit(f)),
        "probit binomial": lambda: stats.binom(trials, special.ndtr(f)),
        "tobit": lambda: stats.norm(f, 0.2**0.5),
        "censored counts": lambda: stats.nbinom(1 / 0.3, 1 / (1 + 0.3 * np.exp(f))),
        "censored poisson": lambda: stats.poisson(np.exp(f)),
        "censored outliers": lambda: stats.t(4, f, 0.2**0.5),
    }[name]()
    is_count = hasattr(law, "pmf") and name not in ("tobit", "censored outliers")
    if censored:
        return law.cdf(y) if censored < 0 else law.sf(y - is_count)
    return law.pmf(y) if is_count else law.pdf(y)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("even ordinal", "labels")])
def test_one_value_matches_quadrature(name):
    """EP is exact for one value, and so is each density of a new one."""
    gp, y, beside = case(name, "variational" if name == "censored outliers" else "ep", 1)
    z = np.linspace(-9, 9, 4001)
    mass, post = stats.norm.pdf(z) * (z[1] - z[0]), gp.condition(X, y, **beside)
    densities, latent = post.log_predictive_density(X, y, **beside), post.predict(X)
    for i in range(12):
        own = {kind: values[i] for kind, values in beside.items()}
        f = post.latent_mean(X)[i] + latent.latent_std[i] * z
        assert_close(densities[i], np.log(mass @ exact_density(name, y[i], f, **own)), 1e-5)
        if gp.solver == "ep":
            f, alone = 0.2 + 1.3**0.5 * z, gp.condition(X[[i]], y[[i]], **own)
            tilted = mass * exact_density(name, y[i], f, **own)
            assert_close(alone.log_likelihood, np.log(tilted.sum()), 1e-5)
            assert_close(alone.latent_mean(X[[i]]), [tilted @ f / tilted.sum()], 1e-4)


@pytest.mark.parametrize("name", ["binomial", "ordinal", "tobit"])
def test_a_few_values_are_close_to_brute_force(name):
    gp, y, beside = case(name, m=1)
    draws = 0.2 + prior_draws(gp, X[:5], 1, 200_000)[:, 0]
    own = [{kind: values[i] for kind, values in beside.items()} for i in range(5)]
    mass = np.prod([exact_density(name, y[i], draws[:, i], **own[i]) for i in range(5)], axis=0)
    post = gp.condition(X[:5], y[:5], **{kind: values[:5] for kind, values in beside.items()})
    assert abs(post.log_likelihood - np.log(mass.mean())) < 0.03
    assert_close(post.latent_mean(X[:5]), mass @ draws / mass.sum(), 0.03)


def test_a_linear_mean_alone_is_the_tobit_model(rng):
    x = rng.normal(size=300)
    y = np.maximum(1 + 2 * x + rng.normal(size=300), 0)

    def loss(p):
        law = stats.norm(p[0] + p[1] * x, np.exp(p[2]))
        return -np.where(y > 0, law.logpdf(y), law.logcdf(0)).sum()

    best = optimize.minimize(loss, np.zeros(3))
    post = GP(k.SE(Fixed(1.0), Fixed(1e-8)), mean=means.Linear()).fit(x, y, censored=-1 * (y == 0), priors=False)
    assert_close(post.log_likelihood, -best.fun, 1e-4)
    assert_close(post.predict([-2.0, 1.0]).latent_mean, best.x[0] + best.x[1] * np.array([-2, 1]), 0.01)
    assert_close(post.gp.likelihood.noise, np.exp(2 * best.x[2]), 0.02)


def test_survival_times_under_a_log(rng):
    x = rng.uniform(-2, 2, 300)
    times = np.exp(x + 0.3 * rng.normal(size=300))
    post = fastgp.fit(x, np.minimum(times, 2), censored=times > 2, warp="log")
    assert_close(np.log(post.predict([0.0, 1.0]).median), [0, 1], 0.15)
    survival = np.exp(post.log_predictive_density([np.log(2)], [2.0], censored=[1]))
    assert_close(survival, [0.5], 0.1)


@pytest.mark.parametrize("name", ["binomial", "ordinal"])
def test_moments_and_quantiles_follow_the_densities(name):
    gp, y, beside = case(name, m=1)
    prediction = gp.condition(X, y, **beside).predict(NEW, **({"trials": [7, 7, 7, 7, 7]} if beside else {}))
    values = np.arange(8 if beside else 5)
    chances = np.exp([prediction.log_density(np.full(5, value)) for value in values])
    assert_close(chances.sum(axis=0), np.ones(5), 1e-6)
    assert_close(prediction.mean, values @ chances, 1e-6)
    assert_close(prediction.std**2, values**2 @ chances - prediction.mean**2, 1e-6)
    for level in (0.1, 0.5, 0.97):
        assert prediction.quantile(level).tolist() == (chances.cumsum(axis=0) < level).sum(axis=0).tolist()


ORDER = ["none", "mild", "fair", "high", "acute"]
RATED = pd.Series(pd.Categorical.from_codes(GRADES[:, 0], ORDER, ordered=True), name="pain")


def test_an_ordered_categorical_is_ordinal():
    post, numbered = fastgp.fit(X, RATED), fastgp.fit(X, 10 * GRADES[:, 0], likelihood="ordinal")
    prediction = post.predict(NEW)
    assert post.classes.tolist() == ORDER and post.converged
    assert_close(prediction.probabilities, numbered.predict(NEW).probabilities)
    assert_close(10 * prediction.mean, numbered.predict(NEW).mean)
    assert prediction.label.tolist() == [ORDER[j] for j in prediction.probabilities.argmax(axis=1)]
    assert list(prediction.columns())[:3] == ["pain_label", "pain_probability_none", "pain_probability_mild"]


@pytest.mark.parametrize("solver", ["auto", "laplace", solvers.Variational(rows=600)], ids=["ep", "laplace", "sample"])
def test_ordinal_cutpoints_are_recovered(solver, rng):
    x, cutpoints = rng.uniform(-3, 3, 800), np.array([-1.5, -1, 0.5, 2])
    ratings = np.digitize(2 * np.sin(x) + rng.normal(size=800), cutpoints)
    post = fastgp.fit(x, ratings, likelihood="ordinal", solver=solver)
    assert_close(post.gp.likelihood.cutpoints, cutpoints, 0.1 if isinstance(solver, str) else 0.15)


def test_ratings_beside_other_outputs():
    Y = pd.DataFrame({"pain": RATED.mask(np.arange(N) < 5), "high": NOISY[:, 1] > 0, "size": NOISY[:, 0]})
    filled = fastgp.fit(X, Y).impute()
    assert filled.probabilities.shape == (N, 3, 5) and np.isnan(filled.probabilities[:, 2]).all()
    assert_close(filled.probabilities[:, :2].sum(axis=2), np.ones((N, 2)))
    assert filled.label[5:, 0].tolist() == RATED[5:].tolist() and np.abs(filled.mean[:5, 0] - GRADES[:5, 0]).max() < 1


def test_trials_beside_an_output_that_has_none():
    Y, trials = np.column_stack([10 * NOISY[:, 0], SUCCESSES[:, 1]]), np.column_stack([np.ones(N), TRIALS[:, 1]])
    post = fastgp.fit(X, Y, likelihood=["gaussian", "binomial"], trials=trials)
    assert np.corrcoef(post.mean(X, trials=trials)[:, 1], Y[:, 1])[0, 1] > 0.8


@pytest.mark.parametrize("name", ["regression", *CASES])
def test_updates_saving_and_batches_keep_what_came_beside(name):
    gp, Y, beside = case(name) if name in CASES else (GP(k.ICM(KERNEL, B), 0.2), NOISY + GAPS, {"offset": OFFSET})
    beside = beside | {"weights": np.where(np.arange(N)[:, None] < 30, 1, WHOLE)}
    first, last = ({kind: values[rows] for kind, values in beside.items()} for rows in (slice(30), slice(30, N)))
    gp.condition(X[:30], Y[:30], **first).update(X[30:], Y[30:], **last).save(file := io.BytesIO())
    loaded, whole = fastgp.load(file), gp.condition(X, Y, **beside)
    assert_close(loaded.log_likelihood, whole.log_likelihood)
    assert_close(loaded.impute().mean, whole.impute().mean)
    (fitted,) = fastgp.fit_many([(X, Y, beside)], kernel=gp.kernel, likelihood=gp.likelihood)
    assert fitted.converged and fitted.log_likelihood > whole.log_likelihood - 1 and str(fitted)


@pytest.mark.parametrize("options", [{}, {"warp": "log"}, {"likelihood": "poisson"}], ids=repr)
def test_an_offset_reaches_every_prediction(options):
    gp, Y = GP(k.ICM(KERNEL, B), None if "likelihood" in options else 0.2, **options), COUNTS + GAPS + 1
    post, plain = gp.condition(X, Y, offset=0.7), gp.replace(mean=0.7).condition(X, Y)
    given = np.array([[2, np.nan]] * 5)
    assert_close(post.log_likelihood, plain.log_likelihood)
    assert_close(post.mean(NEW, offset=0.7), plain.mean(NEW))
    assert_close(post.sample(NEW, 3, offset=0.7), plain.sample(NEW, 3))
    assert_close(post.predict(NEW, given=given, offset=0.7).mean, plain.predict(NEW, given=given).mean)
    assert_close(post.update(NEW, given, offset=0.7).impute().mean, plain.update(NEW, given).impute().mean)
    assert_close(np.nan_to_num(post.loo().log_density(Y)), np.nan_to_num(plain.loo().log_density(Y)))


def test_a_censored_update_turns_regression_into_tobit():
    gp, y, sides = GP(KERNEL, 0.2), CLIPPED[:, 0], SIDES[:, 0]
    post = gp.condition(X[sides == 0], y[sides == 0], censored=0)
    updated = post.update(X[sides != 0], y[sides != 0], censored=sides[sides != 0])
    assert post.exact and updated.solver == "ep"
    assert_close(updated.mean(NEW), gp.condition(X, y, censored=sides).mean(NEW), 1e-4)


def test_a_linear_mean_of_some_columns():
    gp = GP(KERNEL, 0.2, means.Linear([0.7], 0.1, columns=[1]))
    value, gradient = naive.log_likelihood_and_gradient(gp, X, NOISY[:, 0])
    assert_close(gp.log_likelihood(X, NOISY[:, 0]), value)
    assert_close(gp.log_likelihood_and_gradient(X, NOISY[:, 0])[1]["mean.slope"], gradient["mean.slope"])
    table = {"site": np.where(X[:, 1] > 0, "east", "west"), "dose": X[:, 0]}
    post = fastgp.fit(table, 3 * X[:, 0] + (X[:, 1] > 0) + OFFSET[:, 0] / 20, mean=means.Linear(columns="dose"))
    assert_close(post.mean({"site": ["east"], "dose": [10.0]}), [31], 0.03)


y = COUNTS[:, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fastgp.fit(X, y, trials=20), "trials need likelihood='binomial'"),
        (lambda: fastgp.fit(X, np.arange(N), likelihood="binomial"), "Y is 2 .* at row 2, but trials is 1"),
        (lambda: fastgp.fit(X, np.arange(N), likelihood="binomial", trials=6), "trials is 6.* at row 7"),
        (lambda: fastgp.fit(X, y > 0, censored=np.arange(N) == 3), "at row 3; a label takes only 0"),
        (lambda: fastgp.fit(X, GRADES[:, 0], likelihood="categorical", offset=1.0), "would change nothing"),
        (lambda: fastgp.fit(X, RATED.astype(str), likelihood="ordinal"), "whose order is unknown"),
        (lambda: fastgp.fit(X, y, weights=0), "weight of zero"),
        (lambda: fastgp.fit(X, y, weights=2, objective="loo"), "takes no weights"),
        (lambda: fastgp.fit(X, NOISY, weights=FRACTIONS, noise="full"), "weights differ within row 0"),
        (lambda: fastgp.MatrixGP().fit(X, NOISY, offset=1.0), "MatrixGP takes no offset"),
        (lambda: GP(KERNEL, 0.1).condition(X, y, weight=2), "no option 'weight'"),
        (lambda: GP(KERNEL, 0.1).condition(X, y).predict(NEW, trials=3), "trials need"),
        (lambda: GP(KERNEL, 0.1).condition(X, y, offset=1).update(X, y), "had offset="),
        (lambda: GP(KERNEL, 0.1).condition(X, y, offset=1).log_predictive_density(X, y), "had offset="),
        (
            lambda: GP(KERNEL, likelihood="binomial").condition(X, y, trials=99).predict(X).log_density(y),
            "give trials=",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
