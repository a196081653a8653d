# The minimum of a quadratic model within a radius and a box. Part of core.pyx.

cdef double LEAST_DAMPING = 1e-8


cdef double squared_norm(const double *values, idx count) noexcept:
    cdef double total = 0
    cdef idx i
    for i in range(count):
        total += values[i] * values[i]
    return total


cdef bint damped_step(const double *gradient, Matrix curvature, const idx *moving, idx count, double radius,
                      double *step) except -1:
    """Move some coordinates of `step`, by Newton's method on the damping. Returns whether none was needed."""
    cdef cnp.ndarray lower, upper, solved = empty(count)
    lower, upper = triangles(count)
    cdef Matrix damped = as_matrix(upper)
    cdef double *own = numbers(solved)
    cdef double length = 0, total, damping = LEAST_DAMPING
    cdef idx i, j, turn
    for turn in range(8):
        for i in range(count):
            for j in range(i, count):
                damped.data[i * damped.step + j] = curvature.data[moving[i] * curvature.step + moving[j]]
            damped.data[i * damped.step + i] += damping
        if cholesky(upper, lower, 0) and cholesky(upper, lower, 1e-10) and cholesky(upper, lower, 1e-6):
            for i in range(count):  # rounding, where the covariance is nearly singular: a diagonal bound stands in
                total = damping
                for j in range(count):
                    total += fabs(curvature.data[moving[i] * curvature.step + moving[j]])
                    damped.data[i * damped.step + j] = 0
                damped.data[i * damped.step + i] = total
            require(not cholesky(upper, lower, 0), "a curvature that is not finite")
        for i in range(count):
            own[i] = -gradient[i]
        solve(lower, solved, True, True)
        for i in range(count):
            step[moving[i]] = own[i]
        length = sqrt(squared_norm(own, count))
        if length <= 1.2 * radius:
            return turn == 0
        solve(lower, solved, True, False)
        damping += length * length / squared_norm(own, count) * (length - radius) / radius
    for i in range(count):
        step[moving[i]] *= radius / length
    return False


def bounded_step(gradient, curvature, double radius, low, high, double longest):
    gradient, curvature, low, high = [cnp.PyArray_GETCONTIGUOUS(part) for part in (gradient, curvature, low, high)]
    cdef Matrix H = as_square(curvature)
    cdef idx i, j, kept, size = H.rows, count = 0
    cdef cnp.ndarray found = empty(size), pulls = empty(size), places = cnp.PyArray_Arange(0, size, 1, cnp.NPY_INTP)
    cdef double *slope = as_vector(gradient, size)
    cdef double *least = as_vector(low, size)
    cdef double *most = as_vector(high, size)
    cdef double *step = numbers(found)
    cdef double *pulled = numbers(pulls)
    cdef idx *moving = <idx *>cnp.PyArray_DATA(places)
    cdef bint inside = damped_step(slope, H, moving, size, radius, step)
    for i in range(size):
        count += least[i] < step[i] < most[i]
    if count == size:
        return found, inside
    count = 0
    for i in range(size):
        step[i], moving[count] = 0, i
        count += not (least[i] == 0 and slope[i] > 0 or most[i] == 0 and slope[i] < 0)
    while count:
        for i in range(count):
            step[moving[i]] = 0
        for i in range(count):
            pulled[i] = slope[moving[i]]
            for j in range(size):
                pulled[i] += H.data[moving[i] * H.step + j] * step[j]
        inside, kept = damped_step(pulled, H, moving, count, radius, step), 0
        for i in range(count):
            j = moving[i]
            if step[j] < least[j] or step[j] > most[j]:
                step[j] = min(max(step[j], least[j]), most[j])
            else:
                moving[kept], kept = j, kept + 1
        count = 0 if kept == count else kept
    for i in range(size):
        inside &= fabs(step[i]) < longest
    return found, inside
