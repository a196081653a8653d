"""How an observation depends on the latent function. Pass one, its name, or a list as `GP(likelihood=...)`."""

from typing import Any

from fastgp.likelihoods.base import Custom, Likelihood
from fastgp.likelihoods.classes import Bernoulli, Categorical
from fastgp.likelihoods.continuous import Gaussian, StudentT, Tobit
from fastgp.likelihoods.counts import Binomial, NegativeBinomial, Poisson
from fastgp.likelihoods.mixed import PerOutput
from fastgp.likelihoods.ordinal import Ordinal

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Custom",
    "Gaussian",
    "Likelihood",
    "NegativeBinomial",
    "Ordinal",
    "PerOutput",
    "Poisson",
    "StudentT",
    "Tobit",
]

NAMED: dict[str, Likelihood] = {
    "gaussian": Gaussian(),
    "bernoulli": Bernoulli(),
    "categorical": Categorical(),
    "ordinal": Ordinal(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "student_t": StudentT(),
}


def as_likelihood(given: Any) -> Likelihood:
    if isinstance(given, Likelihood):
        return given
    if isinstance(given, list | tuple):
        return PerOutput(tuple(map(as_likelihood, given)))
    if callable(given) and not isinstance(given, type):
        return Custom(given)
    if isinstance(given, str) and given in NAMED:
        return NAMED[given]
    raise (ValueError if isinstance(given, str) else TypeError)(
        f"likelihood is {given!r}; expected one of {list(NAMED)}, an object from fastgp.likelihoods, "
        "a function log_density(y, f), or a list with one for each output"
    )
