"""Fitting a model under a warp, whose power and whose other parameters take turns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.problem import TOLERANCE
from fastgp.linalg.arrays import Array
from fastgp.lowering.model import NotJointlyNormal
from fastgp.parameters import Parameter
from fastgp.solvers.protocol import Factorisation
from fastgp.warps import BoxCox, Log

MOST_TURNS, MOST_POWER = 8, 2.0


def _limits(warp: BoxCox) -> tuple[Array, Array]:
    low, high = warp.own_rules.get("power", Parameter()).limits
    return np.maximum(low, 0), np.where(np.isfinite(high), high, MOST_POWER)


def _started(warp: BoxCox, Y: Array) -> BoxCox:
    """The powers that make each output most nearly normal on its own."""
    scale = np.exp(np.nanmean(Log().forward(Y), axis=0))
    powers = np.linspace(0, MOST_POWER, 21)
    spreads = [np.nanvar(BoxCox(power, scale).forward(Y), axis=0) for power in powers]
    return warp.replace(power=np.clip(powers[np.argmin(spreads, axis=0)], *_limits(warp)), scale=scale)


def _improved(warp: BoxCox, data: Data, factorisation: Factorisation) -> tuple[BoxCox, float]:
    """A Gauss–Newton step in the powers under the fitted covariance, and the gain that it promises."""
    Y, gradient = data.Y, np.atleast_1d(warp.gradient(data, -factorisation.alpha.T)["power"])
    shares = np.eye(Y.shape[1]) if np.ndim(warp.power) else np.ones((Y.shape[1], 1))
    curvature = factorisation.inner_products(warp.power_slopes(Y).T[:, :, None] * shares[:, None, :])
    # ∂²z/∂power² adds about as much again as the Gauss–Newton term.
    step = np.linalg.lstsq(2 * curvature, gradient, rcond=None)[0]
    power = np.clip(warp.power + step.reshape(np.shape(warp.power)), *_limits(warp))
    return warp.replace(power=power), 0.5 * float(np.sum(gradient * (power - warp.power)))


def learn_warped(model: Any, data: Data, options: Options) -> Fitted[Any]:
    warp = model.warp if model.warp.power is not None else _started(model.warp, data.Y)
    options = replace(options, may_widen=False)  # under a warp, a wider variance would move the mean
    best = model.replace(warp=None).learn(warp.applied(data), options)
    choices = best.report.choices
    for _ in range(MOST_TURNS if isinstance(warp, BoxCox) and not warp.is_fixed("power") else 0):
        try:
            moved, promised = _improved(warp, data, best.factorisation or best.prior.factorise(warp.applied(data)))
        except NotJointlyNormal:
            break
        if promised < (options.tolerance or TOLERANCE):
            break
        again = best.prior.learn(moved.applied(data), options.continued())
        if again.score + moved.log_jacobian(data) <= best.score + warp.log_jacobian(data):
            break
        best, warp = again, moved
    report = replace(best.report, choices=choices, evaluations=options.progress.count)
    members = replace(best, report=report).members
    return Fitted.averaging((weight, replace(one, prior=one.prior.replace(warp=warp))) for weight, one in members)
