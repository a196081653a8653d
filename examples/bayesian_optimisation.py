"""Bayesian optimisation: find the least value of the Branin function, 0.3979, in 30 evaluations."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

import fastgp
from fastgp.arrays import Array

LOW, HIGH = np.array([-5.0, 0.0]), np.array([10.0, 15.0])


def branin(X: Array) -> Array:
    a, b = X.T
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def expected_improvement(posterior: fastgp.Posterior, X: Array, best: float) -> tuple[Array, Array]:
    """Its value at each row of X, and the standardised improvement there."""
    prediction = posterior.predict(X)
    std = np.maximum(prediction.latent_std, 1e-12)
    z = (best - prediction.mean) / std
    return std * (z * norm.cdf(z) + norm.pdf(z)), z


def propose(posterior: fastgp.Posterior, best: float, rng: np.random.Generator) -> Array:
    """The best of 2000 random candidates, improved by following the gradient."""

    def loss(x: Array) -> tuple[float, Array]:
        (value,), (z,) = expected_improvement(posterior, x[None], best)
        slopes = posterior.gradient(x[None])
        return -value, norm.cdf(z) * slopes.mean[0] - norm.pdf(z) * slopes.latent_std[0]

    candidates = rng.uniform(LOW, HIGH, (2000, 2))
    start = candidates[expected_improvement(posterior, candidates, best)[0].argmax()]
    return minimize(loss, start, jac=True, bounds=list(zip(LOW, HIGH, strict=True))).x[None]


rng = np.random.default_rng(0)
X = rng.uniform(LOW, HIGH, (8, 2))
y = branin(X)
posterior = fastgp.fit(X, y)
while len(y) < 30:
    # Two points a round. The second is chosen as if the first had come out at its predicted mean.
    first = propose(posterior, y.min(), rng)
    believed = posterior.mean(first)
    second = propose(posterior.update(first, believed), min(y.min(), believed[0]), rng)
    X = np.vstack([X, first, second])
    y = np.append(y, branin(X[-2:]))
    posterior = posterior.gp.fit(X, y)  # a warm start
    print(f"{len(y)} evaluations: best {y.min():.4f} at {X[y.argmin()].round(3)}")

X = rng.uniform(LOW, HIGH, (2000, 2))
low, high = np.percentile(posterior.sample(X, 500).min(axis=1), [5, 95])
print(f"The least value at 2000 points: {low:.2f} to {high:.2f} in joint draws, and truly {branin(X).min():.2f}")
