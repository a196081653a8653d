"""Bad input gets an error that names the argument, what came and what was expected."""

import numpy as np
import pytest

from fastgp import GP, fit, kron_matvec, sqdist
from fastgp import kernels as k

X, y = np.arange(30.0).reshape(10, 3) % 7, np.arange(10.0)
Y, gp = np.column_stack([y, -y]), GP(k.SE(1.0), noise=0.1)


def spoiled(array, value):
    array = array.copy()
    array[4:, 1] = value
    return array


BAD_VALUES = {
    r"X has no value in column 0": lambda: fit(X * np.nan, y),
    r"X has inf in column 1, first at row 4": lambda: gp.condition(X, y).predict(spoiled(X, np.inf)),
    r"Z has NaN in column 1, first at row 4": lambda: sqdist(X, spoiled(X, np.nan)),
    r"X has -inf in column 1, first at row 4": lambda: sqdist(spoiled(X, -np.inf), X),
    r"Y has .*inf.* column 1.* row 4": lambda: fit(X, spoiled(Y, np.inf)),
    r"Y has shape \(9,\).* 10 ": lambda: fit(X, y[1:]),
    r"X has shape \(10, 3, 1\); expected \(n, d\)": lambda: fit(X[:, :, None], y),
    r"X has shape \(10, 2\) but 3 columns are expected": lambda: gp.condition(X, y).predict(X[:, :2]),
    r"Z has shape \(10, 2\) but 3 columns are expected": lambda: sqdist(X, X[:, :2]),
    r"y_var has shape \(3,\)": lambda: gp.condition(X, y, y[:3]),
    r"lengthscale has 2 values but X has 3 columns; give 3, or one for all": lambda: fit(X, y, kernel=k.SE([1, 2])),
    r"lengthscale has 4 values but X has 3 columns; give 3, or one for all": lambda: sqdist(X, None, y[1:5]),
    r"lengthscale is 0; expected positive": lambda: sqdist(X, lengthscale=0),
    r"lengthscale is \[1, nan, 1\]; expected positive": lambda: sqdist(X, lengthscale=[1, np.nan, 1]),
    r"lengthscale is -1; expected positive": lambda: k.SE(-1),
    r"kernel.lengthscale is not set": lambda: GP(k.SE(), noise=0.1).log_likelihood(X, y),
    r"columns has 3 but there are 3 columns": lambda: k.SE(1.0, columns=[3])(X),
    r"kernel.B has shape \(3, 3\) but there are 2 outputs": lambda: fit(X, Y, kernel=k.ICM(k.SE(), np.eye(3))),
    r"B has a negative eigenvalue": lambda: k.ICM(k.SE(), [[1, 2], [2, 1]]),
    r"noise has shape \(3,\) but there are 2 outputs": lambda: fit(X, Y, noise=[1, 1, 1]),
    r"not a valid \(positive definite\) covariance": lambda: k.PoweredExponential(1.0, power=2, p=1)(X),
    r"v has shape \(10,\) but the product's width is 9": lambda: kron_matvec([X, X], y),
    r"factors have shapes \[\(10,\)\]; expected one or more matrices": lambda: kron_matvec([y], y),
    r"factors have shapes \[\]": lambda: kron_matvec([], y),
}
BAD_TYPES = {
    r"X must be an array of real numbers": lambda: sqdist(X * 1j),
    r"factors\[1\] must be an array of real numbers": lambda: kron_matvec([X, "B"], y),
    r"kernel is 'rbf'; expected a kernel": lambda: GP("rbf"),
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_bad_values(message):
    with pytest.raises(ValueError, match=message):
        BAD_VALUES[message]()


@pytest.mark.parametrize("message", BAD_TYPES)
def test_bad_types(message):
    with pytest.raises(TypeError, match=message):
        BAD_TYPES[message]()
