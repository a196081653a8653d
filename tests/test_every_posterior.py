"""Each tool on each kind of posterior, fitted to a table: it works, or is refused by name."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import GP, solvers
from fastgp import kernels as k

N = 48
_rng = np.random.default_rng(0)
X = {"u": np.repeat(np.linspace(0, 3, 8), 6), "v": np.tile(np.linspace(0, 2, 6), 8)}
NEW = {"v": _rng.uniform(0, 2, 5), "u": _rng.uniform(0, 3, 5)}
_f = np.sin(2 * X["u"]) + X["v"] / 2
Y = {"a": 3 + _f + 0.2 * _rng.normal(size=N), "b": 5 - _f + np.cos(2 * X["v"]) + 0.2 * _rng.normal(size=N)}
GAPS = Y | {"b": np.where(np.arange(N) % 7 == 6, np.nan, Y["b"])}


class Average:
    """Fits each of some models, and averages them as a search would."""

    def __init__(self, *models):
        self.models = models

    def fit(self, X, Y):
        return fastgp.Posterior.averaging([(w, gp.fit(X, Y)) for w, gp in zip((0.6, 0.4), self.models, strict=True)])


def pair(**options):
    return Average(GP(k.SE(), **options), GP(k.Matern32(), **options))


UNEVEN = {"a": 9 + _f + 0.02 * 4 ** X["u"] * np.random.default_rng(1).normal(size=N)}

KINDS = {
    "default": (GP(), Y),
    "grid": (GP(k.SE(), solver="grid"), Y),
    "conjugate gradients": (GP(k.Matern52(), solver="conjugate_gradients"), GAPS),
    "vecchia": (GP(k.Matern52(), solver=solvers.Vecchia(neighbors=8)), GAPS),
    "inducing": (GP(k.Matern52(), solver="inducing"), GAPS),
    "log": (GP(k.SE(), warp="log", solver="grid"), Y),
    "boxcox": (GP(k.SE(), warp="boxcox"), GAPS),
    "yeojohnson on ranks": (GP(k.SE() + k.Additive(k.Matern32()), warp="yeojohnson", input_warp="ranks"), GAPS),
    "logit on logarithms": (GP(k.SE(), warp="logit", input_warp="log"), {"a": 1 / (1 + np.exp(3 - Y["a"]))}),
    "default on costs": (GP(), {"a": np.maximum(np.exp(Y["a"] - 3) - 0.8, 0) ** 2}),
    "matrix": (fastgp.MatrixGP(), Y),
    "student matrix": (fastgp.MatrixGP(df=5), Y),
    "orthogonal": (fastgp.OrthogonalMixing(), Y),
    "autoregressive": (fastgp.Autoregressive(), GAPS),
    "two classes": (GP(), {"a": np.where(Y["a"] > 3.5, "yes", "no")}),
    "three classes": (GP(), {"a": np.array(["low", "middle", "high"])[np.digitize(Y["a"], [3.1, 3.9])]}),
    "labels": (GP(), {"a": Y["a"] > 3.5, "b": Y["b"] > 4.5}),
    "mixed": (GP(), {"a": Y["a"], "b": Y["b"] > 4.5}),
    "counts": (GP(likelihood="poisson"), {"a": _rng.poisson(np.exp(1 + _f))}),
    "varying": (GP(k.Matern52(), noise="varying"), GAPS),
    "varying log": (GP(k.SE(), noise="varying", warp="log"), UNEVEN),
    "varying vecchia": (GP(k.Matern52(), noise="varying", solver=solvers.Vecchia(neighbors=8)), UNEVEN),
    "wild": (GP(), Y | {"a": np.where(np.arange(N) == 20, -999, Y["a"])}),
    "student": (GP(likelihood="student_t"), {"a": Y["a"]}),
}
KINDS |= {
    "average": (Average(GP(k.Matern32()), GP(k.SE(), warp="log")), GAPS),
    "average of counts": (pair(likelihood="poisson"), KINDS["counts"][1]),
    **{f"average of {kind}": (pair(), KINDS[kind][1]) for kind in ("three classes", "mixed")},
}
REFUSED = {("autoregressive", tool): "Autoregressive" for tool in ("covariance", "gradient", "heat_map", "diagnostics")}
REFUSED |= {(kind, "diagnostics"): "classes" for kind in ("two classes", "three classes", "labels")}
REFUSED["average of three classes", "diagnostics"] = "classes"


@functools.cache
def fitted(kind):
    model, values = KINDS[kind]
    return model.fit(X, values)


def first_rows(kind):
    return {name: values[:5] for name, values in KINDS[kind][1].items()}


def copies(post, kind):
    for original in (post, post.update(NEW, first_rows(kind))):
        original.save(file := io.BytesIO())
        for found in (fastgp.load(file), pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
            assert type(found) is type(original) and str(found) == str(original)
            assert_close(found.predict(NEW).mean, original.predict(NEW).mean, 1e-7)
            assert_close(found.predict(NEW).std, original.predict(NEW).std, 1e-7)


def covariance(post, kind):
    std = np.sqrt(post.covariance(NEW).diagonal())
    assert_close(std / post.predict(NEW).latent_std.T.ravel(), np.ones(len(std)), 0.1 if "conj" in kind else 1e-6)


def _latent_mean(prediction):
    return getattr(prediction, "latent_mean", prediction.mean)


def sample(post, kind):
    draws, prediction = post.sample(NEW, 3000), post.predict(NEW)
    is_clipped = post.report.support != (None, None)  # which narrows the draws
    assert_close(draws.std(axis=0) / prediction.latent_std, np.ones(prediction.mean.shape), 0.3 if is_clipped else 0.1)
    assert np.abs((draws.mean(axis=0) - post.latent_mean(NEW)) / prediction.latent_std).max() < 0.2


def gradient(post, kind):
    found, (above, below) = post.gradient(NEW), (post.predict(NEW | {"v": NEW["v"] + h}) for h in (1e-5, -1e-5))
    assert_close(found.mean[..., 1], (_latent_mean(above) - _latent_mean(below)) / 2e-5, 1e-5)
    assert_close(found.latent_std[..., 1], (above.latent_std - below.latent_std) / 2e-5, 1e-5)


def update(post, kind):
    joined = [
        {name: np.append(old[name], new[name]) for name in old}
        for old, new in ((X, NEW), (KINDS[kind][1], first_rows(kind)))
    ]
    changes = {"solver": "dense"} if post.solver.startswith("grid") else {}
    expected = post.averaging([(w, one.gp.replace(**changes).condition(*joined)) for w, one in post.members])
    found = post.update(NEW, first_rows(kind))
    if post.report.wild is not None or any(one.report.noise for _, one in post.members):  # `condition` knows neither
        expected = post.averaging([(w, one.gp.posterior(found.data, one.report)) for w, one in found.members])
    assert_close(found.predict(X).mean, expected.predict(X).mean, 1e-7)
    assert_close(found.log_likelihood, expected.log_likelihood, 1e-7)


def density(post, kind):
    own = {name: values[:5] for name, values in X.items()}
    found = post.log_predictive_density(own, first_rows(kind))
    assert len(found) == 5 and np.isfinite(found).all()
    assert found.sum() > post.log_predictive_density(own | {"u": own["u"] + 2}, first_rows(kind)).sum()


def arguments(post, kind):
    prediction = post.predict(NEW)
    for wrong in (0, 95, np.nan, [0.1, 0.9]):
        for method in (prediction.quantile, prediction.interval):
            with pytest.raises(ValueError, match="expected one probability"):
                method(wrong)
    for method in (prediction.log_density, prediction.row_log_density):
        with pytest.raises(ValueError, match="Y has"):
            method(KINDS[kind][1])
    with pytest.raises(ValueError, match="by is"):
        post.loo("column")
    with pytest.raises(ValueError, match="count is"):
        post.sample(NEW, 0)
    assert post.members[0][1].gp is post.gp and sum(weight for weight, _ in post.members) == pytest.approx(1)


def frame(post, kind):
    pytest.importorskip("pandas")
    table = post.predict(NEW).to_frame()
    assert len(table) == 5 and table.columns[0].startswith("a_")
    assert "u, v" in post._repr_html_()


def pictures(post, kind):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    axes = pyplot.Figure().subplots(2)
    assert fastgp.plot.fit(post, "u", 0, ax=axes[0]).lines[0].get_ydata().std() > 0
    assert fastgp.plot.surface(post, resolution=4, ax=axes)[1].collections
    assert len(fastgp.plot.relevance(post, ax=axes[0]).patches) == 2


def heat_map(post, kind):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    assert fastgp.plot.output_correlation(post, ax=pyplot.Figure().subplots()).images


def diagnostics(post, kind):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    assert (
        len(fastgp.plot.loo(post, ax=pyplot.Figure().subplots(2))[1].collections[0].get_offsets())
        == post.data.observed[0].sum()
    )


@pytest.mark.parametrize(
    "tool", [copies, covariance, sample, gradient, update, density, arguments, frame, pictures, heat_map, diagnostics]
)
@pytest.mark.parametrize("kind", KINDS)
def test_it_works_or_is_refused(kind, tool):
    post = fitted(kind)
    if name := REFUSED.get((kind, tool.__name__)):
        with pytest.raises(ValueError, match=name):
            tool(post, kind)
    else:
        tool(post, kind)
