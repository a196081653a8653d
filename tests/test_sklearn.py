import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import kernels as k

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

from sklearn.feature_selection import SelectFromModel  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from fastgp.sklearn import GPClassifier, GPRegressor  # noqa: E402


@parametrize_with_checks([GPRegressor(), GPClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def X(rng):
    return rng.uniform(-2, 2, (70, 4))


@pytest.fixture
def Y(X, rng):
    return np.column_stack([np.sin(X[:, 0]) + X[:, 2], np.sin(X[:, 0]) - X[:, 2]]) + 0.1 * rng.normal(size=(70, 2))


@pytest.mark.parametrize("outputs", [0, [0, 1]])
@pytest.mark.parametrize("noise", [True, False])
def test_it_is_the_direct_call(X, Y, outputs, noise):
    y = Y[:, outputs]
    model, direct = GPRegressor(include_noise=noise).fit(X, y), fastgp.fit(X, y).predict(X[:5])
    mean, std = model.predict(X[:5], return_std=True)
    covariance, draws = model.predict(X[:5], return_cov=True)[1], model.sample_y(X[:5], 5000, np.random.RandomState(0))
    assert_close(mean, direct.mean)
    assert_close(std, direct.std if noise else direct.latent_std)
    assert covariance.shape == (5, *mean.shape) and draws.shape == (*mean.shape, 5000)
    assert_close(np.einsum("aa...->a...", covariance), std**2)
    assert_close(draws.std(axis=-1) / std, np.ones(std.shape), 0.05)


def test_it_agrees_with_scikit_learn(X, Y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    theirs = GaussianProcessRegressor(kernels.RBF(1.5) + kernels.WhiteKernel(0.1), alpha=0, optimizer=None).fit(X, Y)
    ours = GPRegressor(k.Independent(k.SE(1.5)), noise=0.1, optimize=False).fit(X, Y)
    for found, expected in zip(*(m.predict(X[:5] + 1, return_cov=True) for m in (ours, theirs)), strict=True):
        assert_close(found, expected)
    assert_close(ours.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)


@pytest.mark.parametrize("estimator", [GPRegressor, GPClassifier])
def test_pipelines_searches_and_selection(estimator, X, Y):
    y = Y[:, 0] if estimator is GPRegressor else np.where(Y[:, 0] > 0, "high", "low")
    kernels = [k.SE(columns=[1, 3]), k.SE(columns=[0, 2])]
    pipeline = make_pipeline(StandardScaler(), estimator())
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__kernel": kernels}, cv=2).fit(X, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.85
    assert SelectFromModel(estimator()).fit(X, y).get_support(indices=True).tolist() == [0, 2]


def test_frames_with_text_and_gaps(X, Y):
    frame = pd.DataFrame({"u": X[:, 0], "side": np.where(X[:, 2] > 0, "right", "left")})
    targets = pd.DataFrame({"a": Y[:, 0], "b": np.where(X[:, 1] > 1, np.nan, Y[:, 1])})
    model = GPRegressor().fit(frame, targets)
    assert model.feature_names_in_.tolist() == ["u", "side"] and model.posterior_.data.output_names == ("a", "b")
    assert_close(model.predict(frame[["side", "u"]]), fastgp.fit(frame, targets).mean(frame))
    assert not hasattr(model.fit(X, Y[:, 0] > 0), "feature_names_in_")
    assert model.predict(X).dtype == float


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_the_classifier_is_the_direct_call(X, Y, edges):
    y = np.array(["c", "a", "b"])[np.digitize(Y[:, 0], edges)]
    model, direct = GPClassifier().fit(X, y), fastgp.fit(X, y).predict(X)
    found = model.predict_proba(X)
    assert_close(found if len(edges) > 1 else found[:, 1], direct.probabilities)
    assert np.array_equal(model.predict(X), direct.label)


def test_the_score_passes_over_gaps(rng):
    X = rng.uniform(0, 3, (30, 1))
    Y = np.column_stack([np.sin(X), np.cos(X)]) + 0.1 * rng.normal(size=(30, 2))
    Y[::3, 1] = np.nan
    model = GPRegressor().fit(X, Y)
    unexplained = np.nanmean((Y - model.predict(X)) ** 2, axis=0) / np.nanvar(Y, axis=0)
    assert model.score(X, Y) == pytest.approx(1 - unexplained.mean())


def test_several_labels_come_back_in_their_own_coding(rng):
    X = rng.normal(size=(40, 2))
    signs = np.sign(X).astype(int)
    assert np.mean(GPClassifier().fit(X, signs).predict(X) == signs) > 0.9


def test_a_kernels_parameters_can_be_set_and_searched(X, Y):
    assert GPRegressor().set_params(kernel__lengthscale=2).kernel.lengthscale == 2
    kernel = k.SE(1.0, columns=0) + k.Linear(1.0, columns=2)
    model = GPRegressor(kernel, noise=0.01, optimize=False)
    assert model.get_params()["kernel__0__lengthscale"] == 1 and model.set_params(**model.get_params()) is model
    search = GridSearchCV(model, {"kernel__0__lengthscale": [1e-3, 1.5, 1e3]}, cv=2).fit(X, Y[:, 0])
    assert search.best_estimator_.kernel_[0].lengthscale == 1.5 and kernel[0].lengthscale == 1
    with pytest.raises(ValueError, match="Invalid parameter 'kernel__0__length_scale'.*kernel__0__lengthscale"):
        model.set_params(kernel__0__length_scale=2)


def test_one_column_of_targets_gives_scikit_learns_shapes(X, Y):
    from sklearn.gaussian_process import GaussianProcessRegressor

    def shapes(model):
        results = [*model.predict(X[:3], return_std=True), *model.predict(X[:3], return_cov=True)]
        return [result.shape for result in (*results, model.predict(X[:3]), model.sample_y(X[:3], 2))]

    assert shapes(GPRegressor().fit(X, Y[:, :1])) == shapes(GaussianProcessRegressor(optimizer=None).fit(X, Y[:, :1]))


def test_arrays_may_hold_text(X, Y):
    frame = pd.DataFrame({"u": X[:, 0], "side": np.where(X[:, 2] > 0, "right", "left")})
    for table, array in (frame, frame.to_numpy()), (frame[["side"]], frame[["side"]].to_numpy(str)):
        assert_close(GPRegressor().fit(array, Y).predict(array), GPRegressor().fit(table, Y).predict(table))


@pytest.mark.parametrize("estimator", [GPRegressor, GPClassifier])
def test_rows_are_never_mispaired(estimator, X):
    frame, y = pd.DataFrame(X), pd.Series(X[:, 0] > 0)
    for method in estimator().fit, estimator().fit(frame, y).score:
        with pytest.raises(ValueError, match=r"give y.loc\[X.index\]"):
            method(frame.sort_values(0), y)


def test_what_comes_beside_the_values_reaches_the_model(X, Y, rng):
    offset, weights = X[:, 1], rng.uniform(0.5, 1.5, len(X))
    y = rng.poisson(np.exp(Y[:, 0] / 2 + offset))
    model = GPRegressor(likelihood="poisson").fit(X, y, sample_weight=weights, offset=offset)
    direct = fastgp.fit(X, y, likelihood="poisson", weights=weights, offset=offset)
    assert_close(model.predict(X, offset=offset), direct.mean(X, offset=offset))
    assert model.score(X, y, offset=offset) > 0.7
    limited = GPRegressor().fit(X, np.maximum(Y, 0), sample_weight=weights, censored=-1 * (Y < 0))
    assert limited.score(X, Y) > 0.8


def test_ordered_classes_keep_scikit_learns_order(X, Y):
    y = pd.Series(pd.Categorical.from_codes(np.digitize(Y[:, 0], [-1, 1]), ["low", "mid", "high"], ordered=True))
    model = GPClassifier().fit(X, y)
    assert model.classes_.tolist() == ["high", "low", "mid"] and model.score(X, y) > 0.9
    assert_close(model.predict_proba(X), fastgp.fit(X, y).predict(X).probabilities[:, [2, 0, 1]])
    with pytest.raises(ValueError, match="order is unknown"):
        GPClassifier(likelihood="ordinal").fit(X, y.astype(str))


def test_a_list_of_rows_may_hold_text():
    rows, y = [[0.5, "clay"], [1.5, "loam"], [None, "clay"], [2.0, "sand"]], [1.0, 2.0, 1.5, 0.0]
    model = GPRegressor(k.SE(1.0), noise=0.1, optimize=False)
    table = np.array(rows, dtype=object)
    assert_close(model.fit(rows, y).predict(rows), model.fit(table, y).predict(table))
