"""The command's grammar and its help."""

from __future__ import annotations

import argparse
import codecs
import csv
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from fastgp import __version__, kernels, likelihoods, warps
from fastgp.fitting.options import EFFORTS

KERNELS = {
    "se": kernels.SE,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "rq": kernels.RationalQuadratic,
}
# For each kind of per-value data in `fastgp.data.values`, its option and what its columns hold.
PER_VALUE_OPTIONS = {
    "y_var": ("--variances", "known noise variances"),
    "offset": ("--offset", "numbers added to the function, such as the log of an exposure"),
    "trials": ("--trials", "the trials that a binomial output counts successes in"),
    "weights": ("--weights", "how many times each value counts"),
    "censored": ("--censored", "-1 where the truth is at most the value, 1 where at least, and else 0"),
}
OVERVIEW = """\
Gaussian processes on tables: learn some columns from the others, and predict them with error bars.

  fastgp fit train.csv --outputs yield,purity -o model.fastgp
  fastgp predict model.fastgp new.csv -o predicted.csv

Tables are CSV files with a header (.csv, .tsv, also with .gz), Parquet files (.parquet) or folders
of them, or Excel workbooks (.xlsx)."""
TABLE = "a CSV, Parquet or Excel table"
RESULT = "a CSV or Parquet file to write"
MODEL = "the file or folder that `fastgp fit` wrote"


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastgp: error: {message}; see `{self.prog} --help`\n")


def _checked(convert: Callable[[str], Any], is_valid: Callable[[Any], Any], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if is_valid(value := convert(text)):
                return value
        except (ValueError, LookupError, csv.Error):
            pass
        raise argparse.ArgumentTypeError(f"got {text!r}, expected {expected}")

    return parse


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


NAMES: dict[str, Any] = {
    "type": _checked(_split_names, lambda names: names and all(names), "column names with commas between them"),
    "action": "extend",
    "default": [],
    "metavar": "A,B",
}
WHOLE = _checked(int, lambda value: value >= 0, "a whole number")
COUNT = _checked(int, lambda value: value > 0, "a whole number above 0")
JOBS = _checked(int, bool, "a number of processes, or -1 for one for each core")
SIZE = _checked(float, lambda value: value > 0, "a number above 0")
LEVEL = _checked(float, lambda value: 0 < value < 1, "a probability such as 0.95")
ENCODING = _checked(lambda name: codecs.lookup(name).name, "a".encode, "an encoding such as cp1252")


def _add_columns(command: Parser) -> None:
    add = command.add_argument_group("columns").add_argument
    add("--outputs", **NAMES, required=True, help="the columns to learn; empty cells are fine, and text means classes")
    add("--inputs", **NAMES, help="the columns to learn from: numbers, dates or categories (default: all others)")
    add("--ignore", **NAMES, help="columns to leave out of the default inputs, such as a row number")
    add("--categorical", **NAMES, help="columns that hold categories although they look like numbers")
    add("--dates", **NAMES, help="columns that hold dates although they look like numbers")
    add("--classes", **NAMES, help="the classes of an ordinal output of text, from the lowest to the highest")
    _add_per_value(add, PER_VALUE_OPTIONS, "one for each output")


def _add_per_value(add: Callable[..., Any], kinds: Iterable[str], remark: str = "if not those of training") -> None:
    for kind in kinds:
        option, meaning = PER_VALUE_OPTIONS[kind]
        add(option, **NAMES, dest=kind, help=f"columns of {meaning}; {remark}")


def _add_model(command: Parser) -> None:
    add = command.add_argument_group("model", "Each of these is chosen from the data unless it is given.").add_argument
    add("--kernel", choices=KERNELS, type=str.lower, help="from matern12, the roughest, to se, the smoothest")
    add("--rank", type=COUNT, metavar="N", help="the outputs share this many hidden functions")
    add("--independent", action="store_true", help="the outputs share nothing")
    add("--full-noise", action="store_true", help="learn how noise is correlated between the outputs")
    add("--warp", choices=warps.NAMED, help="model a transform of outputs that are skewed, or are fractions")
    add("--noise", choices=["varying"], help="learn how the noise changes with the inputs")
    add(
        "--likelihood",
        choices=likelihoods.NAMED,
        help="for measurements, classes, ratings, counts or outliers",
    )
    add("--solver", choices=["auto", "exact", "vecchia", "inducing"], help="auto approximates only large tables")
    add("--objective", choices=["evidence", "loo"], help="maximise the marginal or the leave-one-out likelihood")
    add("--effort", choices=EFFORTS, help="how widely to search for a model (default: standard)")
    add("--restarts", type=WHOLE, metavar="N", help="also try this many random starts")
    add("--seed", type=WHOLE, metavar="N", help="for the random starts (default: 0)")
    add("--max-memory", type=SIZE, metavar="GB", help="the memory that one fit may use")


def _add_reading(command: Parser, incomplete: str) -> None:
    add = command.add_argument_group("reading tables").add_argument
    add("--skip-incomplete", action="store_true", help=f"{incomplete} rows that lack an input")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or , (default: as the file shows)")
    add("--date-format", metavar="FORMAT", help="such as '%%d/%%m/%%Y' (default: like 2024-01-31 12:00:00)")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first that has the columns)")
    add("--encoding", type=ENCODING, default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def _add_workers(command: Parser) -> None:
    add = command.add_argument_group("workers").add_mutually_exclusive_group().add_argument
    add("--jobs", type=JOBS, metavar="N", help="processes for groups (default: one for each core) or for restarts")
    add("--scheduler", metavar="ADDRESS", help="work on the Dask cluster there, such as tcp://127.0.0.1:8786")


def build_parser() -> Parser:
    parser = Parser(prog="fastgp", description=OVERVIEW, epilog="`fastgp COMMAND --help` explains each command.")
    parser.add_argument("--version", action="version", version=f"fastgp {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, details: str) -> Parser:
        added = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.\n{details}")
        if name != "bench":
            added.add_argument("--json", action="store_true", help="print the report as JSON, for scripts")
        return added

    def add_output(to: Parser, metavar: str, meaning: str) -> None:
        to.add_argument("-o", "--out", type=Path, required=True, metavar=metavar, help=meaning)

    fit = command(
        "fit",
        "learn a model from a table",
        "It prints a summary, and scores from predicting each row without it.\n\n"
        "  fastgp fit train.csv --outputs yield,purity -o model.fastgp\n"
        "  fastgp fit sales.csv --outputs units --inputs day,price --by store -o models",
    )
    fit.add_argument("table", type=Path, metavar="TRAIN", help=TABLE)
    add_output(fit, "MODEL", "the file to write, or with --by the folder; it will hold the training rows too")
    fit.add_argument("--by", metavar="COLUMN", help="fit a model for each of its values; run again to resume")
    fit.add_argument("--no-summary", action="store_true", help="skip the summary and scores, which can outlast the fit")
    _add_columns(fit)
    _add_model(fit)
    _add_reading(fit, "leave out")
    _add_workers(fit)

    predict = command(
        "predict",
        "add predictions to a table of any length",
        "OUT has NEW's columns unchanged, then a_mean and a_std for each output a,\n"
        "or for classes a_label and the probability of each.\n\n"
        "  fastgp predict model.fastgp new.csv -o predicted.csv --interval 0.95",
    )
    predict.add_argument("model", type=Path, metavar="MODEL", help=MODEL)
    predict.add_argument("table", type=Path, metavar="NEW", help=f"{TABLE} with the model's inputs")
    add_output(predict, "OUT", RESULT)
    add = predict.add_mutually_exclusive_group().add_argument
    add("--interval", type=LEVEL, metavar="LEVEL", help="add a_low and a_high, which hold this share of new values")
    add("--mean-only", action="store_true", help="leave out a_std, which takes most of the time on large models")
    _add_per_value(predict.add_argument, ["offset", "trials"])
    _add_reading(predict, "leave predictions empty in")

    impute = command(
        "impute",
        "fill the empty cells of some columns",
        "It fits a model to the table, so each gap is informed by the other outputs too.\n"
        "OUT has the filled table, then a_std for each output a: 0 where the value was known.\n\n"
        "  fastgp impute gappy.csv --outputs north,south --inputs day -o filled.csv",
    )
    impute.add_argument("table", type=Path, metavar="TABLE", help=TABLE)
    add_output(impute, "OUT", RESULT)
    _add_columns(impute)
    _add_model(impute)
    _add_reading(impute, "leave unfilled the")

    evaluate = command(
        "evaluate",
        "score a model's predictions",
        "Without TEST, each training row is predicted from the others.\n\n  fastgp evaluate model.fastgp test.csv",
    )
    evaluate.add_argument("model", type=Path, metavar="MODEL", help=MODEL)
    evaluate.add_argument("table", type=Path, metavar="TEST", nargs="?", help=f"{TABLE} with inputs and true outputs")
    _add_per_value(evaluate.add_argument, ["offset", "trials", "censored"])
    _add_reading(evaluate, "leave out")

    show = command("show", "describe a saved model", "\n  fastgp show model.fastgp --json")
    show.add_argument("model", type=Path, metavar="MODEL", help=MODEL)
    show.add_argument("--group", metavar="NAME", help="in a folder of models, describe this group's")

    command("bench", "time fastgp against textbook code on this machine", "It takes a few seconds.")
    return parser
