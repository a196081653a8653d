"""What `GP(likelihood=..., noise=...)` means."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgp.likelihoods import NAMED, Custom, Gaussian, Likelihood, PerOutput
from fastgp.likelihoods.continuous import Noisy
from fastgp.parameters import Fixed, Parameter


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


def settled(given: Any, noise: Any, is_variational: bool) -> tuple[Any, Any]:
    """The likelihood and the noise that a prior keeps.

    Plain regression keeps None or "gaussian", and its noise. Any other likelihood is an object that holds the noise.
    """
    if given is None:
        return None, noise
    likelihood = as_likelihood(given)
    if type(likelihood) is Gaussian and not is_variational:
        return "gaussian", likelihood.arguments()["noise"] if noise is None else noise
    return (likelihood if noise is None else _with_noise(likelihood, noise)), None


def _with_noise(likelihood: Likelihood, noise: Any) -> Likelihood:
    value = noise.value if isinstance(noise, Parameter) else noise
    parts = likelihood.likelihoods if isinstance(likelihood, PerOutput) else (likelihood,)
    if not any(isinstance(part, Noisy) for part in parts):
        raise ValueError(f"noise has no meaning for the likelihood {likelihood!r}; leave it unset")
    if isinstance(value, str) or np.ndim(value) > 1:
        raise ValueError(f"noise that is correlated between outputs needs likelihood='gaussian', not {likelihood!r}")
    if not isinstance(likelihood, PerOutput):
        return likelihood.replace(noise=noise)
    if np.shape(value) not in ((), (len(parts),)):
        raise ValueError(f"noise has {len(value)} values but likelihood has {len(parts)}; give as many, or one for all")

    def own(j: int) -> Any:
        entry = value[j] if np.ndim(value) else value
        if isinstance(noise, Fixed):
            return Fixed(entry)
        return Parameter(entry, noise.bounds, noise.prior) if isinstance(noise, Parameter) else entry

    return PerOutput(tuple(p.replace(noise=own(j)) if isinstance(p, Noisy) else p for j, p in enumerate(parts)))
