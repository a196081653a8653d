"""Carbon dioxide at Mauna Loa: a composite kernel fitted to the early years, and extrapolated to the later ones.

The data (Keeling; Scripps and NOAA) is mauna_loa.csv, with the columns year, co2 and split, in the folder that
FASTGP_DATA names.
"""

import os
from pathlib import Path

import numpy as np

import fastgp
from fastgp import Fixed
from fastgp import kernels as k

folder = Path(os.environ.get("FASTGP_DATA", "."))
if not (folder / "mauna_loa.csv").exists():
    raise SystemExit("Set FASTGP_DATA to the folder that holds mauna_loa.csv")
table = np.genfromtxt(folder / "mauna_loa.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")
year, co2, early = table["year"], table["co2"], table["split"] == "train"

trend = k.SE(lengthscale=50.0)
seasons = k.SE(lengthscale=100.0) * k.Periodic(period=Fixed(1.0))
irregularities = k.RationalQuadratic(lengthscale=1.0)
posterior = fastgp.fit(year[early], co2[early], kernel=trend + seasons + irregularities)
print(posterior)

forecast = posterior.predict(year[~early])
low, high = forecast.interval(0.95)
for row in range(0, len(low), 48):
    print(f"{year[~early][row]:.0f}: {co2[~early][row]:.1f} ppm measured, {low[row]:.1f} to {high[row]:.1f} forecast")
