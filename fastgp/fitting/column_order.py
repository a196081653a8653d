"""A model's parameters go to columns by position, so one that came from a table refuses it in another order."""

from fastgp.data.dataset import Data
from fastgp.parameters import Component, Self


def _names(data: Data) -> dict[str, tuple[str, ...]]:
    return {"X": data.input_names if data.columns else (), "Y": data.named_outputs or ()}


def remembering_names(model: Self, data: Data) -> Self:
    if data.columns is None and data.named_outputs is None:
        return model
    marked = model.recast(type(model))
    marked.__dict__["_column_names"] = _names(data)
    return marked


def check_order(model: Component, data: Data) -> None:
    for table, before in model.__dict__.get("_column_names", {}).items():
        now = _names(data)[table]
        if now != before and sorted(now) == sorted(before):
            raise ValueError(
                f"{table} has the columns {list(now)} but this model's parameters are for {list(before)}; "
                "give them in that order"
            )
