import csv
import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastgp
from fastgp import load
from fastgp.cli import bench
from fastgp.cli.main import main
from fastgp.cli.models import INDEX

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = 36
SITES = np.array(["north", "NA", "Zürich"] * (ROWS // 3))
DAYS = np.datetime64("2024-01-01") + np.arange(ROWS) * np.timedelta64(5, "D")
_rng = np.random.default_rng(0)
X = _rng.uniform(0, 3, ROWS).round(4)
A = (np.sin(2 * X) + (SITES == "NA") + np.arange(ROWS) / 50 + 0.05 * _rng.normal(size=ROWS)).round(4)
B = (2 * A + 0.1 * _rng.normal(size=ROWS)).round(4)
B[[3, 20]] = np.nan
CLEAN = "id,site,day,x,a,b\n" + "".join(
    f"{row:03d},{SITES[row]},{DAYS[row]},{X[row]},{A[row]},{B[row]}\n".replace("nan", "") for row in range(ROWS)
)
INPUTS = {"site": SITES, "day": DAYS, "x": X}
FIT = "fit t.csv --outputs a,b --ignore id -o model"
FIT_BY = "fit t.csv --outputs a --inputs x --by site -o models --jobs 1 --json"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds t.csv, and gives its standard output, or if it fails, its error."""
    monkeypatch.chdir(tmp_path)
    write("t.csv", CLEAN)

    def command(words, status=0):
        assert main(words.split()) == status, capsys.readouterr().err
        command.shown = capsys.readouterr()
        return command.shown.err if status else command.shown.out

    return command


@pytest.fixture(scope="module")
def expected():
    return fastgp.fit(INPUTS, {"a": A, "b": B})


@pytest.fixture
def model(run, expected):
    expected.save("model")


def write(name, text):
    Path(name).write_bytes(text.encode())


def read(name, delimiter=","):
    with open(name, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    return dict(zip(header, map(np.array, zip(*rows, strict=True)), strict=True))


def with_cell(row, column, text, table=CLEAN):
    """Rows count from 1 at the header, as in messages."""
    rows = [line.split(",") for line in table.splitlines()]
    rows[row - 1][rows[0].index(column)] = text
    return "".join(",".join(cells) + "\n" for cells in rows)


def day_first(text, form="%d/%m/%Y"):
    for day in DAYS.tolist():
        text = text.replace(str(day), day.strftime(form))
    return text


def test_fit_and_predict_give_what_the_library_gives(run, expected):
    printed = run(FIT)
    assert "Gaussian process posterior" in printed and "Leave-one-out" in printed
    run("predict model t.csv -o out.csv --interval 0.9")
    found, prediction = read("out.csv"), expected.predict(INPUTS)
    assert list(found)[6:] == [f"{name}_{kind}" for name in "ab" for kind in ("mean", "std", "low", "high")]
    np.testing.assert_allclose(found["b_mean"].astype(float), prediction.mean[:, 1], rtol=1e-9)
    np.testing.assert_allclose(found["a_std"].astype(float), prediction.std[:, 0], rtol=1e-9)
    np.testing.assert_allclose(found["b_high"].astype(float), prediction.interval(0.9)[1][:, 1], rtol=1e-9)


def test_a_fit_without_its_summary_saves_the_same_model(run, expected):
    assert run(FIT + " --no-summary") == ""
    assert load("model").log_likelihood == pytest.approx(expected.log_likelihood)


SPELLINGS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "dates with slashes": CLEAN.replace("2024-01-", "2024/01/"),
    "months by name": day_first(CLEAN, "%d-%b-%Y"),
    "months in full": day_first(CLEAN, '"%B %d, %Y"'),
    "typeset minus signs": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "blank rows": CLEAN.replace("\n005", "\n\n  \n,,,,,\n005") + "\n\n",
    "title": "Trial of a, b\n\n" + CLEAN,
    "padded title": "Trial,,,,,\n,,,,,\n" + CLEAN,
    "spaces and capitals": CLEAN.replace("id,site,day,x,a,b", "ID,Site,Day,X,A,B").replace(",", " , "),
    "unnamed columns": "".join(f"{row or ''},{line},\n" for row, line in enumerate(CLEAN.splitlines())),
    "no-break spaces": CLEAN.replace("north", "no rth").replace("no r", "no\u00a0r", 3),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 3),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_save_it_gives_the_clean_data(run, expected, spelling):
    write("t.csv", SPELLINGS[spelling])
    run(FIT)
    np.testing.assert_array_equal(load("model").data.X, expected.data.X)
    np.testing.assert_array_equal(load("model").data.Y, expected.data.Y)


def test_options_say_how_a_table_is_written(run, expected):
    Path("t.csv.gz").write_bytes(gzip.compress(day_first(CLEAN).encode("utf-16")))
    assert "--encoding" in run(FIT.replace(".csv", ".csv.gz"), 1)
    run(FIT.replace(".csv", ".csv.gz") + " --encoding utf-16 --date-format %d/%m/%Y")
    np.testing.assert_array_equal(load("model").data.X, expected.data.X)


FAULTS = {
    "row 9, column 'x': 'broken' is not a number": with_cell(9, "x", "broken"),
    "row 11, column 'a': '?' is not a number": with_cell(9, "a", "?").replace("\n003", "\n \n\n003"),
    "row 4, column 'x': '1,234' is not a number": with_cell(4, "x", "1@234").replace(",", "\t").replace("@", ","),
    "row 4, column 'x': '1.234' is not a number": with_cell(4, "x", "1@234")
    .translate(str.maketrans(",.@", ";,."))
    .strip(),
    "row 5, column 'b': the value is infinite": with_cell(5, "b", "inf"),
    "row 2, column 'day': '01/01/2024' is not a date": day_first(CLEAN),
    "as in --date-format '%m/%d/%Y'\n": day_first(CLEAN, "%m/%d/%Y"),
    "row 7, column 'day': '2024-02-30' is not a date": with_cell(7, "day", "2024-02-30"),
    "row 6: expected 6 fields, as in the header, but found 7": with_cell(6, "x", "1,5"),
    "row 6, column 'b': a quote opens here": with_cell(6, "b", '"1'),
    "row 38, column 'id': 'Total' marks a row of totals": CLEAN + "Total,north,2024-01-01,50,20,40\n",
    "row 38, column 'id': 'Mean' marks a row of totals": CLEAN + "Mean,north,2024-01-01,1,2,4\n",
    "row 38, column 'id': 'Total:' marks": CLEAN + "Total:,north,2024-01-01,50,20,40\nAverage,north,2024-01-01,1,2,4\n",
    "row 38, column 'id': 'Subtotal' marks": with_cell(9, "id", "Subtotal") + "Subtotal,north,2024-01-01,1,2,4\n",
    "row 3, column 'x': the point in 2.092": "x\ta\tb\tid\n602\t1\t2\t3\n2.092\t4\t5\t6\n",
    "row 2, column 'x': 'CHF 20' is not a number": "x,a,b,id\n"
    + "".join(f"CHF {x},1,2,3\n" for x in range(20, 40)) * 2,
    "has no column 'b'; its header has 'id', 'site'": CLEAN.replace("a,b", "a,c", 1),
    "has 2 columns named 'x'": CLEAN.replace("day,x", "x,x"),
    "has a header but no rows": CLEAN.splitlines(keepends=True)[0],
    "is empty": "",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_table_gives_one_line_that_names_the_cause(run, message):
    write("t.csv", FAULTS[message])
    error = run(FIT, 1)
    assert message in error and error.count("\n") == 1
    assert os.listdir() == ["t.csv"]


@pytest.mark.parametrize("slip", ["North", "north.", "nor th", "ｎｏｒｔｈ", "north\x7f"])
def test_categories_that_look_alike_are_reported(run, slip):
    write("t.csv", with_cell(5, "site", slip))
    run(FIT)
    assert f"column 'site' has both 'north' and {slip!r}" in run.shown.err


def test_numbers_are_categories_only_on_request(run):
    write("t.csv", CLEAN.replace("north", "1").replace("Zürich", "2b"))
    assert "--categorical" in run(FIT, 1)
    assert json.loads(run(FIT + " --categorical site --json"))["inputs"]["site"] == "category"


def test_other_columns_pass_through_unchanged(run, model):
    lines = [
        "code,x,site,day,note,note",
        '007,1.50,north,2024-02-01,"a, ""b""\nc",1e3',
        "=1+1, 2 ,NA,2024-02-01 06:00,NA,-0.10",
        "12345678901234567890,+.5e0,Zürich,2024-02-01,, é ",
    ]
    write("new.csv", "\n".join(lines))
    run("predict model new.csv -o out.csv --mean-only")
    text = Path("out.csv").read_text(encoding="utf-8")
    assert all(line + "," in text for line in lines)


def test_predictions_keep_the_dialect_of_their_table(run, model, expected):
    write("new.csv", SPELLINGS["semicolons and decimal commas"])
    run("predict model new.csv -o out.csv")
    means = read("out.csv", ";")["a_mean"]
    assert all("," in mean for mean in means)
    np.testing.assert_allclose(np.char.replace(means, ",", ".").astype(float), expected.mean(INPUTS)[:, 0])


def test_batches_join_up_and_rows_keep_their_numbers(run, model, monkeypatch):
    run("predict model t.csv -o whole.csv")
    monkeypatch.setattr("fastgp.cli.sources.delimited.BATCH_BYTES", 200)
    monkeypatch.setattr("fastgp.cli.sources.base.BATCH_CELLS", 20)
    run("predict model t.csv -o parts.csv.gz")
    Path("parts.csv").write_bytes(gzip.decompress(Path("parts.csv.gz").read_bytes()))
    np.testing.assert_allclose(*(read(name)["b_std"].astype(float) for name in ("parts.csv", "whole.csv")))
    before, files = Path("whole.csv").read_bytes(), set(os.listdir())
    write("t.csv", with_cell(35, "x", "late").replace("\n01", "\n \n01"))
    assert "row 45, column 'x'" in run("predict model t.csv -o whole.csv", 1)
    assert Path("whole.csv").read_bytes() == before and set(os.listdir()) == files


def test_parquet_keeps_its_types_and_its_text_stays_text_in_csv(run, expected):
    notes = ["=SUM(A1)", "-5", "-", "@home"] * (ROWS // 4)
    table = pa.table({"id": notes, **INPUTS, "a": A, "b": pa.array(B, mask=np.isnan(B))})
    pq.write_table(table, "t.parquet")
    run(FIT.replace(".csv", ".parquet"))
    run("predict model t.parquet -o out.parquet")
    found = pq.read_table("out.parquet")
    assert found.select(table.column_names).equals(table)
    np.testing.assert_allclose(found["a_mean"], expected.mean(INPUTS)[:, 0], rtol=1e-9)
    run("predict model t.parquet -o out.csv")
    assert read("out.csv")["id"][:4].tolist() == ["'=SUM(A1)", "-5", "-", "'@home"]


def test_a_model_from_python_reads_booleans_and_a_table_without_rows(run):
    posterior = fastgp.fit({"x": X, "flag": SITES == "NA"}, A)
    posterior.save("model")
    write("new.csv", "flag,x\nTRUE,1\nfalse,1\n")
    run("predict model new.csv -o out.csv")
    np.testing.assert_allclose(read("out.csv")["y_mean"].astype(float), posterior.mean([[1, 1], [1, 0]]))
    write("new.csv", "flag,x")
    run("predict model new.csv -o out.csv")
    assert Path("out.csv").read_text() == "flag,x,y_mean,y_std\n"
    assert "expected CSV" in run("predict model new.csv -o out.xlsx", 1)


def test_a_category_is_the_same_however_it_was_saved(run):
    inputs = {"flag": np.where(X > 1, "true", "false"), "site": np.char.add(SITES, " ")}
    posterior = fastgp.fit(inputs, A)
    posterior.save("model")
    write(
        "new.csv", "flag,site\n" + "".join(f"{str(x > 1).upper()},{site}\n" for x, site in zip(X, SITES, strict=True))
    )
    run("predict model new.csv -o out.csv")
    assert not run.shown.err
    np.testing.assert_allclose(read("out.csv")["y_mean"].astype(float), posterior.mean(inputs))


def test_true_and_false_are_scored_in_any_case(run):
    write("t.csv", "x,c\n" + "".join(f"{x},{x > 1}\n" for x in X))
    run("fit t.csv --outputs c -o model")
    scores = run("evaluate model t.csv --json")
    write("t.csv", Path("t.csv").read_text().upper())
    assert run("evaluate model t.csv --json") == scores


def test_durations_are_read_in_any_unit(run):
    waits = (X * 3600).astype("timedelta64[s]")
    pq.write_table(pa.table({"wait": waits.astype("timedelta64[ns]"), "a": A}), "t.parquet")
    pq.write_table(pa.table({"wait": waits}), "new.parquet")
    run("fit t.parquet --outputs a -o model")
    run("predict model new.parquet -o out.parquet")
    np.testing.assert_allclose(pq.read_table("out.parquet")["a_mean"], fastgp.fit(waits, A).mean(waits), rtol=1e-6)


def test_pandas_opens_its_imputed_integers(run):
    pd = pytest.importorskip("pandas")
    pd.DataFrame({"x": X, "b": pd.array(np.round(10 * B), "Int64")}, index=SITES).to_parquet("t.parquet")
    run("impute t.parquet --outputs b -o out.parquet")
    filled = pd.read_parquet("out.parquet")
    assert filled.b.notna().all() and filled.index.tolist() == SITES.tolist()


def test_a_point_that_may_separate_thousands_is_not_guessed(run, model):
    write("new.csv", "site;day;x\nnorth;2024-01-01;2\nnorth;2024-01-01;1.250\n")
    assert "row 3, column 'x': the point in 1.250" in run("predict model new.csv -o out.csv", 1)
    run("predict model new.csv -o out.csv --decimal .")


def test_show_takes_a_model_without_an_output_correlation(run):
    fastgp.Autoregressive(fastgp.kernels.SE()).fit(X, np.column_stack([A, B])).save("model")
    assert json.loads(run("show model --json"))["output_correlation"] is None


def test_show_takes_outputs_that_mix_classes_and_numbers(run):
    fastgp.fit(X, {"a": A, "high": A > 1}).save("model")
    assert run("show model") == f"{load('model')}\n"
    assert "mix classes and numbers" in run("evaluate model", 1)


def test_a_misspelt_name_is_looked_for_below_a_title(run):
    write("t.csv", SPELLINGS["padded title"])
    assert "its header has 'id', 'site'" in run("fit t.csv --outputs z -o model", 1)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("column", ["id", "site", "b"])
@pytest.mark.parametrize(("row", "closing"), [(5, '"quoted"'), (8, '"quoted"'), (30, '5 inch"')])
def test_rows_between_stray_quotes_are_never_lost(run, column, row, closing, line_end):
    write("t.csv", with_cell(4, column, '"open', with_cell(row, column, closing)).replace("\n", line_end))
    assert f"row 4, column {column!r}: a quote opens here" in run("fit t.csv --outputs a --inputs x -o model", 1)


def test_a_note_may_have_lines_and_commas(run):
    write(
        "t.csv",
        "x,y,note\n" + "".join(f'{x},{a},"Dry, warm\nwind, rain, and 3 clouds"\n' for x, a in zip(X, A, strict=True)),
    )
    assert json.loads(run("fit t.csv --outputs y --ignore note -o model --json"))["rows"] == ROWS


def test_a_long_cell_passes_through(run, model):
    write("t.csv", with_cell(2, "id", "a" * 200_000))
    run("predict model t.csv -o out.csv")
    assert "a" * 200_000 in Path("out.csv").read_text(encoding="utf-8")


def test_misplaced_names_are_refused(run, model):
    assert "named as a table" in run("fit t.csv --outputs a --inputs x -o test.csv", 1)
    assert "another format" in run("predict model t.csv -o out.parquet.gz", 1)
    assert "the output 'day' holds dates" in run("fit t.csv --outputs day --inputs x -o model", 1)


def test_time_zones_are_converted_and_never_assumed(run):
    write("t.csv", "t,y\n" + "".join(f"2024-03-01T{hour:02d}:00:00Z,{np.sin(hour / 3)}\n" for hour in range(20)))
    run("fit t.csv --outputs y -o model")
    write("new.csv", "t\n2024-03-01T05:00:00Z\n2024-03-01T07:00:00+02:00\n")
    run("predict model new.csv -o out.csv")
    np.testing.assert_allclose(read("out.csv")["y_mean"].astype(float), np.sin(5 / 3), atol=1e-2)
    write("new.csv", "t\n2024-03-01T05:00:00\n")
    assert "zoned" in run("predict model new.csv -o out.csv", 1)


def test_incomplete_rows_and_new_categories_are_reported(run, model):
    write("t.csv", with_cell(3, "x", "NA", with_cell(4, "site", "nort")))
    assert json.loads(run("predict model t.csv -o out.csv --skip-incomplete --json")) == {"rows": ROWS, "skipped": 1}
    assert "'nort'" in run.shown.err
    assert np.flatnonzero(read("out.csv")["a_mean"] == "").tolist() == [1]


def test_missing_inputs_are_fitted_and_predicted(run):
    write("t.csv", with_cell(3, "x", "NA", with_cell(4, "site", "", with_cell(5, "day", ""))))
    run("fit t.csv --outputs a,b --ignore id -o model")
    post = fastgp.load("model")
    assert post.data.n == ROWS and np.isnan(post.data.X).sum() == 3
    assert "x (1 row" in run("show model") and "rmse" in run("evaluate model t.csv --json")
    assert json.loads(run("predict model t.csv -o out.csv --json")) == {"rows": ROWS, "skipped": 0}
    np.testing.assert_allclose(read("out.csv")["a_std"].astype(float), post.predict(post.data.X).std[:, 0], 1e-5)
    write("t.csv", "x,z,a\n1,,2\n2,,3\n")
    assert "the input 'z' has no value" in run("fit t.csv --outputs a -o model", 1)


def test_no_input_and_no_column_is_overwritten(run, model):
    os.symlink("t.csv", "link.csv")
    for words in (
        "predict model t.csv -o link.csv",
        "predict model t.csv -o model",
        "fit t.csv --outputs a -o ./t.csv",
    ):
        assert "would overwrite the input" in run(words, 1)
    assert Path("t.csv").read_bytes() == CLEAN.encode()
    run("predict model t.csv -o out.csv")
    assert "two columns named 'a_mean'" in run("predict model out.csv -o again.csv", 1)


def test_impute_changes_only_the_gaps(run, expected):
    assert json.loads(run("impute t.csv --outputs a,b --ignore id -o out.csv --json"))["filled"] == {"a": 0, "b": 2}
    found, known = read("out.csv"), ~np.isnan(B)
    assert all((found[name] == cells)[known].all() for name, cells in read("t.csv").items())
    np.testing.assert_allclose(found["b"].astype(float), expected.impute().mean[:, 1], rtol=1e-9)
    np.testing.assert_allclose(found["b_std"].astype(float), expected.impute().std[:, 1], rtol=1e-9)


@pytest.mark.parametrize("table", ["", "t.csv"])
def test_scores_follow_their_definitions(run, model, expected, monkeypatch, table):
    monkeypatch.setattr("fastgp.cli.sources.delimited.BATCH_BYTES", 300)
    prediction, seen = expected.predict(INPUTS) if table else expected.loo(corrected=True), ~np.isnan(B)
    error = (B - prediction.mean[:, 1])[seen]
    student = stats.t(prediction.df, scale=prediction.scale[seen, 1])
    assert json.loads(run(f"evaluate model {table} --json"))["b"] == pytest.approx(
        {
            "count": ROWS - 2,
            "r2": 1 - np.mean(error**2) / np.var(B[seen]),
            "rmse": np.sqrt(np.mean(error**2)),
            "mae": np.mean(abs(error)),
            "nlpd": -np.mean(student.logpdf(error)),
            "coverage_95": np.mean(abs(error) <= student.ppf(0.975)),
        }
    )


def test_a_test_table_may_lack_some_outputs(run, model):
    both = json.loads(run("evaluate model t.csv --json"))
    write("t.csv", CLEAN.replace("a,b", "a,B", 1))
    assert json.loads(run("evaluate model t.csv --json")) == both
    write("t.csv", CLEAN.replace("a,b", "c,b", 1))
    assert json.loads(run("evaluate model t.csv --json")) == {"b": both["b"]}
    write("t.csv", CLEAN.replace("a,b", "c,d", 1))
    assert "no column 'a'" in run("evaluate model t.csv", 1)


def test_show(run, model, expected):
    assert run("show model") == f"{expected}\n"
    facts = json.loads(run("show model --json"))
    assert facts["inputs"] == {"site": "category", "day": "date", "x": "number"}
    assert facts["log_likelihood"] == pytest.approx(expected.log_likelihood)
    assert "not a saved fastgp model" in run("show t.csv", 1)


def test_model_options_reach_the_fit(run):
    run("fit t.csv --outputs a,b --inputs x --kernel matern32 --rank 1 --full-noise -o model")
    kernel = fastgp.kernels.ICM(fastgp.kernels.Matern32(), rank=1)
    direct = fastgp.fit(X, np.column_stack([A, B]), kernel=kernel, noise="full")
    assert load("model").log_likelihood == pytest.approx(direct.log_likelihood)
    run("fit t.csv --outputs a --inputs day --variances x -o model")
    np.testing.assert_array_equal(load("model").data.y_var[:, 0], X)


@pytest.mark.parametrize("names", [["=low", "mid", "high"], ["no", "yes"], [0, 1]])
def test_classes(run, names):
    labels = np.array(names)[(X * len(names) / 3).astype(int)]
    write("t.csv", "x,c\n" + "".join(f"{x},{label}\n" for x, label in zip(X, labels, strict=True)) + "1.0,NA\n")
    facts = json.loads(run("fit t.csv --outputs c -o model --json" + " --likelihood bernoulli" * (names == [0, 1])))
    assert facts["classes"] == {"c": sorted(map(str, names))}
    assert facts["leave_one_out"]["c"]["count"] == ROWS and facts["leave_one_out"]["c"]["accuracy"] > 0.8
    run("predict model t.csv -o out.csv")
    found, prediction = read("out.csv"), load("model").predict(X)
    predicted = prediction.label.ravel().astype(labels.dtype)
    assert found["c_label"][:-1].tolist() == [str(label).replace("=", "'=") for label in predicted]
    last = found[f"c_probability_{max(names)}"][:-1].astype(float)
    np.testing.assert_allclose(last, prediction.probabilities.reshape(ROWS, -1)[:, -1], rtol=1e-9)
    scores = {"count": ROWS, "accuracy": np.mean(predicted == labels)}
    scores["log_loss"] = -prediction.log_density(labels).mean()
    assert json.loads(run("evaluate model t.csv --json"))["c"] == pytest.approx(scores)


def test_outputs_and_groups_may_differ_in_their_classes(run):
    rows = [f"{site},{x},{site if x > 1.5 else 'low'},{x > 1}\n" for site, x in zip(SITES, X, strict=True)]
    write("t.csv", "site,x,c,d\n" + "".join(rows).replace("NA", "south"))
    run("fit t.csv --outputs c,d --by site --jobs 1 -o models")
    run("predict models t.csv -o out.csv")
    found = read("out.csv")
    assert np.mean(found["c_label"] == found["c"]) > 0.9 and np.mean(found["d_label"] == found["d"]) > 0.9
    assert not found["c_probability_north"][SITES != "north"].astype(float).any()


@pytest.mark.parametrize(
    "option",
    ["warp=log", "likelihood=poisson", "likelihood=negative_binomial", "likelihood=student_t", "solver=vecchia"],
)
def test_every_command_takes_every_kind_of_model(run, option):
    counts = np.round(np.exp(A + 2))
    write("t.csv", "x,y\n" + "".join(f"{x},{count}\n" for x, count in zip(X, counts, strict=True)) + "1.0,\n")
    assert json.loads(run(f"fit t.csv --outputs y --{option} -o model --json"))["leave_one_out"]["y"]["count"] == ROWS
    direct = fastgp.fit(np.append(X, 1.0), np.append(counts, np.nan), **dict([option.split("=")]))
    run("predict model t.csv -o out.csv --interval 0.8")
    np.testing.assert_allclose(read("out.csv")["y_high"][:-1].astype(float), direct.predict(X).interval(0.8)[1])
    run(f"impute t.csv --outputs y --{option} -o out.csv")
    assert float(read("out.csv")["y"][-1]) == pytest.approx(direct.impute().mean[-1])
    assert json.loads(run("evaluate model t.csv --json"))["y"]["coverage_95"] > 0.8


def test_each_row_is_predicted_by_the_model_of_its_group(run):
    assert json.loads(run(FIT_BY.replace("--jobs 1", "--jobs 2")))["fitted"] == 3
    run("predict models t.csv -o out.csv")
    for site in set(SITES):
        own = site == SITES
        direct = fastgp.fit(X[own], A[own]).mean(X[own])
        np.testing.assert_allclose(read("out.csv")["a_mean"][own].astype(float), direct, rtol=1e-9)
    assert json.loads(run("show models --json"))["groups"]["NA"]["rows"] == ROWS // 3
    assert json.loads(run("evaluate models --json"))["a"]["count"] == ROWS
    write("t.csv", with_cell(8, "site", "south"))
    assert "row 8, column 'site': there is no model for 'south'" in run("predict models t.csv -o out.csv", 1)


def test_a_failed_group_is_listed_and_only_changed_groups_are_fitted_again(run):
    write("t.csv", with_cell(2, "a", "oops"))
    assert "group 'north' failed: t.csv, row 2, column 'a'" in run(FIT_BY, 1)
    assert json.loads(run.shown.out)["fitted"] == 2
    assert "its fit failed" in run("predict models t.csv -o out.csv", 1)
    write("t.csv", with_cell(3, "a", "0.5"))
    assert json.loads(run(FIT_BY)) == {"fitted": 2, "already_fitted": 1, "failed": {}, "not_converged": []}
    assert json.loads(run(FIT_BY + " --kernel matern12"))["fitted"] == 3
    assert len(os.listdir("models")) == 3 + 1


def test_a_name_cannot_steer_a_path(run, tmp_path):
    names = ["../up", f"{tmp_path}/root", "..", "a", "A", "a/", "x" * 400, "CON", INDEX]
    write("t.csv", "site,x,a\n" + "".join(f"{names[row % 9]},{X[row]},{A[row]}\n" for row in range(ROWS)))
    run(FIT_BY)
    assert sorted(os.listdir()) == ["models", "t.csv"]
    assert len({name.lower() for name in os.listdir("models")}) == len(names) + 1
    assert list(json.loads(run("show models --json"))["groups"]) == names


def test_an_interrupted_run_resumes(run, monkeypatch):
    save = fastgp.Posterior.save

    def save_and_interrupt(posterior, path):
        save(posterior, path)
        signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(fastgp.Posterior, "save", save_and_interrupt)
        assert "the same command resumes" in run(FIT_BY, 130)
    assert "has not ended" in run("predict models t.csv -o out.csv", 1)
    assert json.loads(run(FIT_BY)) == {"fitted": 2, "already_fitted": 1, "failed": {}, "not_converged": []}


def test_the_module_runs_without_the_slow_imports(run):
    command = [sys.executable, "-X", "importtime", "-m", "fastgp", *FIT.split()]
    environment = os.environ | {"PYTHONPATH": str(Path(fastgp.__file__).parents[1])}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert "Leave-one-out" in done.stdout
    assert not any(name in done.stderr for name in ("pandas.core", "joblib", "distributed"))


@pytest.mark.parametrize("command", ["", "fit", "predict", "impute", "evaluate", "show", "bench"])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"usage: fastgp {command}" in capsys.readouterr().out


def test_bench_prints_the_comparison(run, monkeypatch):
    monkeypatch.setattr(bench, "_pairs", lambda: [bench._likelihoods(20, 2, 2)])
    assert "| Likelihood and gradient, n 20" in run("bench")


def test_a_mistake_in_the_arguments_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["predict", "model", "new.csv", "-o", "out.csv", "--interval", "95"])
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--warp log -o model", "t.csv, row 4, column 'y': the value is -1; expected positive"),
        ("--likelihood poisson -o model", "t.csv, row 4, column 'y': the value is -1; expected counts"),
        ("-o notes.txt", "notes.txt exists and is not a saved model"),
        ("-o -", "not written to standard output"),
    ],
)
def test_fit_names_the_cause_and_replaces_nothing(run, words, message):
    write("t.csv", "x,y\n1,2\n2,\n3,-1\n4,5\n")
    write("notes.txt", "keep me")
    assert message in run(f"fit t.csv --outputs y {words}", status=1)
    assert Path("notes.txt").read_text() == "keep me"


def test_a_result_never_replaces_a_model(run, model):
    saved = Path("model").read_bytes()
    for name in "other.fastgp", "other":
        Path(name).write_bytes(saved)
        for command in "predict model t.csv", "impute t.csv --outputs b --inputs x":
            assert "would overwrite a saved model" in run(f"{command} -o {name}", 1)
        assert Path(name).read_bytes() == saved


def test_finished_groups_are_never_lost(run):
    run(FIT_BY)
    run("predict models t.csv -o before.csv")
    write("clean.csv", CLEAN)
    header, *lines = CLEAN.splitlines(keepends=True)
    write("t.csv", header + "".join(lines[::3]))
    assert json.loads(run(FIT_BY))["already_fitted"] == 1
    assert "models of other columns for the groups" in run(FIT_BY.replace("--inputs x", "--inputs day"), 1)
    write("t.csv", CLEAN)
    for change in " --likelihood poisson", " --max-memory 1e-9", ",day --likelihood poisson":
        run(FIT_BY.replace("--inputs x", "--inputs x" + change), 1)
        assert len(json.loads(run.shown.out)["failed"]) == 3
        run("predict models clean.csv -o after.csv")
        assert Path("after.csv").read_bytes() == Path("before.csv").read_bytes()
    assert "its earlier model is used" in run.shown.err
    next(Path("models").glob("north*")).write_bytes(b"")
    assert json.loads(run(FIT_BY)) == {"fitted": 1, "already_fitted": 2, "failed": {}, "not_converged": []}
    run("predict models t.csv -o after.csv")
    assert not run.shown.err and Path("after.csv").read_bytes() == Path("before.csv").read_bytes()


def in_a_process(words):
    environment = os.environ | {"PYTHONPATH": str(Path(fastgp.__file__).parents[1])}
    subprocess.run([sys.executable, "-m", "fastgp", *words.split()], env=environment, check=True)


@pytest.mark.parametrize("has_pandas_loaded", [True, False])
def test_spans_of_time_are_read_and_written_faithfully(run, has_pandas_loaded):
    pd = pytest.importorskip("pandas")
    waits = pd.to_timedelta(["1h", "-90min", None, "2 days 00:00:10.000000001", "0s", "10s"])
    months, quarters = pd.period_range("2024-01", periods=6, freq="M"), pd.PeriodIndex(["2024Q2", None] * 3, freq="Q")
    pd.DataFrame({"wait": waits, "month": months, "quarter": quarters, "a": A[:6]}).to_parquet("t.parquet")
    run("fit t.parquet --outputs a --inputs month -o model")
    assert load("model").data.X[:2, 0].tolist() == [19723, 19754]
    (run if has_pandas_loaded else in_a_process)("predict model t.parquet -o out.csv")
    found = read("out.csv")
    assert found["wait"][0] == "0 days 01:00:00" and pd.to_timedelta(found["wait"].tolist()).equals(waits)
    assert found["month"][0] == "2024-01" and found["quarter"][:2].tolist() == ["2024Q2", ""]
    (run if has_pandas_loaded else in_a_process)("predict model t.parquet -o out.parquet")
    assert pd.read_parquet("out.parquet").month.tolist() == months.tolist()


def test_pandas_opens_predictions_for_numbered_columns(run):
    pd = pytest.importorskip("pandas")
    pd.DataFrame(np.column_stack([X, A])).to_parquet("t.parquet")
    run("fit t.parquet --outputs 1 -o model")
    run("predict model t.parquet -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == ["0", "1", "1_mean", "1_std"]


def test_a_date_format_leaves_numbers_alone(run):
    def kinds(least, options="", status=0):
        rows = (f"{1990 + row},{least + 5 * row},{a}\n" for row, a in enumerate(A))
        write("t.csv", "year,height,a\n" + "".join(rows))
        found = run(f"fit t.csv --outputs a --date-format %Y -o model --json {options}", status)
        return found if status else json.loads(found)["inputs"]

    assert kinds(1200) == kinds(1850, "--dates year") == {"year": "date", "height": "number"}
    assert "name those that do with --dates" in kinds(1850, status=1)


def test_a_folder_of_parquet_files_is_one_table(run, expected):
    table = pa.table({**INPUTS, "a": A, "b": B})
    os.mkdir("parts")
    pq.write_table(table[:4].drop_columns("b"), "parts/0.parquet")
    pq.write_table(table[4:], "parts/1.parquet")
    write("parts/_SUCCESS", "")
    run("fit parts --outputs a,b -o model")
    np.testing.assert_array_equal(load("model").data.X, expected.data.X)
    np.testing.assert_array_equal(load("model").data.Y[:, 1], [np.nan] * 4 + [*B[4:]])
    assert "would overwrite the input" in run("predict model parts -o parts/out.parquet", 1)
    pq.write_to_dataset(table, "by_site", ["site"])
    run("predict model by_site -o out.csv")
    assert sorted(zip(read("out.csv")["x"].astype(float), read("out.csv")["site"], strict=True)) == sorted(
        zip(X, SITES, strict=True)
    )


def test_a_workbook_gives_the_clean_data(run, expected):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Trial")
    for record in ["Trial of 2024"], [], ["id", "Site", "day", "x", "a", "b"]:
        sheet.append(record)
    for row in range(ROWS):
        sheet.append(["@home", SITES[row], DAYS[row].item(), X[row], A[row], "#N/A" if np.isnan(B[row]) else B[row]])
        sheet.append([])
    book.save("t.xlsx")
    run(FIT.replace(".csv", ".xlsx"))
    assert "the sheet 'Trial'" in run.shown.err
    np.testing.assert_array_equal(load("model").data.X, expected.data.X)
    np.testing.assert_array_equal(load("model").data.Y, expected.data.Y)
    run("predict model t.xlsx --sheet Trial -o out.csv")
    assert read("out.csv")["id"][0] == "'@home" and read("out.csv")["day"][0] == "2024-01-01"
    np.testing.assert_allclose(read("out.csv")["a_mean"].astype(float), expected.mean(INPUTS)[:, 0])
    sheet["D6"] = "#DIV/0!"
    book.save("t.xlsx")
    assert "row 6, column 'x': '#DIV/0!' is not a number" in run(FIT.replace(".csv", ".xlsx"), 1)
    write("t.xlsx", CLEAN)
    assert "t.xlsx cannot be read" in run(FIT.replace(".csv", ".xlsx"), 1)


def test_a_hangup_leaves_no_partial_file(run, model, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        run("predict model t.csv -o out.csv", 130)
        assert sorted(os.listdir()) == ["model", "t.csv"]
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup does
        run("predict model t.csv -o out.csv")
    finally:
        signal.signal(signal.SIGHUP, before)


def test_remedies_are_given_as_options(run):
    write("t.csv", CLEAN.replace(",NA,", ",south,"))
    assert "--likelihood categorical" in run("fit t.csv --outputs site --inputs x --likelihood bernoulli -o model", 1)


def test_bands_are_categories_and_a_lost_class_is_reported(run):
    write(
        "t.csv",
        "age,site\n"
        + "".join(f"{age},{site}\n" for age, site in zip(["<25", "25-29", "30-35", ">35"] * 9, SITES, strict=True)),
    )
    assert json.loads(run("fit t.csv --outputs site -o model --json"))["inputs"] == {"age": "category"}
    assert "taking 'NA' in the output 'site' as not observed" in run.shown.err


def write_columns(name, **columns):
    write(name, "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)]))


@pytest.mark.parametrize("by", ["", "--by g --jobs 1"])
def test_per_value_columns_are_remembered(run, by):
    n, o, w = np.arange(ROWS) % 7 + 3, (X[::-1] / 4).round(3), np.arange(ROWS) % 2 + 0.5
    k = np.random.default_rng(0).binomial(n, 1 / (1 + np.exp(1 - X)))
    write_columns("k.csv", g=["only"] * ROWS, x=X, k=k, n=n, o=o, w=w, more=2 * n)
    run(f"fit k.csv --outputs k --inputs x --trials n --offset o --weights w -o model {by}")
    direct = fastgp.fit(X, k, likelihood="binomial", trials=n, offset=o, weights=w)
    for option, trials in ("", n), ("--trials more", 2 * n):
        run(f"predict model k.csv -o p.csv {option}")
        assert np.allclose(read("p.csv")["k_mean"].astype(float), direct.mean(X, offset=o, trials=trials))
    scores = json.loads(run("evaluate model k.csv --json"))["k"]
    assert scores["nlpd"] == pytest.approx(-direct.log_predictive_density(X, k, offset=o, trials=n).mean())
    write_columns("bare.csv", g=["only"], x=[1.0])
    assert "'o'" in run("predict model bare.csv -o p.csv", 1)
    assert "row 2" in run("fit k.csv --outputs more --inputs x --trials n -o other", 1)


def test_a_model_from_python_is_told_where_its_offset_is(run):
    fastgp.fit({"x": X}, {"a": A}, offset=X).save("model")
    assert "--offset must name" in run("predict model t.csv -o p.csv", 1)
    run("predict model t.csv -o p.csv --offset x")
    assert np.allclose(read("p.csv")["a_mean"].astype(float), load("model").mean(X, offset=X)[:, 0])


def test_censored_values_are_scored_by_their_probability(run):
    y, sides = np.maximum(A, 0.3), -1 * (A < 0.3)
    write_columns("c.csv", x=X, y=y, side=sides)
    scores = json.loads(run("fit c.csv --outputs y --censored side -o model --json"))["leave_one_out"]["y"]
    left_out = fastgp.fit(X, y, censored=sides).loo(corrected=True)
    assert scores["count"] == ROWS and scores["nlpd"] == pytest.approx(-left_out.log_density(y, sides).mean())
    assert scores["mae"] == pytest.approx(np.abs(left_out.mean - y)[sides == 0].mean())


def test_ratings(run):
    order, grades = ["poor", "fair", "good"], np.digitize(A, [0.3, 1.2])
    write_columns("r.csv", x=X, word=np.take(order, grades), stars=grades + 1, others=grades[::-1])
    expected = fastgp.fit(X, grades, likelihood="ordinal").predict(X).probabilities[:, 0]
    assert "--classes" in run("fit r.csv --outputs word --inputs x --likelihood ordinal -o model", 1)
    for options, column in (
        ("word --classes poor,fair,good", "word_probability_poor"),
        (
            "stars --likelihood ordinal",
            "stars_probability_1",
        ),
    ):
        assert "log_loss" in run(f"fit r.csv --inputs x --outputs {options} -o model")
        run("predict model r.csv -o p.csv")
        assert np.allclose(read("p.csv")[column].astype(float), expected)
    assert "others" in run("fit r.csv --inputs x --outputs stars,others --likelihood ordinal -o model")


def test_an_ordered_parquet_column_is_ordinal(run):
    order = ["poor", "fair", "good"]
    rated = pa.DictionaryArray.from_arrays(np.digitize(A, [0.3, 1.2]), order, ordered=True)
    pq.write_table(pa.table({"x": X, "rated": rated}), "r.parquet")
    run("fit r.parquet --outputs rated -o model")
    assert load("model").classes.tolist() == order


def test_a_class_named_like_a_gap_is_scored(run):
    pq.write_table(pa.table({"x": X, "site": pa.array(SITES).dictionary_encode()}), "t.parquet")
    run("fit t.parquet --outputs site --effort quick --no-summary -o model")
    assert json.loads(run("evaluate model t.csv --json"))["site"]["count"] == ROWS


@pytest.mark.parametrize("label", ["", "Gesamt"])
def test_a_row_of_sums_is_refused_whatever_marks_it(run, label):
    write_columns("t.csv", site=[*SITES, label], x=[*X, ""], a=[*A, round(A.sum(), 3)])
    assert re.search("row 38, column 'a': .* is the sum of the rows above", run("fit t.csv --outputs a -o model", 1))
    write_columns("t.csv", x=range(20), a=2 ** np.arange(20))
    run("fit t.csv --outputs a --effort quick --no-summary -o model")


def test_a_gap_is_not_filled_without_its_trials(run):
    write_columns("t.csv", x=[1, 2, 3, 4], k=[1, "", 4, 2], n=[5, "", 9, 3])
    assert "row 3, column 'n'" in run("impute t.csv --outputs k --trials n -o out.csv", 1)


def test_bad_responses_are_named_by_the_files_row(run):
    write_columns("t.csv", x=[1, 2, 3, 4], k=[1, 0, 4, 2], c=["lo", "hi", "mid", "top"])
    fit = "fit t.csv --inputs x -o model --outputs"
    assert "row 4, column 'k': the value is 4; expected 0 or 1, or" in run(f"{fit} k --likelihood binomial", 1)
    assert "row 5, column 'c': 'top' is not among --classes" in run(f"{fit} c --classes lo,mid,hi", 1)
