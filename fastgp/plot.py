"""Pictures of a posterior. Each function draws on the axes `ax`, or on a new figure's, and returns them.

A column or an output is given by its position or its name.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from fastgp.arrays import Array, evenly_spaced
from fastgp.data import tables
from fastgp.data.dataset import Data
from fastgp.data.tables import wide
from fastgp.posterior.base import Posterior
from fastgp.posterior.distributions.warped import WarpedPrediction

try:
    import matplotlib.dates
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fastgp.plot needs matplotlib; install it with `pip install matplotlib`") from error

__all__ = ["fit", "loo", "output_correlation", "relevance", "surface"]

INK, LINE, WARNING = "#22262e", "#1f6fb4", "#c8452f"
MOST_PANELS, MOST_DOTS, MOST_LABELS = 12, 5000, 30
# Names are the user's text, in which a dollar sign starts no formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

Key = int | str
Panels = Axes | Sequence[Axes] | np.ndarray


def _position(argument: str, key: Key, names: Sequence[str]) -> int:
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and -len(names) <= key < len(names):
        return int(key) % len(names)
    raise ValueError(
        f"{argument} has {key!r}; expected a position below {len(names)}, or one of {tables.listed(names)}"
    )


def _positions(argument: str, keys: Key | Sequence[Key], names: Sequence[str]) -> list[int]:
    return [_position(argument, key, names) for key in np.atleast_1d(np.array(keys, dtype=object))]


def _axes(ax: Panels | None, rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> np.ndarray:
    """The given axes as a flat array, or those of a new figure."""
    if ax is None:
        axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **sharing)[1].ravel()
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
        return axes
    axes = np.array(ax, dtype=object).ravel()
    if len(axes) != rows * columns:
        raise ValueError(f"ax has {len(axes)} axes but this picture has {rows * columns} panels; give one for each")
    return axes


def _returned(ax: Panels | None, axes: np.ndarray) -> Any:
    return ax if ax is not None else axes[0] if len(axes) == 1 else axes


def _column(data: Data, position: int) -> tables.Column:
    return data.columns[position] if data.columns else tables.Column(None)


def _most_relevant(posterior: Posterior, count: int) -> list[int]:
    """Categories come last: they make poor axes."""
    data = posterior.data
    relevances = posterior.relevance() if data.d > count else np.zeros(data.d)
    return sorted(np.lexsort((-relevances, np.isin(range(data.d), data.categorical_columns)))[:count].tolist())


def _present(data: Data, position: int) -> Array:
    return data.X[~np.isnan(data.X[:, position]), position]


def _typical_row(data: Data, at: Mapping[Key, Any] | None) -> Array:
    """Each column's median or commonest category, unless `at` gives it a value."""
    row = np.nanmedian(data.X, axis=0)
    for position in data.categorical_columns:
        codes, counts = np.unique(_present(data, position), return_counts=True)
        row[position] = codes[counts.argmax()]
    for key, value in (at or {}).items():
        position = _position("at", key, data.input_names)
        row[position] = _as_numbers("at", data, position, [value])[0]
    return row


def _as_numbers(argument: str, data: Data, position: int, values: Any) -> Array:
    fields = tables.read(argument, {data.input_names[position]: list(values)}) or []
    return tables.encode(argument, fields, [_column(data, position)])[0][:, 0]


def _sweep(data: Data, position: int, count: int, limits: Any = None) -> Array:
    values = _present(data, position)
    if position in data.categorical_columns:
        return np.unique(values)
    low, high = (values.min(), values.max()) if limits is None else _as_numbers("limits", data, position, limits)
    return np.linspace(low, high, count) if low < high else np.linspace(low - 1, high + 1, count)


def _shown(data: Data, position: int, values: Array) -> np.ndarray:
    """A column's numbers as an axis takes them: dates as dates, and categories by rank."""
    kind = _column(data, position).kind
    if kind == "category":
        return np.searchsorted(np.unique(_present(data, position)), values)
    return tables.EPOCH + np.rint(values * 86_400e6).astype("timedelta64[us]") if "datetime" in kind else values


def _label_axis(axis: Any, data: Data, position: int) -> None:
    column = _column(data, position)
    axis.set_label_text(data.input_names[position] + (" (days)" if column.kind == "duration" else ""), **LITERAL)
    if column.kind == "category":
        codes = np.unique(_present(data, position))
        _name_ticks(axis, [column.categories[int(code)] if column.categories else f"{code:g}" for code in codes])
    elif "datetime" in column.kind:
        axis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(axis.get_major_locator()))


def _name_ticks(axis: Any, names: Sequence[str]) -> None:
    step = math.ceil(len(names) / MOST_LABELS)
    is_crowded = axis.axis_name == "x" and len(names) * max(map(len, names)) > 30
    tilt = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(range(0, len(names), step), names[::step], **LITERAL, **tilt)


def _classes(posterior: Posterior) -> list[Any]:
    """Those that every output has, if all are labels."""
    classes = getattr(posterior, "classes", None)
    return classes.tolist() if isinstance(classes, np.ndarray) else []


def _curves(posterior: Posterior) -> tuple[Sequence[str], Array]:
    """The name of each thing that is predicted, and its training values. For classes, these are probabilities."""
    data, classes = posterior.data, _classes(posterior)
    if len(classes) > 2:
        return [str(label) for label in classes], np.where(np.isnan(data.Y), np.nan, np.arange(len(classes)) == data.Y)
    return data.output_names, data.Y


def _title(posterior: Posterior, name: str) -> str:
    if not (classes := _classes(posterior)):
        return name
    return f"P({name})" if len(classes) > 2 else f"P({name} = {classes[1]})"


def _dots(panel: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    some = evenly_spaced(len(x), MOST_DOTS)
    size = float(np.clip(60 / max(1, len(some)) ** 0.35, 2, 18))
    panel.scatter(x[some], y[some], **{"s": size, "color": INK, "linewidths": 0, "zorder": 3} | style)


def fit(
    posterior: Posterior,
    column: Key | None = None,
    outputs: Key | Sequence[Key] | None = None,
    *,
    level: float = 0.95,
    limits: tuple[Any, Any] | None = None,
    at: Mapping[Key, Any] | None = None,
    ax: Panels | None = None,
) -> Any:
    """The data, the mean and the band that holds new observations, along one column: a panel for each output.

    The column is by default the most relevant. The others are held at typical values, or at those in `at`.
    """
    data, (names, Y) = posterior.data, _curves(posterior)
    along = _most_relevant(posterior, 1)[0] if column is None else _position("column", column, data.input_names)
    if outputs is None and len(names) > MOST_PANELS:
        raise ValueError(f"there are {len(names)} outputs; choose up to {MOST_PANELS} of them with outputs=")
    chosen = range(len(names)) if outputs is None else _positions("outputs", outputs, names)
    steps = _sweep(data, along, 500, limits)
    X = np.tile(_typical_row(data, at), (len(steps), 1))
    X[:, along] = steps
    prediction, x = posterior.predict(X), _shown(data, along, steps)
    centre = wide(prediction.mean)
    band = None if _classes(posterior) else [wide(end) for end in prediction.interval(level)]
    axes = _axes(ax, len(chosen), 1, (8, 1.6 + 1.6 * len(chosen)), sharex=True)
    for panel, j in zip(axes, chosen, strict=True):
        seen, is_coded = ~np.isnan(Y[:, j] + data.X[:, along]), along in data.categorical_columns
        # With other inputs the data lie off this slice, so they fade.
        _dots(
            panel, _shown(data, along, data.X[seen, along]), Y[seen, j], alpha=0.9 if data.d == 1 else 0.3, label="data"
        )
        panel.plot(x, centre[:, j], "D" if is_coded else "-", color=LINE, linewidth=1.8, zorder=4, label="mean")
        if band is not None:
            shade, width = (panel.vlines, 14) if is_coded else (panel.fill_between, 0)
            shade(
                x, band[0][:, j], band[1][:, j], color=LINE, alpha=0.2, linewidth=width, label=f"{100 * level:g}% band"
            )
        panel.set_ylabel(_title(posterior, names[j]), **LITERAL)
        panel.margins(x=0.15 if is_coded else 0.01)
        if limits is not None and not is_coded:
            panel.set_xlim(x[0], x[-1])
        _label_axis(panel.xaxis, data, along)
        if ax is None:
            panel.label_outer()
    if data.d > 1:
        axes[0].set_title("other inputs held fixed", loc="left", fontsize="small")
    axes[0].legend(ncols=3, frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return _returned(ax, axes)


def surface(
    posterior: Posterior,
    columns: Sequence[Key] | None = None,
    output: Key = 0,
    *,
    at: Mapping[Key, Any] | None = None,
    resolution: int = 100,
    ax: Panels | None = None,
) -> Any:
    """Maps of the mean and of the latent std over two columns, by default the most relevant: two panels."""
    data, (names, _) = posterior.data, _curves(posterior)
    pair = _most_relevant(posterior, 2) if columns is None else _positions("columns", columns, data.input_names)
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(
            f"a map needs two different columns, but got {tables.listed([data.input_names[c] for c in pair])}"
        )
    j, steps = _position("output", output, names), [_sweep(data, position, resolution) for position in pair]
    X = np.tile(_typical_row(data, at), (len(steps[0]) * len(steps[1]), 1))
    X[:, pair] = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 2)
    prediction, name = posterior.predict(X), _title(posterior, names[j])
    maps = [
        (name, wide(prediction.mean), "viridis"),
        (f"latent std of {names[j]}", wide(prediction.latent_std), "magma_r"),
    ]
    axes = _axes(ax, 1, 2, (10, 4), sharex=True, sharey=True)
    seen = ~np.isnan(data.Y[:, j % data.m] + data.X[:, pair].sum(axis=1))
    x, y = (_shown(data, position, values) for position, values in zip(pair, steps, strict=True))
    for panel, (title, values, colours) in zip(axes, maps, strict=True):
        mesh = panel.pcolormesh(
            x, y, values[:, j].reshape(len(y), len(x)), cmap=colours, shading="nearest", rasterized=True
        )
        panel.figure.colorbar(mesh, ax=panel)
        if np.count_nonzero(seen) <= MOST_DOTS // 5:  # more would hide the map
            _dots(panel, *(_shown(data, c, data.X[seen, c]) for c in pair), edgecolors="white", linewidths=0.4)
        panel.set_title(title, **LITERAL)
        _label_axis(panel.xaxis, data, pair[0])
        _label_axis(panel.yaxis, data, pair[1])
    return _returned(ax, axes)


def relevance(posterior: Posterior, *, most: int = 20, ax: Panels | None = None) -> Any:
    """A bar for each of the `most` relevant inputs. Those that `selected_inputs` drops are grey."""
    values, names, selected = posterior.relevance(), posterior.data.input_names, posterior.selected_inputs()
    ranked = np.argsort(-values, kind="stable")[:most][::-1]
    (panel,) = axes = _axes(ax, 1, 1, (6, 1.2 + 0.28 * len(ranked)))
    bars = panel.barh(range(len(ranked)), values[ranked], color=[LINE if c in selected else "#b4bac3" for c in ranked])
    panel.bar_label(bars, fmt="%.2f", padding=3)
    panel.set_yticks(range(len(ranked)), [names[c] for c in ranked], **LITERAL)
    panel.margins(x=0.1)
    panel.set_xlabel("relevance" + (f" (the top {most} of {len(values)})" if most < len(values) else ""))
    return _returned(ax, axes)


def output_correlation(posterior: Posterior, *, ax: Panels | None = None) -> Any:
    """A heat map of the correlation between the outputs' functions."""
    matrix = posterior.output_correlation()
    names = _curves(posterior)[0]
    (panel,) = axes = _axes(ax, 1, 1, (6.5, 5))
    image = panel.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    panel.figure.colorbar(image, ax=panel, label="correlation")
    _name_ticks(panel.xaxis, names)
    _name_ticks(panel.yaxis, names)
    for (i, j), value in np.ndenumerate(matrix) if len(matrix) <= 10 else ():
        colour, size = "white" if abs(value) > 0.6 else INK, "medium" if len(matrix) <= 6 else "x-small"
        panel.text(j, i, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=size)
    return _returned(ax, axes)


def loo(posterior: Posterior, output: Key = 0, *, level: float = 0.95, ax: Panels | None = None) -> Any:
    """Each value against its prediction with its row left out, and the errors against a normal's: two panels."""
    if _classes(posterior):
        raise ValueError(
            "plot.loo shows errors, which classes do not have; score posterior.loo().probabilities instead"
        )
    data = posterior.data
    j, prediction = _position("output", output, data.output_names), posterior.loo(corrected=True)
    seen, name = data.observed[j], data.output_names[j]
    y, mean, low, high = (wide(values)[seen, j] for values in (data.Y, prediction.mean, *prediction.interval(level)))
    inside = (low <= y) & (y <= high)
    left, right = axes = _axes(ax, 1, 2, (9, 4.2))
    _dots(left, mean[inside], y[inside], color=LINE, label=f"{inside.mean():.1%} inside the {100 * level:g}% interval")
    _dots(left, mean[~inside], y[~inside], color=WARNING, label="outside")
    left.set_xlabel(f"leave-one-out mean of {name}", **LITERAL)
    left.set_ylabel(f"observed {name}", **LITERAL)
    left.set_title(f"RMSE {np.sqrt(np.mean((y - mean) ** 2)):.3g}")
    left.legend(frameon=False, loc="upper left")
    # Under a warp it is the transformed values whose errors should be normal.
    Y, normal = data.Y, prediction
    if isinstance(prediction, WarpedPrediction):
        Y, normal = prediction.warp.forward(Y), prediction.unwarped
    errors = (Y - wide(normal.mean)) / wide(normal.std)
    ranks = np.linspace(0, len(y) - 1, min(len(y), MOST_DOTS)).round().astype(np.intp)
    expected = np.array([NormalDist().inv_cdf((rank + 0.5) / len(y)) for rank in ranks])
    _dots(right, expected, np.sort(errors[seen, j])[ranks], color=LINE)
    right.set(xlabel="normal quantile", ylabel="error / predicted std", title="Calibration")
    for panel, middle in ((left, float(np.median(y))), (right, 0.0)):
        panel.axline((middle, middle), slope=1, color=INK, linewidth=0.8)
    return _returned(ax, axes)
