"""Covariance functions over inputs, and over inputs and outputs together. Combine them with + and *."""

from fastgp.kernels.base import Kernel, Product, Sum
from fastgp.kernels.custom import Custom
from fastgp.kernels.inputs import (
    SE,
    Categorical,
    Constant,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    PoweredExponential,
    RationalQuadratic,
)
from fastgp.kernels.outputs import ICM, Convolved, Independent, LatentOutputs
from fastgp.kernels.trend import Trend

__all__ = [
    "ICM",
    "SE",
    "Categorical",
    "Constant",
    "Convolved",
    "Custom",
    "Independent",
    "Kernel",
    "LatentOutputs",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "PoweredExponential",
    "Product",
    "RationalQuadratic",
    "Sum",
    "Trend",
]
