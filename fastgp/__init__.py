"""Fast Gaussian processes with many inputs and many correlated outputs."""

import importlib
from types import ModuleType

from fastgp import kernels, likelihoods, means, priors, solvers, warps
from fastgp.batch import fit_many
from fastgp.data.long_form import from_long
from fastgp.fittable import ConvergenceWarning
from fastgp.gp import GP, fit
from fastgp.gpml import from_gpml, to_gpml
from fastgp.io.reading import load
from fastgp.linalg import kron_matvec, sqdist
from fastgp.models import Autoregressive, MatrixGP, OrthogonalMixing
from fastgp.parameters import Fixed, Parameter
from fastgp.posterior.base import Posterior
from fastgp.posterior.prediction import Prediction
from fastgp.version import __version__ as __version__

__all__ = [
    "GP",
    "Autoregressive",
    "ConvergenceWarning",
    "Fixed",
    "MatrixGP",
    "OrthogonalMixing",
    "Parameter",
    "Posterior",
    "Prediction",
    "fit",
    "fit_many",
    "from_gpml",
    "from_long",
    "kernels",
    "kron_matvec",
    "likelihoods",
    "load",
    "means",
    "priors",
    "solvers",
    "sqdist",
    "to_gpml",
    "warps",
]

# These import SciPy or an optional library, so they load on first use.
_ON_DEMAND = ("naive", "plot", "sklearn")


def __getattr__(name: str) -> ModuleType:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'fastgp' has no attribute {name!r}")
    return importlib.import_module(f"fastgp.{name}")
