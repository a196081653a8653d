"""Per-value data follow their rows and outputs, and rows are never mispaired."""

import numpy as np
import pytest

import fastgp
from fastgp.data.dataset import prepare
from fastgp.data.values import PER_VALUE

pd = pytest.importorskip("pandas")

X, Y = np.arange(4.0), np.array([[0, 1], [2, np.nan], [1, 1], [3, 0]])
GOOD = {"y_var": Y / 10, "offset": -Y, "trials": Y + 2, "weights": Y + 0.5, "censored": np.sign(Y - 1)}


@pytest.mark.parametrize("kind", PER_VALUE)
def test_they_follow_their_values(kind):
    data, neutral = prepare(X, Y, **{kind: GOOD[kind]}).owned(), PER_VALUE[kind].neutral
    expected = np.nan_to_num(GOOD[kind], nan=neutral)
    assert not data.per_value[kind].flags.writeable
    assert data.rows(np.array([3, 1])).outputs([1]).per_value[kind].tolist() == expected[[3, 1]][:, [1]].tolist()
    assert data.extended(data.X[:1], Y[:1]).per_value[kind].tolist() == [*expected.tolist(), [neutral] * 2]
    later = prepare(X, Y).extended(data.X, Y, **data.beside(4, Y, **{kind: GOOD[kind]}))
    assert later.per_value[kind].tolist() == [[neutral] * 2] * 4 + expected.tolist()
    assert list(later.before(1).per_value) == [kind] and not later.before(4).per_value


@pytest.mark.parametrize(
    ("kind", "bad"),
    [("y_var", -1), ("offset", -np.inf), ("trials", 2), ("trials", 3.5), ("weights", -1), ("censored", 2)]
    + [(kind, np.nan) for kind in PER_VALUE],
)
def test_a_bad_one_is_named_by_its_row(kind, bad):
    given = GOOD[kind].copy()
    given[3, 0] = bad
    with pytest.raises(ValueError, match=f"{kind} .* column 0 at row 3; expected"):
        prepare(X, Y, **{kind: given})


class Subclass(pd.DataFrame):
    pass


FRAME = pd.DataFrame({"x": [3.0, 1, 2, 0, 5, 4], "z": [1.0, 1, 2, 2, 3, 3], "y": [1, 0, 0, 0, 1, 1]})
SORTED = FRAME.sort_values("x")
DATED = FRAME.set_axis(pd.date_range("2024-01-01", periods=6))
MISPAIRED = {
    "a default index": (SORTED[["x"]], FRAME.y),
    "labels": (SORTED[["x"]], FRAME.y > 0),
    "a subclass": (Subclass(SORTED[["x"]]), FRAME.y),
    "a dict of series": ({"x": SORTED.x}, FRAME.y),
    "within a dict": ({"x": SORTED.x, "z": FRAME.z}, FRAME.y.to_numpy()),
    "other rows dropped": (FRAME.x.drop(1), FRAME.y.drop(4)),
    "a repeated index": (SORTED.x.set_axis(SORTED.z), FRAME.y.set_axis(FRAME.z)),
    "an index as the input": (DATED.index[::-1], DATED.y),
}


@pytest.mark.parametrize("case", MISPAIRED)
def test_indexes_that_differ_are_refused(case):
    with pytest.raises(ValueError, match=r"rows may not belong together.*to_numpy\(\)"):
        fastgp.fit(*MISPAIRED[case])


@pytest.mark.parametrize("kind", PER_VALUE)
def test_per_value_data_must_be_aligned_too(kind):
    with pytest.raises(ValueError, match=rf"give {kind}\.loc\[X\.index\]"):
        prepare(FRAME.x, FRAME.y, **{kind: SORTED.y})


def test_rows_without_labels_pair_by_position():
    for pair in (SORTED.x, SORTED.y), (SORTED.x, SORTED.y.to_numpy()), (DATED.index, SORTED.y):
        assert prepare(*pair).Y[:, 0].tolist() == SORTED.y.tolist()


@pytest.mark.parametrize("likelihood", [None, "poisson"])
def test_new_rows_must_be_aligned_too(likelihood):
    post, x = fastgp.fit(SORTED.x, SORTED.y, likelihood=likelihood), SORTED.x
    for call in (
        lambda y: post.update(x, y),
        lambda y: post.predict(x, given=y),
        lambda y: post.log_predictive_density(x, y),
        lambda y: post.predict(x).row_log_density(y),
        lambda y: post.loo().log_density(y),
        lambda y: post.predict(x, y_var=None if likelihood else y, given=y if likelihood else None),
        lambda y: fastgp.from_long(x, y, SORTED.z),
    ):
        call(SORTED.y)
        with pytest.raises(ValueError, match="same index in different orders"):
            call(FRAME.y)


def test_columns_are_never_paired_against_their_names():
    with pytest.raises(ValueError, match="y_var has only some of the columns 'y', 'z', in other places"):
        prepare(FRAME.x, FRAME[["y", "z"]], y_var=FRAME[["z", "x"]])
