# Products, factorisations and solves. Part of core.pyx.

cdef int flags_of(bint accumulate, bint upper) noexcept nogil:
    return native.ACCUMULATE * accumulate | native.UPPER * upper


def multiply(cnp.ndarray a, cnp.ndarray b, cnp.ndarray out, double scale=1, bint accumulate=False, bint upper=False):
    cdef View left = as_view(a), right = as_view(b), result = as_view(out)
    require(a.ndim == 2 and left.columns == right.rows, "factors that do not match")
    require(result.rows == left.rows and result.columns == right.columns, "a product of the wrong shape")
    if left.columns == 0 and not accumulate:
        out.fill(0)
    cdef int status, threads = threads_for(2. * (left.rows + 16) * (left.columns + 16) * right.columns)
    with nogil:
        status = loops.multiply(left, right, result, scale, flags_of(accumulate, upper), threads)
    checked(status)
    return out


def triangles(idx n):
    cdef idx padded = (n + native.FACTOR_ALIGNMENT - 1) // native.FACTOR_ALIGNMENT * native.FACTOR_ALIGNMENT
    # Rows an odd number of cache lines apart do not evict one another.
    cdef idx width = ((padded + native.SPILL) // 8 | 1) * 8
    cdef cnp.ndarray memory = np.empty(padded * width + 8)
    cdef idx start = (-<size_t>cnp.PyArray_DATA(memory) % 64) // sizeof(double)
    buffer = memory[start:start + padded * width].reshape(padded, width)
    return buffer[:, :padded], buffer[:n, native.SPILL:native.SPILL + n]


cdef Matrix as_factor(cnp.ndarray lower, idx n) except *:
    cdef Matrix factor = as_matrix(lower)
    require(factor.rows == factor.columns and factor.rows % native.FACTOR_ALIGNMENT == 0
            and 0 <= factor.rows - n < native.FACTOR_ALIGNMENT, "a factor of the wrong order")
    return factor


cdef Matrix as_square(cnp.ndarray array) except *:
    cdef Matrix square = as_matrix(array)
    require(square.rows == square.columns, "a matrix that is not square")
    return square


def cholesky(cnp.ndarray upper, cnp.ndarray lower, double jitter):
    cdef Matrix source = as_square(upper), factor = as_factor(lower, source.rows)
    cdef int status, threads = threads_for((<double>source.rows) ** 3 / 3)
    with nogil:
        status = loops.cholesky(source, factor, jitter, threads)
    return checked(status)


def invert(cnp.ndarray lower, cnp.ndarray upper):
    cdef Matrix target = as_square(upper), factor = as_factor(lower, target.rows)
    cdef int status, threads = threads_for((<double>target.rows) ** 3)
    with nogil:
        status = loops.invert(factor, target, threads)
    checked(status)


def solve(cnp.ndarray lower, cnp.ndarray vectors, bint forward, bint backward, cnp.ndarray norms=None):
    cdef View given = as_view(vectors)
    cdef Matrix factor = as_factor(lower, given.rows)
    cdef double *squares = NULL if norms is None else as_vector(norms, given.columns)
    cdef int status, threads = threads_for(<double>given.rows * given.rows * given.columns * (forward + backward))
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


def gram_distances(cnp.ndarray X, cnp.ndarray Z, cnp.ndarray weights, cnp.ndarray x_norms, cnp.ndarray z_norms,
                   cnp.ndarray gram):
    cdef Matrix x = as_matrix(X), z = as_matrix(Z), out = as_matrix(gram)
    require(x.columns == z.columns and out.rows == x.rows and out.columns == z.rows, "shapes that do not match")
    cdef double *scales = as_vector(weights, x.columns)
    cdef double *x_squares = as_vector(x_norms, x.rows)
    cdef double *z_squares = as_vector(z_norms, z.rows)
    cdef int status, threads = threads_for(30. * x.rows * z.rows)
    with nogil:
        status = loops.gram_distances(x, z, scales, x_squares, z_squares, out, threads)
    checked(status)
