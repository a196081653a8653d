"""Joint draws from a posterior, at any number of points."""

from fastgp.queries.sampling.choice import joint_covariance, latent_draws
from fastgp.queries.sampling.pathwise import noise_draws

__all__ = ["joint_covariance", "latent_draws", "noise_draws"]
