"""Three simulated gauges on one river, two of which fail for a while. The others fill in the gaps.

Writes fit.png, or the path given: python examples/pictures.py docs/images/fit.png
"""

import sys

import numpy as np

import fastgp

rng = np.random.default_rng(3)
days = np.arange(180)
kernel = fastgp.kernels.Matern52(lengthscale=14.0)
rain, melt, tide = (np.linalg.cholesky(kernel(days) + 1e-9 * np.eye(len(days))) @ rng.normal(size=(len(days), 3))).T
dates = np.datetime64("2025-03-01") + days * np.timedelta64(1, "D")
levels = {
    "upstream (m)": 1.6 + 0.30 * rain + 0.10 * melt,
    "bridge (m)": 2.9 + 0.45 * rain,
    "estuary (m)": 4.4 + 0.35 * rain - 0.20 * melt + 0.10 * tide,
}
readings = {name: level + 0.05 * rng.normal(size=len(days)) for name, level in levels.items()}
gaps = {"bridge (m)": slice(35, 85), "estuary (m)": slice(110, 160)}
kept = {name: values.copy() for name, values in readings.items()}
for name, gap in gaps.items():
    kept[name][gap] = np.nan

posterior = fastgp.fit({"date": dates}, kept)
print(posterior)

axes = dict(zip(levels, fastgp.plot.fit(posterior), strict=True))
for name, gap in gaps.items():
    hidden = axes[name].scatter(
        dates[gap], readings[name][gap], s=11, facecolors="none", edgecolors="#c8452f", zorder=3
    )
top = axes["upstream (m)"]
handles, labels = top.get_legend_handles_labels()
top.legend(
    [*handles, hidden],
    [*labels, "hidden from the fit"],
    ncols=4,
    frameon=False,
    loc="lower center",
    bbox_to_anchor=(0.5, 1),
)
top.figure.set_size_inches(9, 5.4)
top.figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "fit.png", dpi=130)
