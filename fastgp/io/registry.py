"""Every class that a saved model may name. These names are part of the format, wherever the code moves."""

from __future__ import annotations

import importlib
from functools import cache
from operator import attrgetter

MODELS = ("GP", "Autoregressive", "MatrixGP", "OrthogonalMixing")
# By the public module that exports them. Add to these lists, and never take away.
SAVED = {
    "": " ".join(["Fixed", "Parameter", *MODELS]),
    "kernels.": "SE Matern12 Matern32 Matern52 RationalQuadratic PoweredExponential Periodic Linear Trend Categorical "
    "Constant Sum Product ICM Independent Convolved LatentOutputs Additive",
    "likelihoods.": "Gaussian StudentT Bernoulli Categorical Poisson NegativeBinomial PerOutput Binomial Ordinal Tobit",
    "means.": "Constant Linear",
    "priors.": "Normal LogNormal Gamma",
    "solvers.": "Dense Kronecker Grid ConjugateGradients Vecchia Inducing Laplace ExpectationPropagation Variational",
    "warps.": "Log BoxCox YeoJohnson Logit Rescaled LogInputs Ranks",
}


@cache
def classes() -> dict[str, type]:
    """By what a user writes after "fastgp.", such as "GP" or "kernels.SE"."""
    package = importlib.import_module("fastgp")
    names = [module + name for module, names in SAVED.items() for name in names.split()]
    return {name: attrgetter(name)(package) for name in names}


def saved_name(kind: type) -> str | None:
    """None for any other class, a user's subclass included."""
    return next((name for name, known in classes().items() if known is kind), None)
