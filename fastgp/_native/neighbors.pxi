# Nearest neighbours, and cells conditioned on them. Part of core.pyx.

SET_JITTER = native.SET_JITTER


cdef int *integers(cnp.ndarray array, idx size) except? NULL:
    require(cnp.PyArray_TYPE(array) == cnp.NPY_INT and cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_SIZE(array) == size,
            "numbers that are not a contiguous int32 array of the right size")
    return <int *>cnp.PyArray_DATA(array)


cdef int depth_for(idx count, idx leaf) except -1:
    require(count < 2 ** 31 - 1, "more points than int32 can number")
    return int(max(0, count - 1) // leaf).bit_length()


def tree_order(cnp.ndarray points, idx leaf):
    cdef Matrix given = as_matrix(points)
    require(given.columns > 0 and leaf > 0, "points without columns, or empty leaves")
    order = np.empty(given.rows, np.intc)
    cdef int *result = integers(order, given.rows)
    cdef int status, depth = depth_for(given.rows, leaf), threads = threads_for(200. * depth * given.rows)
    with nogil:
        status = loops.split(given, depth, result, threads)
    checked(status)
    return order


cdef class Tree:
    cdef native.Tree tree
    cdef tuple arrays

    def __init__(self, cnp.ndarray points):
        cdef Matrix given = as_matrix(points)
        cdef int depth = depth_for(given.rows, native.LEAF)
        cdef idx leaves = <idx>1 << depth, padded = (given.columns + 7) // 8 * 8
        order = tree_order(points, native.LEAF)
        self.arrays = (np.zeros((leaves, given.columns, native.LEAF)), np.zeros((2 * leaves, 2, padded)),
                       np.empty(leaves * native.LEAF, np.intc))
        self.tree = native.Tree(numbers(self.arrays[0]), numbers(self.arrays[1]),
                                integers(self.arrays[2], leaves * native.LEAF), given.columns, padded, depth)
        cdef int *ordered = integers(order, given.rows)
        with nogil:
            loops.plant(self.tree, given, ordered)

    def nearest(self, cnp.ndarray queries, idx count, idx effort, cnp.ndarray limits=None):
        cdef Matrix given = as_matrix(queries)
        require(given.columns == self.tree.columns and count > 0, "queries of the wrong width, or for no points")
        cdef int *below = NULL if limits is None else integers(limits, given.rows)
        out = np.empty((given.rows, count), np.intc)
        cdef int *result = integers(out, given.rows * count)
        cdef int status, threads = threads_for(3e3 * count * given.rows)
        with nogil:
            status = loops.nearest(self.tree, given, below, count, effort, result, threads)
        checked(status)
        return out


cdef double *optional(cnp.ndarray array, idx size) except? NULL:
    return NULL if array is None else as_vector(array, size)


cdef class Conditioner:
    cdef Program program
    cdef native.Program bound
    cdef cnp.ndarray values, linear, cells
    cdef bint correlated

    def __init__(self, Program program, theta, linear_slots, bint correlated, cnp.ndarray cells):
        self.program, self.correlated, self.cells = program, correlated, cells
        self.values, self.linear = theta.take(program.slots), theta.take(linear_slots)
        self.bound = program.at(self.values)
        cdef idx basis = self.linear.shape[1] - self.linear.shape[0]
        require(basis >= 0 and cells.shape[1] >= native.BASIS + basis + program.least_columns, "too few columns")

    cdef native.Sets sets(self, cnp.ndarray targets, cnp.ndarray neighbors, cnp.ndarray weights=None) except *:
        cdef Matrix cells = as_matrix(self.cells), aims = as_matrix(targets)
        require(neighbors.ndim == 2 and aims.columns == cells.columns, "targets of the wrong width")
        require(neighbors.max(initial=-1) < cells.rows, "a neighbour that is not a cell")
        cdef idx count = neighbors.shape[1]
        return native.Sets(cells, aims, as_matrix(self.linear), integers(neighbors, aims.rows * count),
                           optional(weights, aims.rows * (count + 1)), count, self.correlated)

    cdef int threads(self, native.Sets sets) except -1:
        return threads_for((self.program.flops + sets.count) * sets.count * sets.count * sets.targets.rows)

    def condition(self, targets, neighbors, weights=None, gradient=None, tangents=None, slopes=None):
        cdef native.Sets sets = self.sets(targets, neighbors)
        cdef idx n = sets.targets.rows, slots = self.values.size + self.linear.size
        cdef idx width = sets.cells.columns - native.BASIS - (sets.linear.columns - sets.linear.rows)
        errors, variances = np.empty((2, n))
        parts = None if gradient is None else np.zeros((native.SET_PARTS, slots))
        cdef native.Conditioned out = native.Conditioned(
            numbers(errors), numbers(variances), optional(weights, n * (sets.count + 1)),
            optional(parts, native.SET_PARTS * slots), optional(tangents, n * 2 * slots), optional(slopes, n * 2 * width))
        cdef int status, threads = self.threads(sets)
        with nogil:
            status = loops.condition(&self.bound, sets, out, threads)
        checked(status)
        if gradient is not None:
            gradient += parts.sum(axis=0)
        return errors, variances

    def error_covariance(self, first, second):
        cdef native.Sets sets = self.sets(first[0], first[1], first[2]), others = self.sets(second[0], second[1], second[2])
        require(sets.weights != NULL and others.weights != NULL and sets.count == others.count
                and sets.targets.rows == others.targets.rows, "sets that do not match")
        out = np.empty(sets.targets.rows)
        cdef double *result = numbers(out)
        cdef int status, threads = self.threads(sets)
        with nogil:
            status = loops.error_covariance(&self.bound, sets, others, result, threads)
        checked(status)
        return out

    def choose(self, targets, candidates, idx count):
        cdef native.Sets sets = self.sets(targets, candidates)
        out = np.empty((sets.targets.rows, count), np.intc)
        cdef int *result = integers(out, sets.targets.rows * count)
        cdef int status, threads = self.threads(sets)
        with nogil:
            status = loops.choose_informative(&self.bound, sets, count, result, threads)
        checked(status)
        return out
