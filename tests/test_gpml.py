import numpy as np
import pytest
from conftest import DATA
from problems import INPUT_KERNELS, inputs

from fastgp import GP, Fixed, means
from fastgp import kernels as k
from fastgp.gpml import from_gpml, to_gpml


def reference(name):
    path = DATA.parent / "reference" / name
    if not path.exists():
        pytest.skip(f"{name} is not in a folder 'reference' beside FASTGP_DATA")
    return np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)


def test_published_quick_start():
    x, y = reference("gpml_quickstart.csv")
    gp = from_gpml("covSEiso", {"cov": [0, 0], "lik": -1}, d=1)
    assert -gp.log_likelihood(x, y) == pytest.approx(16.457002, abs=1e-6)
    posterior = gp.fit(x, y, priors=False, tolerance=1e-10)
    cov, hyp = to_gpml(posterior.gp)
    assert (cov, hyp["mean"].size) == ("covSEiso", 0)
    assert [*hyp["cov"], hyp["lik"]] == pytest.approx([-0.6352, -0.1045, -2.3824], abs=1e-4)
    assert -posterior.log_likelihood == pytest.approx(-2.782130, abs=1e-6)


def test_published_demo():
    x, y = reference("gpml_demo.csv")
    hyp = {"mean": [0.5, 1], "cov": np.log([0.25, 1]), "lik": np.log(0.1)}
    for mean in (None, ["meanSum", ["meanLinear", "meanConst"]]):
        gp = from_gpml(["covMaterniso", 3], hyp, 1, mean)
        assert -gp.log_likelihood(x, y) == pytest.approx(11.970632, abs=1e-6)
    posterior = from_gpml("covSEiso", {"cov": [0, 0], "lik": np.log(0.1)}, 1).fit(x, y, priors=False, tolerance=1e-10)
    assert -posterior.log_likelihood == pytest.approx(14.131091, abs=1e-6)
    assert np.sqrt(posterior.gp.noise) == pytest.approx(0.149188, abs=1e-5)


# Each function between the points (0.3, −1) and (1.1, 0.5), with its vector before the logs.
R2 = (0.8 / 2) ** 2 + (1.5 / 3) ** 2
T = np.sqrt(5 * R2)
FORMULAS = [
    ("covSEard", [2, 3, 1.5], 1.5**2 * np.exp(-R2 / 2)),
    (("@covSEiso",), [2, 1.5], 1.5**2 * np.exp(-(0.8**2 + 1.5**2) / 8)),
    (["covMaternard", 1], [2, 3, 1.5], 1.5**2 * np.exp(-np.sqrt(R2))),
    (("covMaternard", 5), [2, 3, 1.5], 1.5**2 * (1 + T + T**2 / 3) * np.exp(-T)),
    ("covRQard", [2, 3, 1.5, 0.7], 1.5**2 * (1 + R2 / 1.4) ** -0.7),
    (["covMask", [1, "covPeriodic"]], [2, 3, 1.5], 1.5**2 * np.exp(-2 * np.sin(np.pi * 0.8 / 3) ** 2 / 4)),
    (["covMask", [0, 1], "covLINiso"], [2], -0.5 / 4),
    ("covLINard", [2, 3], 0.33 / 4 - 0.5 / 9),
    (["covProd", ["covConst", ["covSum", ["covConst", "covSEard"]]]], [2, 3, 2, 3, 1], 4 * (9 + np.exp(-R2 / 2))),
]


@pytest.mark.parametrize(("cov", "vector", "expected"), FORMULAS)
def test_formulas(cov, vector, expected):
    gp = from_gpml(cov, {"cov": np.log(vector)[:, None], "lik": [np.log(0.2)]}, d=2)
    assert gp.kernel([[0.3, -1]], [[1.1, 0.5]]).item() == pytest.approx(expected, rel=1e-13)
    assert gp.noise == pytest.approx(0.04)


def test_white_noise_joins_the_likelihood():
    cov, vector = ["covSum", ["covConst", ["covSum", ["covNoise", "covSEiso"]]]], np.log([2, 0.3, 5, 7])
    gp = from_gpml(cov, {"cov": vector, "lik": np.log(0.4)}, 1)
    assert list(gp.parameters.values()) == pytest.approx([4, 5, 49, 0.25, 0])
    assert from_gpml(cov, {"cov": vector}, 1).noise == pytest.approx(0.09)


def test_only_what_gpml_learns_is_free():
    hyp = {"cov": [0.0], "lik": 0}
    assert from_gpml("covLINiso", hyp, 2).kernel.is_fixed("variance")
    assert from_gpml("covConst", hyp, 2).is_fixed("mean")
    assert not from_gpml("covConst", hyp | {"mean": 0}, 2).is_fixed("mean")
    assert from_gpml("covConst", hyp | {"mean": 3}, 1, "meanLinear").mean.is_fixed("intercept")
    mean = from_gpml("covConst", hyp | {"mean": [1, 2, 3]}, 2, ["meanSum", ["meanConst", "meanLinear"]]).mean
    assert (mean.intercept, *mean.slope) == (1, 2, 3)


@pytest.mark.parametrize("mean", [None, Fixed(0), 0.4, means.Constant(0.4), means.Linear([1, 2, 3])])
@pytest.mark.parametrize("name", ["se", "matern32", "rational quadratic", "periodic shared", "linear", "composite"])
def test_round_trip(name, mean, rng):
    gp, X, y = GP(INPUT_KERNELS[name], noise=0.2, mean=mean), inputs(rng, 12), rng.normal(size=12)
    assert from_gpml(*to_gpml(gp), d=3).log_likelihood(X, y) == pytest.approx(gp.log_likelihood(X, y), rel=1e-12)


def test_a_default_fit_converts(rng):
    X = rng.normal(size=(30, 2))
    posterior = GP().fit(X, y := np.sin(X[:, 0]) + 0.1 * rng.normal(size=30))
    assert from_gpml(*to_gpml(posterior.gp), d=2).log_likelihood(X, y) == pytest.approx(posterior.log_likelihood)


def test_a_wrong_length_lists_each_entry():
    with pytest.raises(ValueError) as caught:
        from_gpml(["covSum", ["covRQard", "covNoise"]], {"cov": [0, 0], "lik": 0}, d=2)
    assert str(caught.value).split("\n  ") == [
        "hyp['cov'] has 2 values; expected 5:",
        "1. covRQard log(ell_1)",
        "2. covRQard log(ell_2)",
        "3. covRQard log(sf)",
        "4. covRQard log(alpha)",
        "5. covNoise log(sf)",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cov": "covNNone"}, "'covNNone'; expected one of covSEiso"),
        ({"cov": "covMaterniso"}, r"expected \['covMaterniso', 1\]"),
        ({"cov": ["covProd", ["covConst", "covNoise"]]}, "covNoise inside covProd"),
        ({"cov": ["covSum", ["covNoise", "covNoise"]]}, "only noise"),
        ({"cov": "covSum"}, "expected a list such as"),
        ({"cov": ["covMask", [[4], "covSEiso"]]}, "positions from 1 to 3"),
        ({"hyp": {"cov": [0, 0]}}, r"hyp\['lik'\] has 0 values"),
        ({"hyp": {"cov": [0, 0], "lik": 0, "mean": [1, 2]}}, "expected 4:\n  1. meanLinear c_1"),
        ({"hyp": {"covs": [0, 0]}}, "field 'covs'"),
        ({"mean": "meanPoly"}, "expected meanZero"),
        ({"lik": "likErf"}, "expected 'likGauss'"),
        ({"d": 0}, "d is 0"),
    ],
)
def test_refusals_coming_in(changes, message):
    with pytest.raises(ValueError, match=message):
        from_gpml(**{"cov": "covSEiso", "hyp": {"cov": [0, 0], "lik": 0}, "d": 3} | changes)


@pytest.mark.parametrize(
    ("gp", "message"),
    [
        (GP(k.SE(), noise=0.1), "kernel.lengthscale is not set"),
        (GP(k.SE(1.0), noise=[0.1, 0.2]), "several outputs"),
        (GP(k.ICM(k.SE(1.0), np.eye(2)), noise=0.1), "several outputs"),
        (GP(k.Categorical(1.0), noise=0.1), "has Categorical"),
        (GP(k.SE(1.0, columns=-1), noise=0.1), "positions from 0 up"),
        (GP(k.SE(1.0), noise=0.1, mean=means.Basis(np.sin, [1.0])), "mean is Basis"),
    ],
)
def test_refusals_going_out(gp, message):
    with pytest.raises(ValueError, match=message):
        to_gpml(gp)


@pytest.mark.parametrize(
    ("kernel", "d"),
    [
        (k.Periodic([1.0, 2.0], 3.0, period=[0.7, 1.9]), None),
        (k.Periodic(1.5, columns=[1, 0], period=0.7), None),
        (k.Periodic(1.5, 2.0, period=0.7), 2),
    ],
)
def test_a_period_in_two_columns_is_a_product_of_masks(kernel, d, rng):
    cov, hyp = to_gpml(GP(kernel, noise=0.1), d)
    assert cov[0] == "covProd" and sorted(cov[1]) == [["covMask", [[column], "covPeriodic"]] for column in (1, 2)]
    points = rng.normal(size=(6, 2))
    np.testing.assert_allclose(from_gpml(cov, hyp, 2).kernel(points), kernel(points))
