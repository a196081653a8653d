"""The columns U of the average information ½ Uᵀ C⁻¹ U: each is ∂C·α + √2 ∂mean along one direction in θ."""

import math

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.linalg import multiply
from fastgp.lowering.factors import span
from fastgp.lowering.model import Model


def observed_tangents(model: Model, data: Data, theta: Array, alpha: Array, directions: Array) -> Array:
    """(N, p) over the observed cells in stacked order, for α (m, n) and directions (slots, p)."""
    per_noise = alpha.T if data.copies is None else alpha.T / data.copies
    rows, linear = (
        [np.flatnonzero(seen) for seen in data.observed],
        np.hstack([per_noise, math.sqrt(2) * model.basis(data.X)]),
    )
    by_output = [multiply(linear[own], directions[slots]) for own, slots in zip(rows, model.linear_slots, strict=True)]
    if model.m > 1 and all(term.is_separable for term in model.terms):
        _add_term_by_term(by_output, rows, model, data.X, theta, alpha, directions)
        return np.concatenate(by_output)
    points = np.concatenate([model.cells(data.X[own], output) for output, own in enumerate(rows)])
    by_slot = model.program.tangents(theta, points, points, alpha[data.observed][:, None])[:, 0]
    return np.concatenate(by_output) + multiply(by_slot, directions[model.program.slots])


def _add_term_by_term(
    by_output: list[Array],
    rows: list[Indices],
    model: Model,
    X: Array,
    theta: Array,
    alpha: Array,
    directions: Array,
) -> None:
    """A cell sees one row of each B, where the flat program would carry all m² entries."""
    for term in model.terms:
        own_alpha, program = np.ascontiguousarray(alpha[list(term.outputs)].T), term.program
        by_B, mixed = program.matvec(theta, X, X, own_alpha), multiply(own_alpha, term.B(theta))
        table = directions[span(term.table)].reshape(len(term.outputs), len(term.outputs), -1)
        for position, output in enumerate(term.outputs):
            by_slot = program.tangents(theta, X[rows[output]], X, mixed[:, position, None])[:, 0]
            by_output[output] += multiply(by_slot, directions[program.slots])
            by_output[output] += multiply(by_B[rows[output]], table[position])


def covariance_tangents(
    model: Model, theta: Array, X: Array, Z: Array, alpha: Array, directions: Array, lowered: Array
) -> Array:
    """(n*, m, p): how cov(f(X), f(Z))·α changes along directions (slots, p), each of which lowers α by (m, n, p)."""
    count = directions.shape[1]
    if model.m == 1 or not all(term.is_separable for term in model.terms):
        program, points, others = model.program, model.all_cells(X), model.all_cells(Z)
        found = multiply(program.tangents(theta, points, others, alpha.reshape(-1, 1))[:, 0], directions[program.slots])
        found -= program.matvec(theta, points, others, lowered.reshape(-1, count))
        return found.reshape(model.m, len(X), count).transpose(1, 0, 2)
    found = np.zeros((len(X), model.m, count))
    for term in model.terms:
        outputs, program, B = list(term.outputs), term.program, term.B(theta)
        own_alpha, table = alpha[outputs].T, directions[span(term.table)].reshape(len(B), -1)
        by_slot = program.tangents(theta, X, Z, multiply(own_alpha, B)).reshape(len(X) * len(B), -1)
        weights = multiply(own_alpha, table) - np.einsum("ij,jnp->nip", B, lowered[outputs]).reshape(len(Z), -1)
        moved = multiply(by_slot, directions[program.slots]).reshape(len(X), -1) + program.matvec(theta, X, Z, weights)
        found[:, outputs] += moved.reshape(len(X), len(B), count)
    return found
