"""The real data sets. Add to the end of a family: a set's place decides whether it is set aside."""

from typing import Any

import numpy as np

from bench.league.entry import Entry, Task
from bench.league.splits import Options, forecasts, gaps, globe, schools, table, wind


def _uci(name: str, folds: int, quick: int = 0) -> Entry:
    return Entry(name, table(f"league/tables/{name}"), folds, quick)


def _messy(name: str, output: str, folds: int, quick: int = 0, task: Task = "numbers", **how: Any) -> Entry:
    return Entry(name, table(f"league/messy/{name}", output, **how), folds, quick, task)


def _series(name: str, season: int = 1) -> Entry:
    return Entry(name, forecasts(f"league/series/{name}", season), 5, 5, "series")


def _likelihood(name: str) -> Options:
    return lambda rows: {"likelihood": name}


def _ordered(y: Any) -> Any:
    return y.astype("category").cat.as_ordered()


def _flag(y: Any) -> Any:
    return y.astype(bool)


def _with(column: str, likelihood: str, options: Options) -> dict[str, Any]:
    """Per-value data made from one column, for fitting and for predicting."""
    return {"fit": lambda rows: {"likelihood": likelihood, **options(rows)}, "predict": options, "in_options": [column]}


def _survival(rows: Any) -> dict[str, Any]:
    return {"censored": 1 * (rows["status"] != 2).to_numpy(), "warp": "log"}


def _from_zero(rows: Any) -> dict[str, Any]:
    return {"censored": -1 * (rows["affairs"] == 0).to_numpy()}


EXPOSURE = _with("Holders", "poisson", lambda rows: {"offset": np.log(rows["Holders"])})
TRIALS = _with("size", "binomial", lambda rows: {"trials": rows["size"]})
POISSON, OVERDISPERSED = _likelihood("poisson"), _likelihood("negative_binomial")
OTHER_USE = ("nvisits", "ovisits", "novisits", "emergency", "hospital")

TABLES = [
    _uci("challenger", 10, 10),
    _uci("fertility", 10, 10),
    _uci("autos", 10),
    _uci("servo", 10, 10),
    _uci("breastcancer", 10, 10),
    _uci("machine", 10),
    _uci("autompg", 10, 10),
    _uci("forest", 10, 5),
    _uci("stock", 10),
    _uci("pendulum", 10, 5),
    _uci("energy", 10, 5),
    _uci("solar", 5),
    _uci("airfoil", 5, 3),
    _uci("wine", 5, 3),
    _uci("gas", 1),
    _uci("skillcraft", 1),
    _uci("sml", 1),
    _uci("pol", 1),
    _uci("elevators", 1),
    _uci("keggdirected", 1),
]

MESSY = [
    _messy("medexp", "med", 6, 3, rows=1000),
    _messy("nmes1988", "visits", 3, 0, "counts", drop=OTHER_USE, rows=1000, fit=OVERDISPERSED),
    _messy("rainibk", "rain", 3, rows=1500),
    _messy("mcycle", "accel", 10, 10),
    _messy("ames", "Sale_Price", 3, rows=1000),
    _messy("airquality", "Ozone", 10),
    _messy("penguins", "body_mass_g", 10, 5),
    _messy("pbc", "time", 10, 3, drop=("id", "status")),
    _messy("insurance", "Claims", 10, 0, "counts", **EXPOSURE),
    _messy("cbpp", "incidence", 10, 10, "counts", **TRIALS),
    _messy("bitterness", "rating", 10, 10, "labels", drop=("response",), convert=_ordered),
    _messy("affairs", "affairs", 5),
    _messy("chickweight", "weight", 10, 5),
    _messy("sleepstudy", "Reaction", 10, 10),
    _messy("psid7682", "wage", 1, convert=np.log),
    _messy("insteval", "y", 1, rows=10_000),
    # Apart from the plain sets above, since errors beyond a limit do not count here.
    Entry("pbc-censored", table("league/messy/pbc", "time", drop=("id", "status"), fit=_survival), 10, 3),
    Entry("affairs-censored", table("league/messy/affairs", "affairs", fit=_from_zero), 5),
]

SERIES = [
    _series("airpassengers", 12),
    _series("nottem", 12),
    _series("usaccdeaths", 12),
    _series("ldeaths", 12),
    _series("ukdriverdeaths", 12),
    _series("johnsonjohnson", 4),
    _series("ukgas", 4),
    _series("qgas", 4),
    _series("lakehuron"),
    _series("austres"),
    _series("lynx"),
    _series("sunspot_year"),
    _series("nile"),
    Entry("elecdemand", forecasts("league/series/elecdemand", 24, "Demand", every=2, history=672), 5, 3, "series"),
    _series("ausair"),
    Entry("mauna_loa", forecasts("mauna_loa", 12, "co2"), 5, 3, "series"),
]

SINGLE = [
    Entry("yacht", table("yacht", "resistance"), 10, 10),
    Entry("concrete", table("concrete", "strength"), 10, 3),
    Entry("kin8nm", table("kin8nm", published=True), 1),
    Entry("pumadyn32nm", table("pumadyn32nm", published=True), 1),
    Entry("kin40k", table("kin40k", published=True), 1),
    Entry("protein", table("protein", "RMSD", published=True), 1),
    Entry("heaton_satellite", table("heaton_satellite", "temp", published=True), 1),
    Entry("kin40k-6000", table("kin40k", published=True, rows=6000), 3, 1),
    Entry("jura-nickel", table("jura_full", "Ni"), 10),
    Entry("pumadyn32nm-500", table("pumadyn32nm", published=True, rows=500), 8, 4),
]

OUTPUTS = [
    Entry("jura", gaps("jura", 2), 1, 1),
    Entry("fx2007", gaps("fx2007"), 1, 1),
    Entry("eeg", gaps("eeg"), 1),
    Entry("slump", table("slump", slice(-3, None)), 10, 10),
    Entry("enb", table("enb", slice(-2, None)), 5, 3),
    Entry("sarcos", table("sarcos_4449", slice(-7, None), rows=1000), 1),
    Entry("weather", gaps("weather"), 1),
    Entry("scm20d", table("scm20d", slice(-16, None), rows=600), 1),
    Entry("atp1d", table("atp1d", slice(-6, None)), 2),
    Entry("school", schools, 1),
    Entry("irish_wind", wind, 3, 1),
    Entry("era_interim", globe, 1),
]

LABELS = [
    Entry("pima", table("pima_ripley", "diabetes", convert=_flag), 10, 5, "labels"),
    Entry("crabs", table("crabs", "male", convert=_flag), 10, 10, "labels"),
    Entry("ionosphere", table("ionosphere", "good", convert=_flag), 5, 0, "labels"),
]

COUNTS = [Entry("coal", table("coal", "disasters", fit=POISSON), 10, 10, "counts")]
