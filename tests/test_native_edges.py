"""The neighbours' loops, and the widest shapes of the others, on each instruction set and around every edge."""

from functools import partial

import numpy as np
import pytest
from contract import assert_close
from problems import INPUT_KERNELS, inputs, multi_output

from fastgp import GP, means, naive
from fastgp import kernels as k
from fastgp._native import core
from fastgp.data.dataset import prepare
from fastgp.linalg import multiply
from fastgp.solvers.vecchia.cells import BASIS, KNOWN, ROW, SHARE, VALUE, latent_cells

pytestmark = pytest.mark.usefixtures("instruction_set")

EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33]


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 7, 8, 9, 17])
def test_the_tree(d, rng):
    for n, queries in zip([0, 1, 2, 31, 32, 33, 63, 64, 65, 1025, 2100], [1, 127, 128, 129, *EDGES], strict=False):
        points, at, count = rng.normal(size=(n, d)).round(1), rng.normal(size=(queries, d)), rng.choice([*EDGES, 70])
        assert np.array_equal(np.sort(core.tree_order(points, 2)), np.arange(n))
        distances = np.append(((at[:, None] - points) ** 2).sum(axis=2), np.full((queries, count), np.inf), axis=1)
        found = np.take_along_axis(distances, core.Tree(points).nearest(at, count, n + 1), axis=1)
        np.testing.assert_allclose(np.sort(found), np.sort(distances)[:, :count])


class Sets:
    """Every cell of a small problem as the loops take it, and their covariance and residuals from `naive`."""

    def __init__(self, gp, m, rng):
        self.gp, self.X, self.Y, self.y_var = gp, inputs(rng, 42 // m), *rng.uniform(0, 1, (2, 42 // m, m))
        self.X[:, 2] += rng.random(len(self.X)) * ("Categorical" not in repr(gp))  # off the cusps at equal values
        self.model, self.theta = gp.lower(prepare(self.X, self.Y))
        outputs, rows = np.indices(self.Y.T.shape).reshape(2, -1)
        self.table = latent_cells(self.model, self.X[rows], outputs)
        self.table[:, [VALUE, ROW, SHARE, KNOWN]] = np.transpose(
            [self.Y[rows, outputs], rows, np.ones(42), self.y_var[rows, outputs]]
        )
        self.loops = self.at(self.theta)
        reference = naive.condition(gp, self.X, self.Y, self.y_var)
        self.C, self.residuals = reference.C, reference.y - naive.prior_mean(gp, self.X, m)

    def at(self, theta):
        model = self.model
        return core.Conditioner(model.program, theta, model.linear_slots, model.has_correlated_noise, self.table)

    def draw(self, rng, targets, count):
        """Targets, and for each a set of other cells, some of its places empty."""
        drawn = rng.permuted(np.tile(np.arange(42, dtype=np.intc), (targets, 1)), axis=1)
        return drawn[:, 0], np.where(rng.random((targets, count)) < 0.15, -1, drawn[:, 1 : count + 1]).astype(np.intc)

    def combination(self, target, members):
        """The target's error as weights on all cells."""
        members, weights = members[members >= 0], np.eye(42)[target]
        weights[members] = -np.linalg.solve(self.C[np.ix_(members, members)], self.C[members, target])
        return weights


def shapes(rng):
    """Counts of targets and of neighbours."""
    return [*zip(EDGES, rng.permutation(EDGES), strict=True), (9, 0), (513, 3)]


@pytest.fixture(params=["matern52", "composite", "periodic", "powered p-norm", "categorical", "lmc", "convolved"])
def sets(request, rng):
    if request.param in INPUT_KERNELS:
        return Sets(GP(INPUT_KERNELS[request.param], 0.1, 0.3), 1, rng)
    return Sets(multi_output(request.param, "dense").gp, 3, rng)


def test_errors_and_their_covariances(sets, rng):
    for targets, count in shapes(rng):
        sides, combinations = [], []
        for aims, members in (sets.draw(rng, targets, count) for _ in range(2)):
            weights, expected = np.empty((targets, count + 1)), np.array(list(map(sets.combination, aims, members)))
            errors, variances = sets.loops.condition(sets.table[aims], members, weights)
            assert_close(errors, expected @ sets.residuals)
            assert_close(variances, np.sum(expected @ sets.C * expected, axis=1))
            sides.append((sets.table[aims], members, weights))
            combinations.append(expected)
        assert_close(sets.loops.error_covariance(*sides), np.sum(combinations[0] @ sets.C * combinations[1], axis=1))


def test_derivatives_of_the_errors(sets, rng):
    slots, start = np.append(sets.model.program.slots, sets.model.linear_slots), BASIS + len(sets.model.coefficients)
    direction, move = rng.normal() * sets.theta, np.zeros(sets.table.shape[1])
    move[start : start + 2] = rng.normal(size=2)
    for targets, count in shapes(rng):
        aims, members = sets.draw(rng, targets, count)
        cells, gradient = sets.table[aims], np.zeros(len(slots))
        tangents, slopes = np.empty((targets, 2, len(slots))), np.empty((targets, 2, len(move) - start))
        e, d = sets.loops.condition(cells, members, None, gradient, tangents, slopes)
        ends = [sets.at(sets.theta + h * direction).condition(cells, members) for h in (1e-6, -1e-6)]
        of_e, of_d = np.subtract(*ends) / 2e-6
        assert_close(tangents @ direction[slots], np.transpose([of_e / d**0.5, of_d / d / 2**0.5]), 1e-6)
        assert_close(gradient @ direction[slots], np.sum((e**2 / d - 1) * of_d / d / 2 - e * of_e / d), 1e-6)
        ends = [sets.loops.condition(cells + h * move, members) for h in (1e-6, -1e-6)]
        assert_close(slopes @ move[start:], np.subtract(*ends).T / 2e-6, 1e-6)


def test_each_choice_lowers_the_variance_most(sets, rng):
    for targets, count in shapes(rng):
        aims, candidates = sets.draw(rng, targets, count)
        chosen = sets.loops.choose(sets.table[aims], candidates, rng.choice(EDGES[:9]))
        for aim, offered, picks in list(zip(aims, candidates, chosen, strict=True))[-9:]:
            C, left = sets.C.copy(), set(offered) - {-1}
            for pick in picks:
                gains = {cell: C[aim, cell] ** 2 / C[cell, cell] for cell in left}
                assert gains[pick] >= max(gains.values()) - 1e-9 if left else pick == -1
                if left:
                    C -= np.outer(C[pick], C[pick]) / C[pick, pick]
                    left.remove(pick)


@pytest.mark.parametrize("kind", [k.SE, k.Matern32, partial(k.Trend, origin=0.3)], ids=["se", "matern", "trend"])
@pytest.mark.parametrize(
    ("d", "n", "count"),
    [(7, 9, 513), (9, 17, 449), (64, 65, 65), (65, 7, 57), (513, 9, 17), (4097, 3, 9), (1, 2, 8193), (2, 2049, 3)],
)
def test_a_program_on_many_columns_or_long_rows(kind, d, n, count, rng):
    lengths, X, Z = rng.uniform(1, 2, d) * d**0.5, rng.normal(size=(n, d)), rng.normal(size=(count, d))
    change, move = rng.normal(size=d) * lengths, rng.normal(size=Z.shape)
    model, theta = GP(kind(lengths), 0.1).lower(prepare(X, X[:, 0]))
    program, weights, in_Z = model.program, rng.normal(size=(n, count)), np.empty(Z.shape)
    direction = (model.layout.pack(GP(kind(lengths + change / 10), 0.1).parameters) - theta)[program.slots] * 10

    def matrix(h=0.0, g=0.0):
        return naive.prior_covariance(GP(kind(lengths + h * change)), X, Z + g * move, 1)

    slope = (matrix(1e-6) - matrix(-1e-6)) / 2e-6
    assert_close(program.matrix(theta, X, Z), matrix(), 1e-13)
    assert_close(
        program.diagonal(theta, X)[-9:], naive.prior_covariance(GP(kind(lengths)), X[-9:], X[-9:], 1).diagonal()
    )
    assert_close(program.matvec(theta, X, Z, weights[:2].T.copy()), matrix() @ weights[:2].T, 1e-12)
    assert_close(program.tangents(theta, X, Z, weights[:2].T.copy()) @ direction, slope @ weights[:2].T, 1e-6)
    assert_close(program.pullback(theta, X, Z, weights, False, in_Z) @ direction, np.sum(weights * slope), 1e-6)
    assert_close(np.sum(in_Z * move), np.sum(weights * (matrix(g=1e-6) - matrix(g=-1e-6))) / 2e-6, 1e-6)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 5, 24_577), (1025, 3, 25), (2, 769, 193), (65, 385, 97)])
def test_products_that_span_several_tasks(rows, depth, columns, rng):
    a, b = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns))
    assert_close(multiply(a, b), a @ b, 1e-13)


@pytest.mark.parametrize("tilt", [False, True])
@pytest.mark.parametrize("is_diagonal", [False, True])
def test_averages_of_a_softmax(is_diagonal, tilt, rng):
    for n, classes, count in [(0, 3, 8), (1, 2, 8), (31, 3, 16), (32, 8, 24), (33, 9, 8), (65, 17, 40)]:
        means, nodes = rng.normal(0, 3, (n, classes)), rng.normal(size=(classes, count))
        roots = rng.normal(size=(n, classes, classes)) * (np.eye(classes) if is_diagonal else 1)
        labels, f = np.eye(classes)[rng.integers(0, classes, n)], means[:, :, None] + roots @ nodes
        shares = np.exp(f) / np.exp(f).sum(axis=1, keepdims=True)
        own = np.einsum("nc,ncq->nq", labels, shares)
        weights = own / own.sum(axis=1, keepdims=True) if tilt else np.full(own.shape, 1 / count)
        slopes = (labels[:, :, None] - shares) * weights[:, None]
        flat = np.einsum("ncc->nc", roots).copy() if is_diagonal else roots.reshape(n, classes**2)
        value = np.log(own.mean(axis=1)) if tilt else np.log(own).mean(axis=1)
        expected = value, slopes.sum(axis=2), np.sum(slopes * nodes, axis=2)
        for ours, theirs in zip(core.softmax(means, flat, labels, nodes, tilt), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("d", [1, 9, 47, 48])
def test_the_gradient_and_curvature_of_one_pass(d, rng):
    for n in [*EDGES, 127, 129, 300]:
        X, y, y_var = rng.normal(size=(n, d)), rng.normal(size=n), rng.random(n)
        y[1:][rng.random(n - 1) < 0.1] = np.nan
        gp = GP(k.Matern32(d * rng.uniform(0.5, 1, d), 1.5), 0.1, means.Linear(rng.normal(size=d), 0.3), solver="dense")
        apart, expected = gp.condition(X, y, y_var).factorisation, naive.condition(gp, X, y, y_var).gradient()
        together, directions = apart.plan.evaluate(apart.theta), rng.normal(size=(3, len(apart.theta))).T
        for path, found in apart.model.named(apart.theta, together.gradient()).items():
            assert_close(found, expected[path])
        assert_close(together.curvature(directions), apart.curvature(directions))


@pytest.mark.parametrize("size", [1, 2, 7, 10, 33])
def test_a_step_is_the_minimum_within_its_limits(size, rng):
    root, gradient, wide = rng.normal(size=(size, size)), rng.normal(size=size), np.full(size, 1e3)
    curvature = root @ root.T + 0.1 * np.eye(size)
    newton = -np.linalg.solve(curvature, gradient)

    def stepped(curvature, radius, limit):
        start = rng.normal(size=size)
        end, promised, length, is_free = core.bounded_step(
            gradient, curvature, radius, start, start - limit, start + limit, 1e3
        )
        step = end - start
        assert np.all((start - limit <= end) & (end <= start + limit))
        assert_close([promised, length], [-step @ (gradient + curvature @ step / 2), np.linalg.norm(step)])
        return step, is_free

    step, is_free = stepped(curvature, 1e3, wide)
    assert_close(step, newton, 1e-6)
    assert is_free

    radius = np.linalg.norm(newton) / 5
    step, is_free = stepped(curvature, radius, wide)
    damping = -(gradient + curvature @ step) / step
    assert not is_free and 0.99 * radius <= np.linalg.norm(step) <= 1.2 * radius and damping[0] > 0
    assert_close(damping, np.full(size, damping[0]), 1e-6)

    limit = np.append(abs(newton[0]) / 2, wide[1:])
    step, _ = stepped(curvature, 1e3, limit)
    assert step[0] == pytest.approx(newton[0] / 2)
    assert_close((gradient + curvature @ step)[1:].sum(), 0.0, 1e-6)

    step, _ = stepped(-curvature, 1.0, wide)
    assert step @ gradient < 0 and np.linalg.norm(step) <= 1.2
    assert np.isnan(core.bounded_step(gradient, curvature * np.inf, 1.0, 0 * wide, -wide, wide, 1e3)[1])


@pytest.mark.parametrize("size", [1, 7, 33])
def test_a_secant_corrects_the_curvature_unless_it_bends_the_wrong_way(size, rng):
    root, step, other = rng.normal(size=(size, size)), rng.normal(size=size), rng.normal(size=size)
    curvature = root @ root.T + np.eye(size)
    change = 2 * curvature @ step + step
    updated = core.with_secants(curvature, [(other, curvature @ other / 2), (step, change), (other, -other)])
    assert_close(updated @ step, change)
    assert_close(updated, updated.T)
    assert np.linalg.eigvalsh(updated)[0] > 0
    assert np.array_equal(curvature, root @ root.T + np.eye(size))


def test_coordinates_move_their_own_slots():
    table, base = np.array([[3.0, 0], [1, 0], [2, 5], [0, 7]]), np.arange(4.0)
    theta = core.place(table, np.array([np.log(4), -1]), base)
    assert_close(theta, [2, 1, 2, 8])
    assert_close(core.rates(table, theta), [8, 5])
    with pytest.raises(ValueError, match="a stray coordinate"):
        core.place(table, np.zeros(2), base[:3])
