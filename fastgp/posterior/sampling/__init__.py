"""Joint draws from a posterior, at any number of points."""

from fastgp.posterior.sampling.choice import latent_draws
from fastgp.posterior.sampling.pathwise import noise_draws

__all__ = ["latent_draws", "noise_draws"]
