"""Three correlated outputs, one of them with a long gap that the other two fill."""

import numpy as np

import fastgp

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, size=(300, 3))  # the last column is irrelevant
waves = np.column_stack([np.sin(2 * X[:, 0]) + 0.3 * X[:, 1], np.cos(1.5 * X[:, 0]) * np.sin(X[:, 1] / 2)])
truth = waves @ np.array([[1.0, -20.0, 0.5], [0.5, 10.0, -1.0]])
Y = truth + rng.normal(size=truth.shape) * [0.1, 2.0, 0.1]
gap = (X[:, 0] > 3) & (X[:, 0] < 7)
Y[gap, 0] = np.nan

posterior = fastgp.fit(X, Y)
print(posterior)

alone = fastgp.fit(X, Y[:, 0])
for label, model in (("with the other outputs", posterior.mean(X[gap])[:, 0]), ("alone", alone.mean(X[gap]))):
    print(f"Error in the gap, {label}: {np.sqrt(np.mean((model - truth[gap, 0]) ** 2)):.3f}")
