"""Default classifiers, from raw data to learned parameters, with their errors and log loss on held-out rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Target, Work, at_most, faster, load, memory_under
from bench.harness.suite import Outcome, Outcomes
from fastgp.arrays import Array

Predictor = Callable[[Array], Array]  # each class's probability, (n*, classes)
Fitter = Callable[[Array, Array], Predictor]


def _split(name: str) -> list[Array]:
    """X, X_test, y and y_test, with the classes numbered from 0."""
    if name in ("wine", "digits"):
        from sklearn import datasets, model_selection

        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return model_selection.train_test_split(X, y, test_size=0.5, random_state=0, stratify=y)
    if name == "blobs":
        rng = np.random.default_rng(0)
        y = rng.integers(12, size=2300)
        X = rng.normal(size=(2300, 10)) + 0.8 * rng.normal(size=(12, 10))[y]
        return [X[:300], X[300:], y[:300], y[300:]]
    if name.isdigit():
        rng, rows = np.random.default_rng(0), int(name)
        X = rng.normal(size=(rows + 5000, 6))
        y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > rng.normal(size=len(X))
        return [X[:rows], X[rows:], y[:rows] * 1, y[rows:] * 1]
    frame = load(name)
    test = (frame.pop("split") == "test").to_numpy()
    X, y = frame.iloc[:, :-1].to_numpy(float), np.unique(frame.iloc[:, -1], return_inverse=True)[1]
    return [X[~test], X[test], y[~test], y[test]]


def _scores(probabilities: Array, truth: Array) -> dict[str, float]:
    chosen = np.maximum(probabilities[np.arange(len(truth)), truth], 1e-15)
    return {"log loss": float(-np.log(chosen).mean()), "errors": int(np.sum(probabilities.argmax(axis=1) != truth))}


def _both_classes(later: Array) -> Array:
    return later if later.ndim == 2 else np.column_stack([1 - later, later])


def contender(make_fitter: Callable[[], Fitter], standardise: bool = False) -> Callable[..., Work]:
    def set_up(name: str) -> Work:
        fit, (X, X_test, y, y_test) = make_fitter(), _split(name)
        if standardise:
            centre, spread = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
            X, X_test = (X - centre) / spread, (X_test - centre) / spread
        return Work(lambda: fit(X, y), lambda predict: _scores(_both_classes(predict(X_test)), y_test))

    return set_up


def with_fastgp() -> Fitter:
    def fit(X: Array, y: Array) -> Predictor:
        posterior = fastgp.fit(X, y, likelihood="categorical" if y.max() > 1 else "bernoulli", effort="quick")
        return lambda Z: posterior.predict(Z).probabilities

    return fit


def with_sklearn() -> Fitter:
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    def fit(X: Array, y: Array) -> Predictor:
        d = X.shape[1]
        lengths: Any = np.full(d, np.sqrt(d)) if X.size < 20_000 else np.sqrt(d)
        return GaussianProcessClassifier(1.0 * kernels.RBF(lengths)).fit(X, y).predict_proba

    return fit


def with_gpy() -> Fitter:
    import GPy

    def fit(X: Array, y: Array) -> Predictor:
        d = X.shape[1]
        kernel = GPy.kern.RBF(d, lengthscale=np.full(d, np.sqrt(d)), ARD=True)
        model = GPy.models.GPClassification(X, y[:, None].astype(float), kernel)
        model.optimize()
        return lambda Z: model.predict(Z)[0][:, 0]

    return fit


def rare_label(together: bool) -> Callable[..., Work]:
    """A label seen 30 times, beside one seen 400 times whose latent function correlates with it at 0.9."""

    def set_up(repeats: int) -> Work:
        problems = []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            X = rng.uniform(-2, 2, (1400, 2))
            waves = np.cos(X @ rng.normal(0, 1.3, (2, 200)) + rng.uniform(0, 2 * np.pi, 200))
            latent = 0.3 * waves @ rng.normal(size=(200, 2)) @ [[1, 0.9], [0, np.sqrt(1 - 0.9**2)]]
            labels = 1.0 * (latent > rng.normal(size=latent.shape))
            labels[30:400, 1] = np.nan
            problems.append((X, labels))

        def run() -> list[Any]:
            kept = (slice(400), slice(None)) if together else (slice(30), slice(1, 2))
            return [fastgp.fit(X[kept[0]], labels[kept], likelihood="bernoulli") for X, labels in problems]

        def judge(posteriors: list[Any]) -> dict[str, float]:
            pairs = zip(posteriors, problems, strict=True)
            later = np.concatenate([posterior.predict(X[400:]).probabilities[:, -1] for posterior, (X, _) in pairs])
            return _scores(_both_classes(later), np.concatenate([Y[400:, 1] for _, Y in problems]).astype(int))

        return Work(run, judge)

    return set_up


def _log_loss_within(share: float, text: str) -> Target:
    def is_met(ours: Outcome, others: Outcomes) -> bool | None:
        losses = [other.scores["log loss"] for other in others.values() if other.scores]
        return ours.scores["log loss"] <= share * min(losses) if losses else None

    return Target(text, is_met)


BINARY = [faster(10), _log_loss_within(1.02, "log loss within 2% of the best")]
LOWEST = [_log_loss_within(1.0, "the lowest log loss")]
PEERS = ("scikit-learn", "GPy")

TABLES = [
    Table(
        "Quick classifier",
        {
            "fastgp": contender(with_fastgp),
            "scikit-learn": contender(with_sklearn, standardise=True),
            "GPy": contender(with_gpy, standardise=True),
        },
        [
            Case("simulated, 100 × 6", {"name": "100"}, [faster(10)], quick=True),
            Case("simulated, 1000 × 6", {"name": "1000"}, [faster(10)], skip=("GPy",), limit=90),
            Case("pima_ripley, 200 × 7", {"name": "pima_ripley"}, BINARY),
            Case("ionosphere, 200 × 34", {"name": "ionosphere"}, BINARY),
            Case("crabs, 80 × 6", {"name": "crabs"}, [at_most("errors", 6)]),
            Case("wine, 89 × 13, 3 classes", {"name": "wine"}, LOWEST, skip=("GPy",)),
            Case("simulated, 300 × 10, 12 classes", {"name": "blobs"}, LOWEST, skip=("GPy",), limit=90),
            Case("digits, 898 × 64, 10 classes", {"name": "digits"}, LOWEST, skip=("GPy",), limit=150),
            Case("simulated, 200,000 × 6", {"name": "200000"}, [memory_under(2e9)], skip=PEERS, limit=120),
        ],
        "The peers get standardised data and an ARD squared exponential, but on digits scikit-learn gets an isotropic "
        "one, to finish in time. scikit-learn uses Laplace's method and GPy uses EP.",
    ),
    Table(
        "A label seen 30 times",
        {"fastgp": rare_label(together=True), "fastgp, that label alone": rare_label(together=False)},
        [Case("beside one seen 400 times, five draws", {"repeats": 5}, [_log_loss_within(0.85, "log loss 15% lower")])],
    ),
]
