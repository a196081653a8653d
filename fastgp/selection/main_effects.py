"""The move to a sum of one term for each column, which is what a generalised linear model of a table assumes."""

from __future__ import annotations

from fastgp.fitting.problem import Problem, label_outputs
from fastgp.kernels import Categorical, Matern52, Sum
from fastgp.parameters import Fixed
from fastgp.selection.search import Search


def main_effects(search: Search) -> None:
    """Counts in a table of several factors have few rows in each cell, so they say little of interactions."""
    asked, data = search.problem.asked, search.problem.data
    if data.m > 1 or len(data.categorical_columns) < 2 or data.d > 2 * len(data.categorical_columns):
        return
    if search.is_in_race("main effects") and not any(label_outputs(asked, data.m)):
        terms = [
            Categorical(Fixed(1.0), columns=column) if column in data.categorical_columns else Matern52(columns=column)
            for column in range(data.d)
        ]
        problem = Problem(asked.replace(kernel=Sum(tuple(terms))), data, search.problem.options)
        search.challenge(problem.start, problem)
        search.retire("main effects", for_good=True)
