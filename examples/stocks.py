"""Two simulated stock prices from a market index and a trading volume, one of them with a short history."""

import numpy as np

import fastgp

rng = np.random.default_rng(0)
index, volume = rng.uniform(3000, 5000, 400), rng.lognormal(16, 0.4, 400)
market = np.sin(index / 180) + index / 1500
squeeze = np.tanh(3 * (np.log(volume) - 16)) * np.cos(index / 400)
truth = np.column_stack([60 + 9 * market + 4 * squeeze, 210 - 22 * market - 7 * squeeze])
X, prices = np.column_stack([index, volume]), truth + rng.normal(size=truth.shape) * [0.5, 1.5]
prices[20:, 1] = np.nan  # listed only for 20 days

train, test = slice(250), slice(250, None)
together = fastgp.fit(X[train], prices[train])
print(together)

alone = np.column_stack([fastgp.fit(X[train], price).mean(X[test]) for price in prices[train].T])
for label, guess in (("together", together.mean(X[test])), ("independent", alone)):
    first, second = np.sqrt(np.mean((guess - truth[test]) ** 2, axis=0))
    print(f"Errors on new days, {label}: {first:.2f} and {second:.2f}")
