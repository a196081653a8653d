# A dense evaluation, in as few calls as it has stages. Part of core.pyx.


cdef int require_below(const idx[:] indices, idx count, idx limit) except -1:
    cdef idx i
    require(indices.shape[0] == count, "indices of the wrong length")
    for i in range(count):
        require(0 <= indices[i] < limit, "an index out of range")
    return 0


cdef class Regression:
    cdef tuple arguments
    cdef object program
    cdef cnp.ndarray points
    cdef idx count, size
    cdef const double[:, :] Y, basis
    cdef const double[:] shares, known
    cdef const idx[:] slots, rows, outputs, first, second, noise
    cdef const idx[:, :] coefficients

    def __init__(self, program, idx size, cells, Y, basis, coefficients):
        self.arguments = program, size, cells, Y, basis, coefficients
        self.program, self.slots, self.size = program, program.slots, size
        self.Y, self.basis, self.coefficients = Y, basis, coefficients
        self.points, self.rows, self.outputs = cells.points, cells.rows, cells.outputs
        self.first, self.second, self.noise = cells.first, cells.second, cells.noise_slots
        self.shares, self.known, self.count = cells.noise_weights, cells.known_noise, len(self.points)
        cdef idx k, pairs = self.noise.shape[0]
        require(self.shares.shape[0] == pairs, "shares of the wrong length")
        require(self.known is None or self.known.shape[0] == self.count, "known noise of the wrong length")
        require(self.basis.shape[0] == self.Y.shape[0] and self.basis.shape[1] == self.coefficients.shape[0],
                "a basis of the wrong shape")
        require_below(self.rows, self.count, self.Y.shape[0])
        require_below(self.outputs, self.count, self.Y.shape[1])
        require_below(self.first, pairs, self.count)
        require_below(self.second, pairs, self.count)
        require_below(self.noise, pairs, size)
        require_below(self.slots, self.slots.shape[0], size)
        for k in range(self.coefficients.shape[0]):
            require_below(self.coefficients[k], self.Y.shape[1], size)

    def __reduce__(self):
        return Regression, self.arguments

    cdef Matrix square(self, cnp.ndarray upper) except *:
        cdef Matrix found = as_square(upper)
        require(found.rows == self.count, "a matrix of the wrong order")
        return found

    def matrix(self, cnp.ndarray theta, cnp.ndarray upper):
        cdef Matrix C = self.square(upper)
        cdef double *values = as_vector(theta, self.size)
        cdef idx k
        self.program.matrix(theta, self.points, self.points, upper, True)
        for k in range(self.noise.shape[0]):
            C.data[self.first[k] * C.step + self.second[k]] += values[self.noise[k]] * self.shares[k]
        for k in range(0 if self.known is None else self.count):
            C.data[k * C.step + k] += self.known[k]

    def score(self, cnp.ndarray theta, cnp.ndarray lower):
        cdef Matrix L = as_factor(lower, self.count)
        cdef cnp.ndarray alpha = empty(self.count)
        cdef double *values = as_vector(theta, self.size)
        cdef double *residuals = numbers(alpha)
        cdef double level, total = self.count * log(2 * pi)
        cdef idx i, k
        for i in range(self.count):
            level = 0
            for k in range(self.basis.shape[1]):
                level += self.basis[self.rows[i], k] * values[self.coefficients[k, self.outputs[i]]]
            residuals[i] = self.Y[self.rows[i], self.outputs[i]] - level
        solve(lower, alpha, True, False)
        for i in range(self.count):
            total += residuals[i] * residuals[i] + 2 * log(L.data[i * L.step + i])
        solve(lower, alpha, False, True)
        return alpha, -0.5 * total

    cdef cnp.ndarray joined(self, const double *by_slot, Matrix weights, const double *less, double scale):
        """A gradient in θ, from that in the program's slots and the noise's share of `weights` − less·lessᵀ."""
        cdef cnp.ndarray gradient = cnp.PyArray_ZEROS(1, <cnp.npy_intp *>&self.size, cnp.NPY_DOUBLE, 0)
        cdef double *total = numbers(gradient)
        cdef double pull
        cdef idx i, j, k
        for k in range(self.noise.shape[0]):
            i, j = self.first[k], self.second[k]
            pull = weights.data[i * weights.step + j] - (less[i] * less[j] if less else 0)
            total[self.noise[k]] += scale * (1 + (i != j)) * self.shares[k] * pull
        for k in range(self.slots.shape[0]):
            total[self.slots[k]] += scale * by_slot[k]
        return gradient

    cpdef pullback(self, theta, cnp.ndarray weights, double scale=1):
        by_slot = self.program.pullback(theta, self.points, self.points, weights, True)
        return self.joined(as_vector(by_slot, self.slots.shape[0]), self.square(weights), NULL, scale)

    def differentiate(self, theta, cnp.ndarray lower, cnp.ndarray upper, cnp.ndarray alpha, bint with_tangents):
        cdef Matrix precision = self.square(upper)
        invert(lower, upper)
        cdef Program program = self.program if isinstance(self.program, Program) else None
        if not with_tangents or program is None or not program.has_one_pass(self.points):
            multiply(alpha[:, None], alpha[None], upper, -1, True, True)
            return self.pullback(theta, upper, -0.5), None
        cdef cnp.ndarray both = program.derivatives(theta, self.points, alpha, precision)
        cdef Matrix tangents = as_matrix(both)
        tangents.rows -= 1
        gradient = self.joined(tangents.data + tangents.rows * tangents.columns, precision, numbers(alpha), -0.5)
        return gradient, window(both, tangents)

    def add_mean_pullback(self, cnp.ndarray alpha, cnp.ndarray gradient):
        cdef double *weights = as_vector(alpha, self.count)
        cdef double *total = as_vector(gradient, self.size)
        cdef idx i, k
        for i in range(self.count):
            for k in range(self.basis.shape[1]):
                total[self.coefficients[k, self.outputs[i]]] += self.basis[self.rows[i], k] * weights[i]
        return gradient

    def tangents(self, cnp.ndarray by_slot, cnp.ndarray alpha, cnp.ndarray directions):
        cdef Matrix given = as_matrix(by_slot)
        cdef View moves = as_view(directions)
        cdef idx i, k, slot, own = self.slots.shape[0], width = own + self.basis.shape[1] + 1
        require(self.Y.shape[1] == 1 and self.noise.shape[0] == self.count > 0, "other than one output")
        require(given.rows == self.count and given.columns == own and moves.rows == self.size, "the wrong tangents")
        require(directions.ndim == 2, "directions that are not a matrix")
        cdef cnp.ndarray features = empty(self.count, width), chosen = empty(width, moves.columns)
        cdef double *weights = as_vector(alpha, self.count)
        cdef double *row = numbers(features)
        for i in range(self.count):
            for k in range(own):
                row[k] = given.data[i * given.step + k]
            for k in range(self.basis.shape[1]):
                row[own + k] = sqrt(2) * self.basis[self.rows[i], k]
            row[width - 1] = weights[i] * self.shares[i]
            row += width
        row = numbers(chosen)
        for k in range(width):
            slot = self.slots[k] if k < own else self.coefficients[k - own, 0] if k < width - 1 else self.noise[0]
            for i in range(moves.columns):
                row[k * moves.columns + i] = moves.data[slot * moves.row_step + i * moves.column_step]
        return multiply(features, chosen, empty(self.count, moves.columns))
