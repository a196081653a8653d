"""Approximate inference for other likelihoods than the Gaussian. Each method turns them into Gaussian sites."""
