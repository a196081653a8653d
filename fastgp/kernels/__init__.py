"""Covariance functions over inputs, and over inputs and outputs together. Combine them with + and *."""

from fastgp.kernels import inputs
from fastgp.kernels.additive import Additive
from fastgp.kernels.base import Kernel, Product, Sum
from fastgp.kernels.custom import Custom
from fastgp.kernels.inputs import *  # noqa: F403 (so that a new one is exported where it is written)
from fastgp.kernels.outputs import ICM, Convolved, Independent, LatentOutputs
from fastgp.kernels.trend import Trend

__all__ = ["ICM", "Convolved", "Custom", "Independent", "Kernel", "LatentOutputs", "Product", "Sum", "Trend"]
__all__ += ["Additive", *inputs.__all__]
