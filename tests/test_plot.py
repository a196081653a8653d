import numpy as np
import pytest
from contract import assert_close

from fastgp import GP
from fastgp import kernels as k

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("Agg")

import matplotlib.pyplot as plt  # noqa: E402

from fastgp import plot  # noqa: E402

FORMULA, MARKUP = r"$\nonsense{$", "<script>alert(1)</script>"
START = np.datetime64("2024-01-01")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def post(rng):
    X = {
        FORMULA: rng.random(30),
        "day": START + np.arange(30).astype("timedelta64[D]"),
        "kind": [FORMULA + "!", "b", "b"] * 10,
    }
    Y = {MARKUP: np.sin(5 * X[FORMULA]), FORMULA: rng.normal(size=30)}
    Y[MARKUP][4] = np.nan
    return GP(k.ICM(k.SE([0.3, 20.0, 1.0]), [[1, 0.5], [0.5, 1]]), noise=0.1).condition(X, Y)


def test_fit_draws_the_prediction_on_the_given_axes(post):
    axes = plt.subplots(2)[1]
    assert plot.fit(post, FORMULA, at={"day": START, "kind": "b"}, limits=(-1, 2), level=0.9, ax=axes) is axes
    x, y = axes[1].lines[0].get_data()
    prediction = post.predict({FORMULA: x, "day": [START] * len(x), "kind": ["b"] * len(x)})
    assert (x[0], x[-1]) == (-1, 2) and len(axes[0].collections[0].get_offsets()) == 29
    assert_close(y, prediction.mean[:, 1])
    assert_close(axes[1].collections[1].get_paths()[0].vertices[:, 1].max(), prediction.interval(0.9)[1][:, 1].max())


def test_the_map_has_its_first_column_across():
    post = GP(k.SE(1.0), noise=0.1).condition([[0, 0], [1, 3]], [1, 2])
    mean, std = (np.asarray(panel.collections[0].get_array()) for panel in plot.surface(post, resolution=2))
    corners = post.predict([[0, 0], [1, 0], [0, 3], [1, 3]])
    assert_close(mean.ravel(), corners.mean)
    assert_close(std.ravel(), corners.latent_std)


def test_bars_heat_map_and_diagnostics(post):
    assert_close([bar.get_width() for bar in plot.relevance(post).patches], np.sort(post.relevance()))
    assert_close(np.asarray(plot.output_correlation(post).images[0].get_array()), [[1, 0.5], [0.5, 1]])
    shown = np.concatenate([dots.get_offsets()[:, 0] for dots in plot.loo(post, FORMULA)[0].collections])
    assert_close(np.sort(shown), np.sort(post.loo().mean[:, 1]))


@pytest.mark.parametrize(
    "draw",
    [
        lambda post: plot.fit(post, "day"),
        lambda post: plot.fit(post, "kind", FORMULA),
        lambda post: plot.surface(post, [FORMULA, "kind"], FORMULA, resolution=5),
        lambda post: plot.loo(post, FORMULA),
        plot.relevance,
        plot.output_correlation,
    ],
)
def test_names_are_drawn_as_they_are(post, draw):
    figure = np.ravel(draw(post))[0].figure
    figure.canvas.draw()
    assert any(FORMULA in text.get_text() for text in figure.findobj(matplotlib.text.Text))


def test_bad_choices_are_named(post):
    with pytest.raises(ValueError, match="column has 'night'"):
        plot.fit(post, "night")
    with pytest.raises(ValueError, match="ax has 1 axes but this picture has 2 panels"):
        plot.fit(post, ax=plt.gca())
    with pytest.raises(ValueError, match="two different columns"):
        plot.surface(GP(k.SE(1.0), noise=0.1).condition([0, 1], [1, 2]))


def test_the_notebook_view_escapes_names(post):
    page = post._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert MARKUP in str(post) and "kind (2 categories)" in str(post)
