"""Labels, counts and outliers through the public interface."""

import io
import pickle
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from contract import assert_close
from scipy import stats

import fastgp
from fastgp import GP, Fixed, naive, solvers
from fastgp import kernels as k
from fastgp import likelihoods as lk
from fastgp.data.dataset import Data
from fastgp.parameters import parameter
from fastgp.selection.schedule import balanced_sample

DRAW = np.random.default_rng(4)
X, NEW = DRAW.normal(size=(90, 2)), DRAW.normal(size=(300, 2))


def truth(points):
    return 2 * np.sin(1.5 * points[:, 0]) + 0.5


SCORE = truth(X) + 0.5 * DRAW.normal(size=len(X))
FLAGS, COUNTS = SCORE > 0, DRAW.poisson(np.exp(truth(X)))
GRADES = np.array(["a", "b", "c"])[np.digitize(SCORE, [-0.5, 1.5])]


def test_every_kind_of_label_gives_the_same_probabilities():
    expected = fastgp.fit(X, FLAGS).predict(NEW)
    assert expected.label.dtype == bool and np.mean(expected.label == (truth(NEW) > 0)) > 0.9
    words = np.where(FLAGS, "yes", "no")
    for labels, likelihood in [
        (words, None),
        (words.tolist(), None),
        (FLAGS.tolist(), None),
        (2 * FLAGS - 1, "bernoulli"),
    ]:
        post = fastgp.fit(X, labels, likelihood=likelihood)
        assert list(post.classes) == sorted(set(labels))
        assert_close(post.predict(NEW).probabilities, expected.probabilities)
        assert np.array_equal(post.predict(NEW).label, post.classes[expected.label * 1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_tables_of_labels_with_gaps(library):
    tables = pytest.importorskip(library)
    words = [None if row % 9 == 0 else str(grade) for row, grade in enumerate(GRADES)]
    category = "category" if library == "pandas" else tables.Categorical
    series = tables.Series(name="grade", dtype=category, **{"data" if library == "pandas" else "values": words})
    seen, gp = np.arange(len(X)) % 9 > 0, GP(k.SE(1.0, 4.0))
    prediction = gp.condition(X, series).predict(NEW)
    assert_close(prediction.probabilities, gp.condition(X[seen], GRADES[seen]).predict(NEW).probabilities, 1e-4)
    assert list(prediction.to_frame(library).columns) == ["grade_label", *(f"grade_probability_{c}" for c in "abc")]
    flags = [None if word is None else bool(flag) for word, flag in zip(words, FLAGS, strict=True)]
    post = fastgp.fit(X, tables.DataFrame({"level": SCORE, "flag": flags}))
    assert [type(part) for part in post.gp.likelihood.likelihoods] == [lk.Gaussian, lk.Bernoulli]
    informed = post.predict(NEW[:2], given=tables.DataFrame({"level": [3.0, -2.0]}))
    assert informed.mean[:, 0].tolist() == [3.0, -2.0] and informed.label[0, 0] is None
    assert {"level_mean", "flag_label", "flag_probability"} < set(informed.columns())


def test_inputs_that_are_all_categories():
    post = fastgp.fit({"grade": GRADES}, FLAGS)
    assert post.predict({"grade": ["a", "c"]}).label.tolist() == [False, True]


def test_outputs_keep_their_own_classes():
    Y = np.column_stack([np.where(FLAGS, "yes", "no"), np.where(SCORE > 1, "low", "high")])
    post = fastgp.fit(X, Y)
    assert [list(own) for own in post.classes] == [["no", "yes"], ["high", "low"]]
    assert np.mean(post.predict(X).label == Y) > 0.85 and post.output_correlation()[0, 1] > 0.5


FITS = {
    "binary": (FLAGS, {}),
    "classes": (GRADES, {}),
    "softmax by laplace": (GRADES, {"solver": "laplace"}),
    "counts": (COUNTS, {"likelihood": "negative_binomial"}),
    "outliers": (SCORE, {"likelihood": "student_t"}),
    "mixed": (np.column_stack([SCORE, FLAGS]), {"likelihood": ["gaussian", "bernoulli"]}),
    "kronecker": (np.column_stack([SCORE > 1, FLAGS]), {"solver": "kronecker"}),
    "sparse": (FLAGS, {"solver": solvers.Variational(points=15, batch=32, rows=60)}),
    "leave one out": (FLAGS, {"objective": "loo"}),
}


@pytest.fixture(scope="module", params=FITS)
def fitted(request):
    Y, options = FITS[request.param]
    return fastgp.fit(X, Y, **options), Y, options


def test_results_survive_saving_and_do_not_depend_on_the_batch(fitted):
    post, file = fitted[0], io.BytesIO()
    whole = post.predict(NEW[:20])
    post.save(file)
    file.seek(0)
    for copy in (fastgp.load(file), pickle.loads(pickle.dumps(post))):
        assert np.array_equal(copy.predict(NEW[:20]).mean, whole.mean)
    assert_close(post.predict(NEW[7:8]).mean, whole.mean[7:8])
    assert post.converged and not post.exact and post.solver in str(post)
    assert whole.std.shape == whole.latent_std.shape == whole.mean.shape == post.sample(NEW[:20], 2).shape[1:]
    assert_close(post.latent_mean(NEW[:20]), whole.latent_mean)
    assert list(post.selected_inputs(0.3)) == [0]


def test_update_and_leave_one_out_agree_with_conditioning(fitted):
    post, Y, _ = fitted
    rest = post.gp.condition(X[:-1], Y[:-1])
    assert_close(rest.update(X[-1:], Y[-1:]).mean(NEW[:5]), post.mean(NEW[:5]))
    assert_close(post.loo().mean[-1:], rest.mean(X[-1:]), 0.03)


@pytest.mark.parametrize("Y", [FLAGS, GRADES])
def test_units_and_origin_do_not_matter(Y):
    def moved(points):
        return points * [5000, 0.001] + [1e9, -3]

    expected = fastgp.fit(X, Y).predict(NEW).probabilities
    assert_close(fastgp.fit(moved(X), Y).predict(moved(NEW)).probabilities, expected, 1e-3)


@pytest.mark.parametrize("Y", [FLAGS, GRADES])
def test_the_leave_one_out_objective_raises_that_score(Y):
    by_evidence, by_loo = (fastgp.fit(X, Y, solver="variational", objective=name) for name in ("evidence", "loo"))
    assert by_loo.loo().log_density(Y).sum() > by_evidence.loo().log_density(Y).sum()


def test_trend_is_a_linear_kernel_about_its_origin():
    trend, linear = k.Trend([0.5, 2.0], 1.3, origin=[4.0, -1.0]), k.Linear([0.5, 2.0], 1.3)
    found, expected = GP(trend, 0.1).condition(X, SCORE), GP(linear, 0.1).condition(X - [4, -1], SCORE)
    assert_close(found.log_likelihood, naive.log_likelihood(expected.gp, X - [4, -1], SCORE))
    assert_close(found.gradient(NEW).latent_std, expected.gradient(NEW - [4, -1]).latent_std)


@pytest.mark.parametrize("solver", ["auto", "laplace", "variational"])
@pytest.mark.parametrize(
    ("rows", "threshold"), [(100, 0.0), (300, np.sort(NEW[:, 0])[-4])], ids=["separable", "three positives"]
)
def test_separable_and_unbalanced_labels(solver, rows, threshold):
    y = NEW[:rows, 0] > threshold
    post = fastgp.fit(NEW[:rows], y, solver=solver)
    found = post.predict(NEW[:rows]).probabilities
    assert post.converged and 0 <= found.min() <= found.max() <= 1 and found[y].min() > np.median(found[~y])
    assert abs(found.mean() - y.mean()) < (0.04 if solver == "laplace" else 0.02)


def test_a_rare_label_borrows_from_a_common_one(rng):
    points = rng.uniform(-2, 2, (1000, 2))
    Y = (2.5 * np.sin(2 * points[:, [0]]) * np.cos(points[:, [1]]) > [0, 0.3] + 0.7 * rng.normal(size=(1000, 2))) * 1.0
    Y[30:400, 1] = np.nan
    together = fastgp.fit(points[:400], Y[:400], likelihood="bernoulli").log_predictive_density(points[400:], Y[400:])
    alone = fastgp.fit(points[:30], Y[:30, 1], likelihood="bernoulli").log_predictive_density(points[400:], Y[400:, 1])
    assert -together[:, 1].mean() < -0.8 * alone.mean()


def test_student_t_ignores_outliers():
    spoilt = np.where(np.arange(len(X)) % 10 == 0, 1e4, SCORE)
    assert np.abs(fastgp.fit(X, spoilt, likelihood="student_t").mean(NEW) - truth(NEW)).mean() < 0.3


def test_noise_passes_to_the_likelihood_with_its_rule():
    gp = GP(k.SE(), noise=Fixed([0.3, 9.0]), likelihood=["student_t", "bernoulli"])
    assert "noise" not in gp.parameters
    assert gp.fit(X, np.column_stack([SCORE, FLAGS])).gp.parameters["likelihood.0.noise"] == 0.3
    assert GP(k.SE(1.0), likelihood=lk.Gaussian(0.3)).condition(X, FLAGS).exact


def test_large_data_goes_to_minibatches_in_bounded_memory(rng):
    many = rng.normal(size=(40_000, 1))
    y = truth(many) > rng.normal(size=len(many))
    tracemalloc.start()
    post = GP(k.SE(1.0, 4.0)).condition(many, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert post.solver == "variational" and post.converged and peak < 100e6
    assert np.abs(post.latent_mean(X[:, :1]) - truth(X)).mean() < 0.05


def test_large_counts_get_the_inducing_points_that_they_need(rng):
    points = rng.uniform(-2, 2, (300, 2))
    y, gp = rng.poisson(np.exp(12 + truth(points))), GP(k.Matern52([6.0, 30.0], 50.0), mean=12.0, likelihood="poisson")
    sparse = gp.replace(solver=solvers.Variational(points=290))
    assert abs(sparse.log_likelihood(points, y) - gp.log_likelihood(points, y)) < 30


@pytest.mark.parametrize(("frequency", "solver"), [(0.2, "variational"), (3.0, "ep")])
def test_a_fit_leaves_inducing_points_that_miss_too_much(frequency, solver, monkeypatch):
    monkeypatch.setattr("fastgp.inference.choice.DENSE_FLOPS", 0)
    monkeypatch.setattr("fastgp.inference.choice.INDUCING_POINTS", 32)
    y = np.sin(frequency * NEW).prod(axis=1) + (frequency < 1) * NEW[:, 0] > 0.1 * np.cos(np.arange(300.0) ** 2)
    post = fastgp.fit(NEW, y, kernel=k.SE())
    assert post.solver == pickle.loads(pickle.dumps(post)).solver == solver


@dataclass(frozen=True, eq=False, repr=False)
class Dispersed(lk.Likelihood):
    """The negative binomial, as a user would write it."""

    dispersion: float = parameter("positive")
    log_concave = True

    def log_density(self, y, f):
        return stats.nbinom.logpmf(y, 1 / self.dispersion, 1 / (1 + self.dispersion * np.exp(f)))


@pytest.mark.parametrize("solver", ["laplace", "ep", "variational"])
def test_a_log_density_is_a_whole_likelihood(solver):
    own, built_in = (GP(k.SE(1.0), likelihood=kind(0.3), solver=solver) for kind in (Dispersed, lk.NegativeBinomial))
    found, expected = (gp.log_likelihood_and_gradient(X[:30], COUNTS[:30]) for gp in (own, built_in))
    assert_close(found[0], expected[0], 1e-5)
    assert_close(found[1]["likelihood.dispersion"], expected[1]["likelihood.dispersion"], 1e-3)
    assert own.fit(X[:30], COUNTS[:30]).log_likelihood > found[0]


def test_learning_rows_keep_a_rare_class_without_bias():
    y = (np.arange(50_000) < 40)[:, None] * 1.0
    rows = balanced_sample(Data(y, y), [True], 2000)
    assert rows.n <= 2000 and rows.Y.sum() == 40
    assert np.average(rows.Y[:, 0], weights=rows.repeats) == pytest.approx(y.mean(), rel=0.01)


@pytest.mark.parametrize(
    ("Y", "options", "message"),
    [
        (np.ones(90, dtype=bool), {}, "only one class, True"),
        ([None] * 90, {"likelihood": "bernoulli"}, "no observed label"),
        (COUNTS - 1, {"likelihood": "poisson"}, "has -1 at row .*whole numbers"),
        (SCORE**2, {"likelihood": "negative_binomial"}, "at row 0; expected counts"),
        (GRADES, {"likelihood": "bernoulli"}, "3 classes"),
        (SCORE, {"likelihood": "categorical"}, "at row 0, which is no class"),
        (GRADES, {"likelihood": "poisson"}, "has text"),
        (np.column_stack([GRADES, GRADES]), {"likelihood": "categorical"}, "takes one column"),
        (GRADES, {"likelihood": lk.Categorical(["a", "b", "d"])}, "has 'c' at row"),
        (FLAGS[:50], {}, "X has 90 rows"),
        (FLAGS, {"likelihood": "binary"}, "likelihood is 'binary'"),
        (FLAGS, {"likelihood": ["bernoulli"] * 2}, "2 entries but Y has 1"),
        (FLAGS, {"noise": 0.1}, "noise has no meaning"),
        (FLAGS, {"y_var": 0.1}, "y_var needs"),
        (FLAGS, {"warp": "log"}, "warp needs"),
        (FLAGS, {"solver": "grid"}, "cannot take this likelihood"),
        (GRADES, {"solver": "vecchia"}, "cannot take the categorical"),
        (SCORE, {"likelihood": "student_t", "solver": "vecchia"}, "needs log-concave"),
        (FLAGS, {"solver": "ep", "objective": "loo"}, "needs solver='variational'"),
        (FLAGS, {"solver": "ep", "max_memory": 1000}, "the ep solver"),
        (GRADES, {"solver": "ep"}, "not categorical"),
        (GRADES, {"kernel": k.ICM()}, "cannot correlate"),
        (SCORE, {"likelihood": "student_t", "solver": "kronecker"}, "Kronecker solver needs"),
        (SCORE, {"likelihood": lambda y, f: 0.0}, "gave shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(Y, options, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        fastgp.fit(X, Y, **options)


@pytest.mark.parametrize(
    ("name", "score", "most"), [("pima_ripley", "loss", 0.448), ("ionosphere", "loss", 0.24), ("crabs", "errors", 6)]
)
def test_real_data(read_data, name, score, most):
    table = read_data(f"{name}.csv")
    *inputs, label, _ = table.dtype.names
    points, test = np.column_stack([table[column] for column in inputs]), table["split"] == "test"
    found = fastgp.fit(points[~test], table[label][~test], likelihood="bernoulli").predict(points[test])
    answers = table[label][test]
    assert {"loss": -found.log_density(answers).mean(), "errors": np.sum(found.label != answers)}[score] <= most
