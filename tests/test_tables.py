import datetime as dt
import decimal
import re

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import GP, means
from fastgp import kernels as k
from fastgp.data.dataset import prepare

pd, pl, pa = (pytest.importorskip(name) for name in ("pandas", "polars", "pyarrow"))

N = 40
START = dt.datetime(2024, 3, 1)


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, dict], ids=["pandas", "polars", "pyarrow", "dict"])
def table(request):
    return request.param


@pytest.fixture
def inputs(rng):
    return {
        "size": rng.normal(size=N),
        "soil": rng.choice(["sand", "clay", "loam"], N).tolist(),
        "wet": rng.random(N) < 0.5,
        "when": [START + dt.timedelta(hours=12 * i) for i in range(N)],
    }


@pytest.fixture
def outputs(inputs, rng):
    base = np.sin(inputs["size"]) + 2.0 * (np.array(inputs["soil"]) == "loam")
    return {"a": base + 0.05 * rng.normal(size=N), "b": inputs["wet"] - base + 0.05 * rng.normal(size=N)}


MODEL = GP(k.ICM(k.SE([1.0, 0.8, 2.0, 9.0]), [[1, 0.5], [0.5, 2]]), noise=0.1)


def one_hot(inputs):
    """Under SE, this is the same model as Categorical on codes."""
    soil = np.array(inputs["soil"])[:, None] == ["clay", "loam", "sand", "peat"]
    days = [(time - START) / dt.timedelta(days=9) for time in inputs["when"]]
    return np.column_stack([inputs["size"], soil / (0.8 * np.sqrt(2)), inputs["wet"] / 2, days])


def test_a_table_equals_its_encoding_whatever_the_order_and_with_new_categories(table, inputs, outputs):
    new = inputs | {"soil": ["peat"] * 5 + inputs["soil"][5:], "size": inputs["size"] + 0.3}
    plain = GP(k.ICM(k.SE(1.0), MODEL.kernel.B), noise=0.1).condition(
        one_hot(inputs), np.transpose([*outputs.values()])
    )
    post = MODEL.condition(table(inputs), table(outputs))
    found = post.predict(table(dict(reversed(new.items())) | {"note": [None] * N}))
    assert_close(post.log_likelihood, plain.log_likelihood)
    assert_close(found.mean, plain.mean(one_hot(new)))
    assert_close(found.std, plain.predict(one_hot(new)).std)
    assert post.data.categorical_columns == (1,)


def test_a_default_fit_uses_the_categories(table, inputs, outputs):
    post = fastgp.fit(table(inputs), outputs["a"])
    assert set(post.selected_inputs()) == {0, 1}
    assert np.abs(post.loo().mean - outputs["a"]).mean() < 0.1


def test_categories_can_be_the_only_inputs(rng):
    y = np.tile([1.0, 5.0, 2.0], 8) + 0.01 * rng.normal(size=24)
    assert_close(fastgp.fit({"c": [*"abc"] * 8}, y).mean({"c": ["b", "a"]}), [5, 1], 0.01)


def test_columns_and_outputs_by_name(inputs, outputs):
    def model(size, soil, a, b):
        first = k.ICM(k.SE(1.0, columns=size) * k.Categorical(0.7, columns=[soil]), [[1.0]], outputs=b)
        return GP(first + k.ICM(k.Matern32(2.0, columns=[size]), [[2.0]], outputs=[a]), noise=0.1)

    assert model("size", "soil", "a", "b").log_likelihood(inputs, outputs) == model(0, 1, 0, 1).log_likelihood(
        inputs, outputs
    )
    with pytest.raises(ValueError, match="columns has 'sise' but X has the columns 'size', 'soil'"):
        model("sise", "soil", "a", "b").condition(inputs, outputs)


def test_a_warm_start_keeps_its_shape(inputs, outputs):
    post = GP(k.Matern32()).fit(inputs, outputs["a"])
    assert list(post.gp.fit(inputs, outputs["a"]).gp.parameters) == list(post.gp.parameters)


def test_codes_are_never_read_as_numbers(inputs, outputs):
    with pytest.raises(ValueError, match="Linear cannot read the categories in column 'soil'"):
        GP(k.SE(), mean=means.Linear()).fit(inputs, outputs["a"])


def test_outputs_are_matched_by_name(table, inputs, outputs):
    known = {"a": np.full(N, 0.1), "b": np.full(N, 0.7)}
    post = MODEL.condition(inputs, outputs, table(dict(reversed(known.items()))))
    assert post.data.y_var[0].tolist() == [0.1, 0.7]
    by_position = post.predict(inputs, given=np.column_stack([np.full(N, np.nan), outputs["b"]]))
    assert_close(post.predict(inputs, given=table({"b": outputs["b"]})).mean, by_position.mean)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"size": [1.0, None, np.inf] + [0.0] * (N - 3)}, ValueError, "inf in column 'size', first at row 2"),
        ({"size": ["big"] * N}, TypeError, "text values in column 'size'; expected number"),
        ({"when": np.zeros(N)}, TypeError, "number values in column 'when'; expected datetime"),
        ({"when": [START.replace(tzinfo=dt.timezone.utc)] * N}, TypeError, "zoned datetime values in column 'when'"),
        ({"size": [[1.0, 2.0]] * N}, TypeError, "column 'size'"),
    ],
)
def test_errors_name_the_column(table, inputs, outputs, change, error, message):
    with pytest.raises(error, match=message):
        MODEL.condition(inputs, outputs).predict(table(inputs | change))


def test_missing_columns_and_outputs(table, inputs, outputs):
    with pytest.raises(ValueError, match="X lacks the columns 'soil', 'when'"):
        MODEL.condition(inputs, outputs).mean(table({"size": [1.0], "wet": [True]}))
    with pytest.raises(ValueError, match="no observed value in column 'b'"):
        MODEL.condition(inputs, table(outputs | {"b": [None] * N}))
    assert MODEL.condition(inputs, table(outputs | {"b": [None] + [1] * (N - 1)})).data.count == 2 * N - 1


DAYS = np.array(["2024-03-01", "2024-03-02", "2024-03-05"], dtype="datetime64[D]")
NUMBERS = [19783.0, 19784.0, 19787.0]


@pytest.mark.parametrize(
    "X",
    [
        DAYS,
        DAYS.astype("datetime64[ns]"),
        DAYS.tolist(),
        DAYS - np.datetime64("1970-01-01"),
        pd.DatetimeIndex(DAYS),
        pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Series(DAYS.tolist(), dtype="date32[pyarrow]"),
        pl.Series(DAYS),
        pl.Series(DAYS).cast(pl.Datetime).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        pl.LazyFrame({"t": DAYS}),
        pd.DataFrame({0: pd.array(NUMBERS, dtype="Int64")}),
        pd.Series(pd.Categorical(NUMBERS)),
        pl.Series([decimal.Decimal(value) for value in NUMBERS]),
        np.rec.fromarrays([NUMBERS], names="t"),
    ],
)
def test_every_kind_of_column(X):
    post = GP(k.SE(1.0), noise=1e-9).condition(X, pd.Series([1.0, 3.0, 2.0]))
    assert post.data.X[:, 0].tolist() == NUMBERS
    assert_close(post.mean(X), [1, 3, 2], 1e-6)


def test_categorical_types_agree():
    words, gp = ["b", "a", "c", "a"], GP(k.Categorical(1.0), noise=0.1)
    kinds = [
        pd.Categorical(words, ["c", "z", "b", "a"]),
        pd.array(words, dtype="string"),
        np.array(words, dtype=object),
    ]
    kinds = [*map(pd.Series, kinds), pl.Series(words, dtype=pl.Categorical), pl.Series(words, dtype=pl.Enum([*"cba"]))]
    expected = gp.condition([1, 0, 2, 0], range(4)).mean([1, 0, 2, 0])
    for first, second in zip(kinds, [*kinds[1:], words], strict=True):
        assert_close(gp.condition(first, range(4)).mean(second), expected)


def test_bad_tables():
    with pytest.raises(TypeError, match="int and str in column 'a'"):
        fastgp.fit(pd.DataFrame({"a": [1, "x"]}), [1, 2])
    with pytest.raises(ValueError, match="columns of equal length"):
        fastgp.fit({"a": [1, 2], "b": [1]}, [1, 2])
    with pytest.raises(ValueError, match="'a'"):
        fastgp.fit(pd.DataFrame([[1, 2]], columns=["a", "a"]), [1])


def test_to_frame(inputs, outputs):
    X = pd.DataFrame(inputs, index=np.arange(N)[::-1] + 100)
    prediction = MODEL.condition(X, outputs).predict(X)
    frame = prediction.to_frame()
    moments = ["a_mean", "a_std", "a_latent_std", "b_mean", "b_std", "b_latent_std"]
    assert list(frame) == [*moments, "a_low", "a_high", "b_low", "b_high"]
    assert list(prediction.to_frame(interval=None)) == moments
    assert frame.index.equals(X.index)
    assert_close(frame["b_std"].to_numpy(), prediction.std[:, 1], 0)
    assert isinstance(MODEL.condition(X, outputs).predict(pl.DataFrame(inputs)).to_frame(), pl.DataFrame)
    unnamed = GP(k.SE(1.0), noise=0.1).condition([0, 1], [1, 2]).predict([0.5])
    assert unnamed.to_frame("polars").columns == ["mean", "std", "latent_std", "low", "high"]


CODES = np.tile([1, 2, 3], 4)
BY_CODE = GP(k.Categorical(0.1), noise=1e-6)


def test_floats_are_not_taken_for_new_text_categories():
    post = BY_CODE.condition({"c": CODES.astype(str)}, CODES)
    assert_close(post.mean({"c": CODES}), CODES, 1e-4)
    with pytest.raises(TypeError, match="number values in column 'c'; expected text"):
        post.mean({"c": CODES * 1.0})


def test_categories_that_are_dates_match_whatever_their_unit():
    fine, coarse = (
        pd.DataFrame({"c": pd.Categorical(CODES.astype("M8[D]").astype(unit))}) for unit in ("M8[ns]", "M8[s]")
    )
    assert_close(BY_CODE.condition(fine, CODES).mean(coarse), CODES, 1e-4)


def test_long_integer_categories_stay_apart():
    X = {"c": pd.Categorical(CODES + 2**60)}
    post = BY_CODE.condition(X, CODES)
    assert post.data.categorical_columns == (0,)
    assert_close(post.mean(X), CODES, 1e-4)


def test_pandas_na_among_objects_is_missing():
    y = pd.Series([None, *CODES[1:]], dtype="Float64").to_numpy(object)
    assert BY_CODE.condition(CODES, y).data.count == len(CODES) - 1


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_column_is_unaffected_by_the_nulls_and_types_of_others(library):
    pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    columns = {"big": [2**60 + 1, 2, 3], "gap": [1, None, 3], "x": [0.1, None, 2.0], "z": [0.3, 0.2, np.nan]}
    frame = pa.table(columns | {"single": pa.array([0.5, 1.5, None], pa.float32())})
    if library == "pandas":
        frame = frame.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype()}.get)
    elif library == "polars":
        frame = pytest.importorskip("polars").from_arrow(frame)
    single, z, x, gap, big = fastgp.data.tables.read("X", frame, ["single", "z", "x", "gap", "big"])
    assert big.values.tolist() == columns["big"]
    expected = [[0.5, 1.5, np.nan], [0.3, 0.2, np.nan], [0.1, np.nan, 2], [1, np.nan, 3]]
    np.testing.assert_array_equal([field.numbers() for field in (single, z, x, gap)], expected)
    np.testing.assert_array_equal([field.missing for field in (single, z, x, gap)], np.isnan(expected))


AMOUNTS = np.random.default_rng(0).integers(20, 90, 200)
MEASURED = [
    *(
        "${},200",
        "CHF {}",
        "{}.5%",
        "{}%",
        "{} kg",
        "{}kg",
        "{},200",
        "{},5",
        "{}.5",
        "-{}e-3",
        "{} €",
        "R$ {}",
        "Rs {}",
    ),
    *("({}.00)", "{} °C", "{} m/s", "{} m2", "pH {}.1", "1 2{}", "{}'000", "<{}", "{} ± 2", "EUR {}.50", "{} sq ft"),
    *("05-Jan-20{}", "20{}-01-05", "5/1/20{} 12:00", "Jan 5, 20{}", "Fri, 5 Jan 20{}", "20{}-01", "20{}Q1", "1:{}"),
    *("USD{}.50", "3h {}m", "5 mars 20{}", "20{}年1月5日"),
]


@pytest.mark.parametrize("rows", [10, 200])
@pytest.mark.parametrize("form", MEASURED)
def test_measurements_held_as_text_are_refused(form, rows):
    cells = list(map(form.format, AMOUNTS[:rows]))
    for argument, pair in {"X": ({"v": cells}, AMOUNTS[:rows]), "Y": (AMOUNTS[:rows], {"v": cells})}.items():
        with pytest.raises(
            ValueError, match=f"column 'v' of {argument} holds .* as text, such as .*; convert"
        ) as error:
            fastgp.fit(*pair)
        assert any(f"{cell!r} at row {row}" in str(error.value) for row, cell in enumerate(cells))


@pytest.mark.parametrize("stray", ["<500", "ND", "?", "n.d.", "below limit", ""])
def test_one_word_among_whole_numbers_is_named(table, stray):
    cells = [*map(str, AMOUNTS[:7]), stray, *map(str, AMOUNTS[8:])]
    with pytest.raises(ValueError, match=re.escape(f"such as {stray!r} at row 7")):
        fastgp.fit(table({"v": cells}), AMOUNTS)
    with pytest.raises(ValueError, match=re.escape(f"such as {stray!r} at row 7") + ".*likelihood='categorical'"):
        fastgp.fit(AMOUNTS, cells)
    with pytest.raises(TypeError, match=re.escape(f"such as {stray!r} at row 7")):
        fastgp.fit({"v": np.array([*AMOUNTS[:7], stray, *AMOUNTS[8:]], object)}, AMOUNTS)
    assert len(prepare(pd.Series(cells[8:], dtype="category"), AMOUNTS[8:]).columns[0].categories) > 50


@pytest.mark.parametrize(
    "form", ["Site {}", "g{:02d}", "LOT {}", "{}", "{:03d}", "{0}-{0}", "E{}.9", "{}f3a{}e", "Mark {}"]
)
def test_codes_that_repeat_are_categories(form):
    cells = [form.format(code, code) for code in range(1, 41)] * 3
    assert len(prepare({"v": cells}, np.arange(120)).columns[0].categories) == 40


def test_a_few_amounts_that_repeat_are_categories():
    assert prepare({"dose": ["5 mg", "10 mg", "0.5 mg"] * 4}, np.arange(12)).categorical_columns == (0,)


TOWNS = ["Zürich", "Bern", "1"]
BY_TOWN = BY_CODE.condition({"c": TOWNS}, [1.0, 2.0, 3.0])


def test_every_spelling_of_a_category_is_the_same():
    respelled = ["Zu\u0308rich", " Bern\u00a0", "1"]
    assert_close(BY_TOWN.mean({"c": respelled}), [1, 2, 3], 1e-4)
    assert prepare({"c": TOWNS + respelled}, np.arange(6)).X[:, 0].tolist() == [2, 1, 0] * 2
    classifier = GP(k.SE(1.0)).condition(np.arange(7), [*TOWNS, *respelled, " "])
    assert len(classifier.classes) == 3 and classifier.data.count == 6
    prediction = classifier.predict([0, 1, 2])
    assert_close(prediction.log_density(respelled), prediction.log_density(TOWNS))
    assert_close(BY_TOWN.mean({"c": ["Bern", " "]}), BY_TOWN.mean({"c": ["Bern", None]}))


def test_a_slip_in_new_rows_is_matched_and_reported():
    for slip, value in {"BERN": 2, "01": 3}.items():
        with pytest.warns(UserWarning, match=f"'{slip}' in column 'c', where training had"):
            assert_close(BY_TOWN.mean({"c": [slip]}), [value], 1e-4)
    with pytest.warns(UserWarning, match="has both 'AA' and 'Aa'"):
        genotypes = BY_CODE.condition({"c": ["AA", "Aa", "B"]}, [1.0, 2.0, 3.0])
    assert_close(genotypes.mean({"c": ["aa", "Aa"]}), [0, 2], 1e-4)
    with pytest.raises(TypeError, match="number values in column 'c'; expected text"):
        genotypes.mean({"c": [0, 1]})


def test_a_column_with_no_known_category_says_so():
    by_number = BY_CODE.condition({"c": pd.Categorical(CODES)}, CODES)
    for posterior, new in (BY_TOWN, ["Basel", "Chur"]), (by_number, [7, 8]):
        with pytest.warns(UserWarning, match=f"no category in column 'c' of X was seen in training.*{new[0]}"):
            posterior.mean({"c": new})


def test_extension_arrays_and_periods():
    y = pd.Series([1.5, None, 2.5]).convert_dtypes().values
    months = pd.period_range("2024-01", periods=3, freq="M")
    for X in months, pd.DataFrame({"t": months}), months.array, pd.Series(months, name="t"):
        post = GP(k.SE(1.0), noise=1e-9).condition(X, y)
        assert post.data.X[:, 0].tolist() == [19723, 19754, 19783] and post.data.count == 2
    assert fastgp.fit(pd.Series([1, 2, 3]).convert_dtypes().values, y).predict(y[[0, 2]]).to_frame().shape[0] == 2


def test_a_date_may_be_asked_for_as_text():
    post = GP(k.SE(1.0), noise=1e-9).condition({"t": DAYS}, [1.0, 3.0, 2.0])
    assert_close(post.mean({"t": ["2024-03", "2024-03-02", "2024-03-05 00:00"]}), [1, 3, 2], 1e-6)
    assert_close(post.mean("2024-03-02"), [3], 1e-6)
    with pytest.raises(ValueError, match="'02/03/2024' in column 't' at row 1; expected a date"):
        post.mean({"t": ["2024-03-02", "02/03/2024"]})
    with pytest.raises(TypeError, match="zoned datetime values"):
        post.mean({"t": ["2024-03-02T00:00Z"]})


def test_one_date_is_a_row_and_a_series_is_not():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"day": pandas.date_range("2024-01-01", periods=9), "x": np.arange(9.0) % 4})
    by_day = fastgp.fit(frame["day"], frame["x"])
    np.testing.assert_array_equal(by_day.mean(frame["day"][3]), by_day.mean(frame[3:4]))
    with pytest.raises(ValueError, match="X is a series, which is one column"):
        fastgp.fit(frame, np.arange(9.0)).mean(frame.iloc[0])


@pytest.mark.parametrize("options", [{}, {"warp": "log"}, {"likelihood": "poisson"}])
def test_a_frame_has_the_distributions_own_intervals(options):
    prediction = fastgp.fit(np.arange(40.0), {"y": AMOUNTS[:40]}, **options).predict([1.0, 50.0])
    for frame, level in (prediction.to_frame(), 0.95), (prediction.to_frame(interval=0.5), 0.5):
        assert_close(frame[["y_low", "y_high"]].to_numpy().T, np.squeeze(prediction.interval(level)))


def test_only_outputs_that_are_not_labels_have_intervals():
    y = {"high": AMOUNTS[:40] > 50, "y": AMOUNTS[:40] + np.arange(40) % 7}
    assert [name for name in fastgp.fit(AMOUNTS[:40], y).predict([30]).columns() if "_low" in name] == ["y_low"]


@pytest.mark.parametrize("span", [pd.Timedelta("36h"), dt.timedelta(hours=36), np.timedelta64(36, "h")])
def test_a_distance_in_time_may_be_a_duration(span, inputs, outputs, tmp_path):
    def model(length):
        period = fastgp.Parameter(2 * length, bounds=(length, 4 * length))
        cycle = k.Periodic(1.0, columns="when", period=period) * k.SE(fastgp.Fixed(length), columns="when")
        return GP(cycle + k.SE([2.0, length], columns=["size", "when"]), noise=0.1)

    assert model(span).log_likelihood(inputs, outputs["a"]) == model(1.5).log_likelihood(inputs, outputs["a"])
    model(span).fit(inputs, outputs["a"]).save(tmp_path / "model")
    assert fastgp.load(tmp_path / "model").gp.parameters["kernel.0.1.lengthscale"] == 1.5
    for X in inputs["size"], inputs:
        with pytest.raises(ValueError, match="period is a duration, but the column '(x0|size)' holds no times"):
            GP(k.Periodic(period=span)).fit(X, outputs["a"])
    with pytest.raises(TypeError, match="lengthscale"):
        k.Periodic(span)


def test_a_picture_takes_dates_as_text(inputs, outputs):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    post = fastgp.fit(inputs, outputs["a"], kernel=k.SE(fastgp.Fixed(3.0)))
    text, date = (
        fastgp.plot.fit(post, "size", at={"when": when}, ax=pyplot.Figure().subplots()).lines[0].get_ydata()
        for when in ("2024-03-01", START)
    )
    assert_close(text, date, 0)


def test_a_number_far_down_a_column_of_text_is_noticed():
    with pytest.raises(TypeError, match="such as 7 at row 200"):
        prepare(pd.Series(["a", "b"] * 100 + [7], dtype=object), np.arange(201))


@pytest.mark.parametrize("mark", ["NA", "nan"])
def test_a_files_mark_for_a_gap_is_a_class_only_if_declared(mark):
    x, labels, gp = np.arange(6.0), ["EU", "AS", mark] * 2, GP(k.SE(1.0))
    with pytest.raises(ValueError, match=f"the text '{mark}' at row 2, .* make it None"):
        gp.condition(x, labels)
    post = gp.condition(x, pd.Categorical(labels))
    assert mark in post.classes and post.update([7.0], [mark]).data.count == 7
