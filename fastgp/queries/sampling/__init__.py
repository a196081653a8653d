"""Joint draws from a posterior, at any number of points."""

from fastgp.queries.sampling.choice import latent_draws
from fastgp.queries.sampling.pathwise import noise_draws

__all__ = ["latent_draws", "noise_draws"]
