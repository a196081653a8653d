"""Co-kriging the Jura soil survey: cadmium at 100 sites where only nickel and zinc were measured.

The data (Atteia, Dubois and Webster 1994; `jura` in R's gstat) is read from the folder that FASTGP_DATA names:
jura_train.csv has Xloc, Yloc, Cd, Ni and Zn with Cd blank at those sites, and jura_test.csv their Xloc, Yloc and Cd.
"""

import os
from pathlib import Path

import numpy as np

import fastgp

folder = Path(os.environ.get("FASTGP_DATA", "."))
if not (folder / "jura_train.csv").exists():
    raise SystemExit("Set FASTGP_DATA to the folder that holds jura_train.csv")
train, test = (np.genfromtxt(folder / f"jura_{part}.csv", delimiter=",", skip_header=1) for part in ("train", "test"))
X, Y = train[:, :2], train[:, 2:]
hidden = np.isnan(Y[:, 0])

together = fastgp.fit(X, Y)
print(together)

guesses = {
    "cadmium alone": fastgp.fit(X, Y[:, 0]).mean(X[hidden]),
    "with nickel and zinc": together.impute().mean[hidden, 0],
    "the same on logarithms": fastgp.fit(X, Y, warp="log").impute().median[hidden, 0],
    "autoregressive on logarithms": fastgp.Autoregressive(warp="log").fit(X, Y).impute().median[hidden, 0],
}
for label, guess in guesses.items():
    print(f"Mean absolute error, {label}: {np.abs(guess - test[:, 2]).mean():.3f}")
