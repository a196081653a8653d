"""Fast Gaussian processes with many inputs and many correlated outputs."""

import importlib
from typing import TYPE_CHECKING, Any

from fastgp import kernels, likelihoods, means, priors, solvers, warps
from fastgp.batch import fit_many
from fastgp.data.long_form import from_long
from fastgp.fittable import ConvergenceWarning
from fastgp.gp import GP, fit
from fastgp.linalg import kron_matvec, sqdist
from fastgp.parameters import Fixed, Parameter
from fastgp.posterior.base import Posterior
from fastgp.posterior.prediction import Prediction
from fastgp.version import __version__ as __version__

if TYPE_CHECKING:
    from fastgp.gpml import from_gpml, to_gpml
    from fastgp.io.reading import load
    from fastgp.models import Autoregressive, MatrixGP, OrthogonalMixing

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

# These load on first use, which keeps `import fastgp` quick. Each is a module, or is in the one beside it.
_ON_DEMAND = {
    **{module: module for module in ("naive", "plot", "sklearn")},
    **dict.fromkeys(("Autoregressive", "MatrixGP", "OrthogonalMixing"), "models"),
    **dict.fromkeys(("from_gpml", "to_gpml"), "gpml"),
    "load": "io.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'fastgp' has no attribute {name!r}")
    module = importlib.import_module(f"fastgp.{_ON_DEMAND[name]}")
    return module if name == _ON_DEMAND[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
