"""One small posterior of every kind that can be saved, and what is recorded about each.

`python tests/saved_models.py` writes the kinds that tests/saved lacks. A file there is never written again: it stands
for those that users hold.
"""

import json
from pathlib import Path

import numpy as np

import fastgp
from fastgp import GP, Fixed, Parameter, likelihoods, means, priors, solvers, warps
from fastgp import kernels as k

FOLDER = Path(__file__).parent / "saved"
ANSWERS = FOLDER / "answers.json"
N = 24


def answers(post):
    """What a user would ask of a loaded model, at points between its training rows."""
    found = post.predict(
        (post.data.X[:3] + post.data.X[6:9]) / 2 if not post.data.categorical_columns else post.data.X[:3]
    )
    classes = getattr(post, "classes", None)
    each = classes if isinstance(classes, list) else [classes]
    return {
        "kind": f"{post.data.input_names} {post.data.output_names} {[c if c is None else c.tolist() for c in each]}",
        "mean": np.asarray(getattr(found, "latent_mean", found.mean)).tolist(),
        "std": found.latent_std.tolist(),
        "log_likelihood": post.log_likelihood,
    }


def posteriors():
    import pandas as pd

    rng = np.random.default_rng(0)
    X = np.indices((6, 4)).reshape(2, -1).T / [2.0, 1.5]
    f = np.sin(2 * X[:, 0]) + X[:, 1] / 2
    Y = np.column_stack([3 + f, 6 - 2 * f, 4 + np.cos(2 * X[:, 1])]) + 0.2 * rng.normal(size=(N, 3))
    y, gaps = Y[:, 0], np.where(np.arange(3 * N).reshape(N, 3) % 7 == 5, np.nan, Y)
    yes, grade = y > np.median(y), np.digitize(y, np.quantile(y, [0.33, 0.67]))
    high = Y.mean(axis=0) < Y
    counts, words = rng.poisson(np.exp(1 + f)), np.array(["low", "middle", "élevé"])[grade]
    lengths = Parameter([1.0, 2.0], bounds=(np.array([0.1, 0.2]), np.inf), prior=priors.LogNormal(1.0, 2.0))
    table = pd.DataFrame(
        {
            "number": X[:, 0],
            "flag": np.arange(N) % 2 == 0,
            "côté": np.array(["left", "right", "=up"])[np.arange(N) % 3],
            "code": pd.Categorical(np.arange(N) % 4 * 10),
            "day": pd.date_range("2024-01-01", periods=N),
            "instant": pd.date_range("2024-01-01", periods=N, freq="7h", tz="Europe/Paris"),
            "wait": pd.to_timedelta(X[:, 1], unit="h"),
        }
    )

    def fit(values, inputs=X, **options):
        return fastgp.fit(inputs, values, **options)

    def updated(model, values):
        return model.fit(X[:-2], values[:-2]).update(X[-2:], values[-2:])

    long_X, long_Y, _ = fastgp.from_long(np.arange(N) // 2 / 3, ["oak", "ash"] * (N // 2), y)
    many = np.linspace(0, 5, 400)
    return {
        "default": fit(y),
        "default_outputs": fit(gaps),
        "one_column": fit(Y[:, :1], X[:, 0]),
        "conditioned": GP(k.SE(1.0), 0.1).condition(X, y),
        "average": fastgp.Posterior.averaging(
            [(0.7, GP(k.SE(1.0), 0.1).condition(X, y)), (0.3, GP(k.Matern32(2.0), 0.01, warp="log").condition(X, y))]
        ),
        "known_variance": fit(gaps, y_var=rng.uniform(0, 0.05, Y.shape), kernel=k.SE()),
        "rules": fit(
            y,
            kernel=k.Matern32(lengths, Fixed(2.0)),
            noise=Parameter(bounds=(None, 1.0), prior=priors.Gamma(2.0, 10.0)),
            mean=Parameter(3.0, prior=priors.Normal(3.0, 1.0)),
            max_memory=1e9,
        ),
        "at_a_bound": fit(f, kernel=k.SE(), noise=Parameter(bounds=(0.01, 1))),
        "kernel_matern": fit(y, kernel=k.Matern12(columns=0) * k.Matern32(columns=1) + k.Matern52(ard=False)),
        "kernel_shaped": fit(y, kernel=k.RationalQuadratic() + k.PoweredExponential(p=1.5)),
        "kernel_periodic": fit(y, kernel=k.Periodic(period=3.0, columns=0) + k.Categorical(columns=1)),
        "kernel_linear": fit(y, kernel=k.Linear() + k.Trend(origin=[1.0, 0.5]) + k.Constant() + k.SE()),
        "kernel_icm": fit(Y, kernel=k.ICM(k.SE()), noise="full"),
        "kernel_lmc": fit(gaps, kernel=k.ICM(k.SE(), rank=1) + k.ICM(k.Matern32(), rank=2), noise=0.05),
        "kernel_groups": fit(gaps, kernel=k.ICM(k.SE(), outputs=[1, 0]) + k.Independent(k.SE(), outputs=[2])),
        "kernel_independent": fit(gaps, kernel=k.Independent([k.SE(), k.Matern32(), k.Matern52()])),
        "kernel_convolved": fit(gaps, kernel=k.Convolved()),
        "kernel_latent_outputs": fit(gaps, kernel=k.LatentOutputs(k.SE())),
        "kernel_for_all_outputs": GP(k.Independent(k.SE(1.0)), 0.1).condition(X, Y),
        "mean_constant": fit(y, kernel=k.SE(), mean=means.Constant()),
        "mean_linear": fit(Y, kernel=k.SE(), mean=means.Linear()),
        "warp_log": fit(y, warp="log"),
        "warp_boxcox": fit(gaps, kernel=k.SE(), warp="boxcox"),
        "warp_boxcox_given": fit(y, kernel=k.SE(), warp=warps.BoxCox(Fixed(0.5), 2.0)),
        "warp_yeojohnson_ranks": fit(y - 4, kernel=k.Additive(k.Matern32()), warp="yeojohnson", input_warp="ranks"),
        "warp_logit_log": fit(y / y.max(), kernel=k.SE(), warp="logit", input_warp="log"),
        "warp_rescaled": fit(y, kernel=k.SE(), input_warp=warps.Rescaled([2.0, 0.5])),
        "solver_dense": fit(gaps, kernel=k.SE(), solver=solvers.Dense()),
        **{
            f"solver_kronecker_{method}": fit(gaps, kernel=k.SE(), solver=solvers.Kronecker(method))
            for method in ("auto", "cholesky", "band", "eigen")
        },
        "solver_grid": fit(Y, kernel=k.SE(), solver=solvers.Grid()),
        "solver_conjugate_gradients": fit(gaps, kernel=k.SE(), solver=solvers.ConjugateGradients(256, 3)),
        "solver_vecchia": fit(gaps, kernel=k.SE(), solver=solvers.Vecchia(40, 60)),
        "solver_inducing_count": fit(y, kernel=k.SE(), solver=solvers.Inducing(20)),
        "solver_inducing_points": fit(Y, kernel=k.SE(), solver=solvers.Inducing(X[::2])),
        **{
            f"named_{name}": fit(Y, kernel=k.SE(), solver=name)
            for name in ("exact", "dense", "kronecker", "grid", "conjugate_gradients", "vecchia", "inducing")
        },
        **{f"named_{name}": fit(yes, solver=name) for name in ("laplace", "ep", "variational")},
        "named_kronecker_labels": fit(high, kernel=k.SE(), solver="kronecker"),
        "solver_laplace": fit(yes, solver=solvers.Laplace()),
        "solver_laplace_kronecker": fit(high, kernel=k.SE(), solver=solvers.Laplace(kronecker=True)),
        "solver_ep": fit(yes, solver=solvers.ExpectationPropagation()),
        "solver_variational_count": fit(yes, solver=solvers.Variational(20, 10, 100)),
        "solver_variational_points": fit(words, solver=solvers.Variational(X[::2])),
        "labels_boolean": fit(yes),
        "labels_text": fit(np.where(yes, "oui", "non")),
        "labels_logit": fit(2 * yes + 5, likelihood=likelihoods.Bernoulli("logit", classes=[7, 5])),
        "labels_three": fit(words),
        "labels_numbers": fit(2.0 * grade, likelihood="categorical", kernel=k.Independent(k.SE()), solver="laplace"),
        "labels_several": fit(np.where(np.isnan(gaps), np.nan, high), likelihood="bernoulli"),
        "labels_and_numbers": fit({"size": y, "sick": yes, "side": np.where(Y[:, 2] > 4, "left", "right")}),
        "likelihood_poisson": fit(counts, likelihood="poisson"),
        "likelihood_negative_binomial": fit(counts, likelihood="negative_binomial"),
        "likelihood_student_t": fit(y, likelihood="student_t"),
        "likelihood_gaussian_named": fit(y, likelihood="gaussian"),
        "likelihood_gaussian": fit(y, likelihood=likelihoods.Gaussian(), solver="laplace"),
        "likelihood_list": fit(np.column_stack([y, counts]), likelihood=["gaussian", "poisson"]),
        "likelihood_binomial": GP(likelihood="binomial").fit(X, counts, trials=counts + grade, offset=X[:, 1] / 4),
        "likelihood_ordinal": fit(np.digitize(y, np.quantile(y, [0.2, 0.5, 0.7])), likelihood="ordinal"),
        "censored": GP(warp="log").fit(X, np.minimum(y, 5), censored=y > 5),
        "weights_and_offset": GP(k.SE()).fit(X, gaps, weights=0.5 + grade / 2, offset=Y[::-1] / 4),
        "mean_columns": fit(y, table[["number", "côté"]], mean=means.Linear(columns="number")),
        "solver_sites_on_vecchia": fit(yes, solver=solvers.ExpectationPropagation(solvers.Vecchia(10))),
        "matrix": fastgp.MatrixGP().fit(X, Y),
        "matrix_student": fastgp.MatrixGP(k.SE(), df=5).fit(X, Y),
        "orthogonal": fastgp.OrthogonalMixing().fit(X, Y),
        "orthogonal_gaps": fastgp.OrthogonalMixing(k.SE(), rank=2).fit(X, gaps),
        "autoregressive": fastgp.Autoregressive().fit(X, gaps),
        "autoregressive_warped": fastgp.Autoregressive(k.SE(), order=[2, 0, 1], warp="log").fit(X, Y),
        "updated": GP(k.Matern32(1.0), 0.1).condition(many, np.sin(many)).update([1.1, 6.0], [0.9, -0.2], [0.1, 0.2]),
        "updated_off_the_grid": fit(Y, kernel=k.SE(), solver="grid").update([[0.3, 0.4]], [[3.7, np.nan, 4.7]]),
        "updated_labels": updated(GP(), yes),
        "updated_warped": updated(GP(warp="log"), y),
        "updated_student": updated(fastgp.MatrixGP(df=5), Y),
        "updated_category": fit(y, table[["number", "côté"]]).update({"number": [1.0], "côté": ["down"]}, [3.0]),
        "table": fit(pd.DataFrame(gaps[:, :2], columns=["grain", "straw"]), table),
        "table_named_columns": fit(
            {"a": y, "b": Y[:, 1]}, table, kernel=k.ICM(k.SE(columns="number") * k.Categorical(columns="côté"))
        ),
        "table_unnamed": fit(y, np.datetime64("2024-01-01") + np.arange(N)),
        "long_form": fit(long_Y, long_X),
        "uncertain": fit(y, kernel=k.Matern32()),
        "uncertain_outputs": fit(gaps, kernel=k.ICM(k.SE())),
        "noise_varying": fit(y + X[:, 0] ** 2 * np.cos(7.0 * np.arange(N)) / 3, noise="varying"),
        "wild_value": fit(np.where(np.arange(N) == 9, -999.0, y)),
        "missing_inputs": fit(y, np.where(np.arange(2 * N).reshape(N, 2) % 11 == 10, np.nan, X), effort="quick"),
    }


if __name__ == "__main__":
    recorded = json.loads(ANSWERS.read_text()) if ANSWERS.exists() else {}
    for name, posterior in posteriors().items():
        if name not in recorded:
            posterior.save(FOLDER / f"{name}.fastgp")
            recorded[name] = answers(posterior)
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in recorded.items())
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
