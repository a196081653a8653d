# Products, factorisations and solves. Part of core.pyx.

from libc.math cimport INFINITY, NAN, exp, fabs, log, pi, sqrt


cdef int flags_of(bint accumulate, bint upper) noexcept nogil:
    return native.ACCUMULATE * accumulate | native.UPPER * upper


cpdef multiply(cnp.ndarray a, cnp.ndarray b, cnp.ndarray out, double scale=1, bint accumulate=False, bint upper=False,
               bint symmetric=False):
    cdef View left = as_view(a), right = as_view(b), result = as_view(out)
    require(a.ndim == 2 and left.columns == right.rows, "factors that do not match")
    require(result.rows == left.rows and result.columns == right.columns, "a product of the wrong shape")
    require(not symmetric or left.rows == left.columns, "a symmetric factor that is not square")
    cdef int flags = flags_of(accumulate, upper) | native.SYMMETRIC * symmetric
    if left.columns == 0 and not accumulate:
        out.fill(0)
    cdef int status, threads = threads_for(2. * (left.rows + 16) * (left.columns + 16) * right.columns)
    with nogil:
        status = loops.multiply(left, right, result, scale, flags, threads)
    checked(status)
    return out


cdef idx to_cache_line(cnp.ndarray memory) noexcept:
    return (-<size_t>cnp.PyArray_DATA(memory) % 64) // sizeof(double)


def aligned(idx size):
    memory = empty(size + 8)
    return memory[to_cache_line(memory):][:size]


cpdef tuple triangles(idx n):
    require(n >= 0, "a negative order")
    cdef idx padded = (n + native.FACTOR_ALIGNMENT - 1) // native.FACTOR_ALIGNMENT * native.FACTOR_ALIGNMENT
    # Rows an odd number of cache lines apart do not evict one another.
    cdef idx width = ((padded + native.SPILL) // 8 | 1) * 8
    cdef cnp.ndarray memory = empty(padded * width + native.SPILL + 8)
    cdef double *first = numbers(memory) + to_cache_line(memory)
    cdef Matrix lower = Matrix(first, padded, padded, width), upper = Matrix(first + native.SPILL, n, n, width)
    return window(memory, lower), window(memory, upper)


cdef Matrix as_factor(cnp.ndarray lower, idx n) except *:
    cdef Matrix factor = as_matrix(lower)
    require(factor.rows == factor.columns and factor.rows % native.FACTOR_ALIGNMENT == 0
            and 0 <= factor.rows - n < native.FACTOR_ALIGNMENT, "a factor of the wrong order")
    return factor


cdef Matrix as_square(cnp.ndarray array) except *:
    cdef Matrix square = as_matrix(array)
    require(square.rows == square.columns, "a matrix that is not square")
    return square


cdef bint is_band(Matrix factor) noexcept:
    return factor.step == native.BAND + native.FACTOR_ALIGNMENT


cpdef int cholesky(cnp.ndarray upper, cnp.ndarray lower, double jitter) except -1:
    cdef Matrix source = as_square(upper), factor = as_factor(lower, source.rows)
    cdef int status, threads = 1 if is_band(factor) else threads_for((<double>source.rows) ** 3 / 3)
    with nogil:
        status = loops.cholesky(source, factor, jitter, threads)
    return checked(status)


cpdef invert(cnp.ndarray lower, cnp.ndarray upper):
    cdef Matrix target = as_square(upper), factor = as_factor(lower, target.rows)
    cdef int status, threads = threads_for((<double>target.rows) ** 3)
    with nogil:
        status = loops.invert(factor, target, threads)
    checked(status)


cpdef solve(cnp.ndarray lower, cnp.ndarray vectors, bint forward, bint backward, cnp.ndarray norms=None):
    cdef View given = as_view(vectors)
    cdef Matrix factor = as_factor(lower, given.rows)
    cdef double *squares = NULL if norms is None else as_vector(norms, given.columns)
    cdef double width = 4 * native.BAND if is_band(factor) else given.rows
    cdef int status, threads = threads_for(width * given.rows * given.columns * (forward + backward))
    with nogil:
        status = loops.solve(factor, given, native.FORWARD * forward | native.BACKWARD * backward, squares, threads)
    checked(status)


def blend(cnp.ndarray source, cnp.ndarray target, double scale=1, bint accumulate=False, cnp.ndarray inner=None):
    cdef Matrix given = as_square(source), result = as_square(target)
    require(given.rows == result.rows, "triangles of different orders")
    cdef double *rows = NULL if inner is None else as_vector(inner, given.rows)
    cdef int status, threads = threads_for(20. * given.rows * given.rows)
    with nogil:
        status = loops.blend(given, result, scale, flags_of(accumulate, False), rows, threads)
    checked(status)


def softmax(cnp.ndarray means, cnp.ndarray roots, cnp.ndarray labels, cnp.ndarray nodes, bint tilt):
    cdef Matrix f = as_matrix(means), root = as_matrix(roots), y = as_matrix(labels), z = as_matrix(nodes)
    require(f.rows == root.rows == y.rows and f.columns == y.columns == z.rows, "classes that do not match")
    require(root.columns in (f.columns, f.columns * f.columns) and z.columns % 8 == 0, "odd roots or nodes")
    out = np.empty((f.rows, 2 * f.columns + 1))
    cdef Matrix result = as_matrix(out)
    cdef int status, threads = threads_for((60. * f.columns + 2 * root.columns) * f.rows * z.columns)
    with nogil:
        status = loops.softmax(f, root, y, z, tilt, result, threads)
    checked(status)
    return out[:, -1], out[:, :f.columns], out[:, f.columns:-1]


def distances(cnp.ndarray X, cnp.ndarray Z, cnp.ndarray scales):
    cdef Matrix x = as_matrix(X), z = as_matrix(Z)
    require(x.columns == z.columns and x.rows > 0 and z.rows > 0, "points of different widths, or none")
    out = np.empty((x.rows, z.rows))
    cdef Matrix result = as_matrix(out)
    cdef double *given = as_vector(scales, x.columns)
    cdef int status, threads = threads_for((30. + 2 * x.columns) * x.rows * z.rows)
    with nogil:
        status = loops.distances(x, z, given, result, threads)
    checked(status)
    return out


cpdef bint is_within(cnp.ndarray array, double low) except -1:
    cdef idx size = cnp.PyArray_SIZE(array), i
    cdef double *values = as_vector(array, size)
    cdef idx within = 0  # counted without a branch, so that the loop vectorises
    for i in range(size):
        within += (low < values[i]) & (values[i] < INFINITY)
    return within == size


cdef bytearray as_matrices(arrays):
    """A C array of them, valid while both the result and the arrays live."""
    cdef bytearray memory = bytearray(len(arrays) * sizeof(Matrix))
    for i, array in enumerate(arrays):
        (<Matrix *><char *>memory)[i] = as_matrix(array)
    return memory


def kronecker(factors, cnp.ndarray source, cnp.ndarray target):
    cdef View given = as_view(source), result = as_view(target)
    cdef bytearray memory = as_matrices(factors)
    cdef Matrix *matrices = <Matrix *><char *>memory
    cdef int status, i, count = len(factors)
    cdef double rows = 1, columns = 1, flops = 30
    for i in range(count):
        rows, columns, flops = rows * matrices[i].rows, columns * matrices[i].columns, flops + 2 * matrices[i].rows
    require(0 < columns == given.rows and 0 < rows == result.rows and given.columns == result.columns,
            "factors that do not match")
    cdef int threads = threads_for(flops * given.rows * given.columns)
    with nogil:
        status = loops.kronecker(matrices, count, given, result, threads)
    checked(status)
    return target


def band_layout():
    return native.BAND, native.FACTOR_ALIGNMENT


def reflect(cnp.ndarray rows, cnp.ndarray normals):
    cdef Matrix given = as_matrix(rows), found = as_matrix(normals)
    require(found.columns == given.columns and found.rows == min(given.rows, given.columns), "the wrong normals")
    with nogil:
        loops.reflect(given, found)


def band_inverses(factors, cnp.ndarray weights, cnp.ndarray band, cnp.ndarray upper, cnp.ndarray traces):
    cdef Matrix given = as_square(band), target = as_square(upper)
    cdef int status, count = len(factors)
    require(count > 0 and 0 < given.rows == target.rows, "no factors, or triangles of different orders")
    for lower in factors:
        require(is_band(as_factor(lower, given.rows)), "a factor that is not of a band")
    cdef bytearray memory = as_matrices(factors)
    cdef Matrix *matrices = <Matrix *><char *>memory
    cdef double *scales = as_vector(weights, count)
    cdef double *found = as_vector(traces, 2 * count)
    # From NumPy, which asks for huge pages: faulting in small ones took longer than the arithmetic.
    workspace = aligned(2 * count * (given.rows + native.BAND) * native.BAND)
    cdef double *blocks = numbers(workspace)
    cdef int threads = threads_for(2. * native.BAND * count * given.rows * given.rows)
    with nogil:
        status = loops.band_inverses(matrices, count, scales, given, target, found, blocks, threads)
    checked(status)
