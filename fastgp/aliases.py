"""The types of what users pass in."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastgp.parameters import Parameter


class DataFrame(Protocol):
    """A table from pandas, polars or pyarrow."""

    @property
    def columns(self) -> Any: ...


TableLike: TypeAlias = ArrayLike | Sequence[Any] | Mapping[Any, Any] | DataFrame
ParameterLike: TypeAlias = ArrayLike | Parameter | None
Place: TypeAlias = str | os.PathLike[str] | BinaryIO
RowOrCell: TypeAlias = Literal["row", "cell"]
if TYPE_CHECKING:
    Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
else:  # naming np.random loads it, which would add a tenth to the time of `import fastgp`
    Seed = Any
