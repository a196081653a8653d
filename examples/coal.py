"""The rate of British coal-mining disasters from 1851 to 1962 (Jarrett 1979), as a log-Gaussian Poisson process.

Run it as `python examples/coal.py FILE`, for a CSV file with the columns year and disasters. Without one it looks for
coal.csv in the folder that FASTGP_DATA names, and failing that it simulates counts like them.
"""

import os
import sys
from pathlib import Path

import numpy as np

import fastgp

path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(os.environ.get("FASTGP_DATA", "../shared/data"), "coal.csv")
if len(sys.argv) > 1 or path.exists():
    years, counts = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
else:
    print(f"There is no {path}, so these counts are simulated.")
    years = np.arange(1851.0, 1963.0)
    counts = np.random.default_rng(0).poisson(np.where(years < 1890, 3.1, 0.9))

posterior = fastgp.fit(years, counts, likelihood="poisson")
print(posterior)

decades = np.arange(1855, 1960, 10)
prediction = posterior.predict(decades)
low, high = prediction.interval(0.9)
print("\nyear  disasters a year  90% of years")
for row in zip(decades, prediction.mean, low, high, strict=True):
    print("{}  {:16.2f}  {:.0f} to {:.0f}".format(*row))

left_out = posterior.loo().log_density(counts).mean()
print(f"\nleave-one-out log probability of a year's count: {left_out:.3f}")
