"""The types of what users pass in."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastgp.parameters import Parameter


class DataFrame(Protocol):
    """A table from pandas, polars or pyarrow."""

    @property
    def columns(self) -> Any: ...


TableLike: TypeAlias = ArrayLike | Sequence[Any] | Mapping[Any, Any] | DataFrame
ParameterLike: TypeAlias = ArrayLike | Parameter | None
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
RowOrCell: TypeAlias = Literal["row", "cell"]
