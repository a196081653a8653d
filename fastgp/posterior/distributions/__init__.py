"""The predictive distributions, each a kind of `Prediction`."""
