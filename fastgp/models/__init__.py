"""Models of several outputs that are more than a kernel."""

from fastgp.models.autoregressive import Autoregressive
from fastgp.models.matrix import MatrixGP
from fastgp.models.orthogonal import OrthogonalMixing

__all__ = ["Autoregressive", "MatrixGP", "OrthogonalMixing"]
