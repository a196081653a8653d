"""Fitting a model under a warp, whose power and whose other parameters take turns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.prior import Prior
from fastgp.fitting.problem import TOLERANCE
from fastgp.lowering.model import NotJointlyNormal
from fastgp.solvers.protocol import Factorisation
from fastgp.warps import BoxCox

MOST_TURNS = 8


def _improved(warp: BoxCox, data: Data, factorisation: Factorisation) -> tuple[BoxCox, float]:
    """A Gauss–Newton step in the powers under the fitted covariance, and the gain that it promises."""
    Y, gradient = data.Y, np.atleast_1d(warp.gradient(data, -factorisation.alpha.T)["power"])
    shares = np.eye(Y.shape[1]) if np.ndim(warp.power) else np.ones((Y.shape[1], 1))
    curvature = factorisation.inner_products(warp.power_slopes(Y).T[:, :, None] * shares[:, None, :])
    # ∂²z/∂power² adds about as much again as the Gauss–Newton term.
    step = np.linalg.lstsq(2 * curvature, gradient, rcond=None)[0]
    power = np.clip(warp.power + step.reshape(np.shape(warp.power)), *warp.limits)
    return warp.replace(power=power), 0.5 * float(np.sum(gradient * (power - warp.power)))


def learn_warped(model: Any, data: Data, options: Options) -> Fitted[Any]:
    warp = model.warp.started(data.Y)
    options = replace(options, may_warp=False)
    plain, turns = model.replace(warp=None), MOST_TURNS * (isinstance(warp, BoxCox) and not warp.is_fixed("power"))
    best = plain.learn(warp.applied(data), replace(options, effort="quick") if turns else options)
    choices = best.report.choices
    for _ in range(turns):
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
    if turns and options.effort != "quick" and isinstance(model, Prior) and model.kernel is None and data.m == 1:
        best = plain.learn(warp.applied(data), options)
        choices = best.report.choices
    report = replace(best.report, choices=choices, evaluations=options.progress.count)
    members = replace(best, report=report).members
    return Fitted.averaging((weight, replace(one, prior=one.prior.replace(warp=warp))) for weight, one in members)
