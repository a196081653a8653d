"""How an observation depends on the latent function. Pass one, its name, or a list as `GP(likelihood=...)`."""

from fastgp.likelihoods.base import Custom, Likelihood
from fastgp.likelihoods.classes import Bernoulli, Categorical
from fastgp.likelihoods.continuous import Gaussian, StudentT
from fastgp.likelihoods.counts import NegativeBinomial, Poisson
from fastgp.likelihoods.mixed import PerOutput

__all__ = [
    "Bernoulli",
    "Categorical",
    "Custom",
    "Gaussian",
    "Likelihood",
    "NegativeBinomial",
    "PerOutput",
    "Poisson",
    "StudentT",
]

NAMED: dict[str, Likelihood] = {
    "gaussian": Gaussian(),
    "bernoulli": Bernoulli(),
    "categorical": Categorical(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "student_t": StudentT(),
}
