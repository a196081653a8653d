# The covariance program. Part of core.pyx.

from cpython.mem cimport PyMem_Calloc, PyMem_Free

cdef dict KINDS = {
    "euclidean": native.EUCLIDEAN, "power_norm": native.POWER_NORM, "periodic": native.PERIODIC,
    "hamming": native.HAMMING, "dot": native.DOT, "constant": native.CONSTANT, "table": native.TABLE,
    "convolved": native.CONVOLVED,
}
cdef int MOST_IN_ONE_PASS = 48
cdef list PROFILES = []
while native.fastgp_profile_name(len(PROFILES)):
    PROFILES.append(native.fastgp_profile_name(len(PROFILES)).decode())


cdef class Program:
    cdef native.Factor *factors
    cdef int factor_count, slot_count, least_columns, least_slots
    cdef bint reads_outputs
    cdef double flops  # per pair
    cdef list products, column_lists
    cdef dict local_slots
    cdef readonly cnp.ndarray slots

    def __init__(self, products):
        self.products = list(products)
        self.column_lists, self.local_slots = [], {}
        self.factors = <native.Factor *>PyMem_Calloc(sum(map(len, products)) + 1, sizeof(native.Factor))
        checked(-(self.factors == NULL))
        for product in products:
            for factor in product:
                self.append(factor)
            self.factors[self.factor_count - 1].ends_product = True
        self.slots = np.array([slot for span in self.local_slots for slot in span], dtype=np.intp)

    def __dealloc__(self):
        PyMem_Free(self.factors)

    def __reduce__(self):
        return Program, (self.products,)

    cdef int place(self, span) except -2:
        """Where a range of the model's slots starts among this program's own."""
        if not span:
            return -1
        if span not in self.local_slots:
            self.local_slots[span] = self.slot_count
            self.slot_count += len(span)
            self.least_slots = max(self.least_slots, span[len(span) - 1] + 1)
        return self.local_slots[span]

    cdef append(self, factor):
        cdef native.Factor *f = self.factors + self.factor_count
        cdef cnp.ndarray columns = np.array(factor.columns, dtype=np.intc)
        self.column_lists.append(columns)
        f.kind, f.profile, f.order = KINDS[factor.kind], PROFILES.index(factor.profile), factor.order
        f.count, f.columns = len(columns), <int *>cnp.PyArray_DATA(columns)
        f.in_order = list(factor.columns) == list(range(f.count))
        f.variance = self.place(factor.variance)
        f.lengthscale, f.lengthscale_step = self.place(factor.lengthscale), len(factor.lengthscale) > 1
        f.extra, f.extra_step = self.place(factor.extra), len(factor.extra) > 1
        if f.kind == native.TABLE:
            f.extra_step = max(factor.columns) + 1
        elif f.count:
            self.least_columns = max(self.least_columns, max(factor.columns) + 1)
            self.flops += 4 * f.count
        self.flops += 60
        self.reads_outputs |= f.kind == native.TABLE or f.kind == native.CONVOLVED
        self.factor_count += 1

    cdef cnp.ndarray own(self, cnp.ndarray theta):
        cdef idx i, count = self.slots.shape[0]
        require(theta.ndim == 1 and theta.shape[0] >= self.least_slots, "too few parameters")
        cdef cnp.ndarray values = empty(count)
        cdef double *source = numbers(theta)
        cdef double *target = numbers(values)
        for i in range(count):
            target[i] = source[(<idx *>cnp.PyArray_DATA(self.slots))[i] * step(theta, 0)]
        return values

    cdef native.Program at(self, cnp.ndarray values) except *:
        return native.Program(self.factors, numbers(values), self.factor_count, values.shape[0])

    cdef Matrix points(self, cnp.ndarray array) except *:
        cdef Matrix found = as_matrix(array)
        require(found.columns >= self.least_columns, "too few columns")
        return found

    cdef int threads(self, Matrix x, Matrix z, double passes) except -1:
        require(x.columns == z.columns, "points of different widths")
        return threads_for(passes * self.flops * x.rows * z.rows)

    def matrix(self, theta, cnp.ndarray X, cnp.ndarray Z, cnp.ndarray out=None, bint upper=False):
        values = self.own(theta)
        cdef native.Program program = self.at(values)
        cdef Matrix x = self.points(X), z = self.points(Z)
        if out is None:
            out = np.empty((x.rows, z.rows))
        cdef Matrix result = as_matrix(out)
        require(result.rows == x.rows and result.columns == z.rows, "an output of the wrong shape")
        cdef int status, threads = self.threads(x, z, 0.5 if upper else 1)
        with nogil:
            status = loops.matrix(&program, x, z, result, flags_of(False, upper), threads)
        checked(status)
        return out

    def diagonal(self, theta, cnp.ndarray X, cnp.ndarray weights=None):
        values = self.own(theta)
        cdef native.Program program = self.at(values)
        cdef Matrix x = self.points(X)
        cdef double *given = NULL if weights is None else as_vector(weights, x.rows)
        out = np.zeros(x.rows if weights is None else program.slot_count)
        cdef double *result = numbers(out)
        cdef int status, threads = threads_for(8 * self.flops * x.rows)
        with nogil:
            status = loops.diagonal(&program, x, result, given, threads)
        checked(status)
        return out

    cdef reduce_rows(self, theta, cnp.ndarray X, cnp.ndarray Z, cnp.ndarray vectors, bint differentiate):
        values = self.own(theta)
        cdef native.Program program = self.at(values)
        cdef Matrix x = self.points(X), z = self.points(Z), given = as_matrix(vectors)
        require(given.rows == z.rows, "vectors of the wrong length")
        out = np.empty([x.rows, given.columns, program.slot_count] if differentiate else [x.rows, given.columns])
        cdef double *result = numbers(out)
        cdef int status, threads = self.threads(x, z, 1 + given.columns * (0.5 if differentiate else 0.02))
        with nogil:
            status = (loops.tangents if differentiate else loops.matvec)(&program, x, z, given, result, threads)
        checked(status)
        return out

    def matvec(self, theta, X, Z, vectors):
        return self.reduce_rows(theta, X, Z, vectors, False)

    cdef bint has_one_pass(self, cnp.ndarray X) except -1:
        """Whether `derivatives` serves these points. It keeps all of them, and all their tangents, for each task."""
        return not self.reads_outputs and max(self.slot_count, self.points(X).columns) <= MOST_IN_ONE_PASS

    cdef cnp.ndarray derivatives(self, theta, cnp.ndarray X, cnp.ndarray vector, Matrix weights):
        values = self.own(theta)
        cdef native.Program program = self.at(values)
        cdef Matrix x = self.points(X)
        cdef cnp.ndarray out = empty(x.rows + 1, program.slot_count)
        cdef double *given = as_vector(vector, x.rows)
        cdef double *result = numbers(out)
        cdef int status, threads = self.threads(x, x, 1)
        with nogil:
            status = loops.derivatives(&program, x, given, weights, result, threads)
        checked(status)
        return out

    def tangents(self, theta, cnp.ndarray X, cnp.ndarray Z, cnp.ndarray vectors):
        if X is Z and as_matrix(vectors).columns == 1 and self.has_one_pass(X):
            return self.derivatives(theta, X, vectors.ravel(), Matrix(NULL, 0, 0, 0))[:-1, None]
        return self.reduce_rows(theta, X, Z, vectors, True)

    def pullback(self, theta, cnp.ndarray X, cnp.ndarray Z, cnp.ndarray weights, bint upper=False,
                 cnp.ndarray Z_gradient=None):
        values = self.own(theta)
        cdef native.Program program = self.at(values)
        cdef Matrix x = self.points(X), z = self.points(Z), given = as_matrix(weights)
        require(given.rows == x.rows and given.columns == z.rows, "weights of the wrong shape")
        require(not upper or (x.rows == z.rows and Z_gradient is None), "a triangle that is not symmetric")
        cdef double *moved = NULL if Z_gradient is None else as_vector(Z_gradient, z.rows * z.columns)
        out = np.zeros(program.slot_count)
        cdef double *result = numbers(out)
        cdef int status, threads = self.threads(x, z, 1 if upper else 2)
        with nogil:
            status = loops.pullback(&program, x, z, given, flags_of(False, upper), result, moved, threads)
        checked(status)
        return out
