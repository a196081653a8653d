# A quadratic model: its minimum within a radius and a box, and its updates. Part of core.pyx.

cdef double LEAST_DAMPING = 1e-8


cdef double dot(const double *left, const double *right, idx count) noexcept:
    cdef double total = 0
    cdef idx i
    for i in range(count):
        total += left[i] * right[i]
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
        length = sqrt(dot(own, own, count))
        if length <= 1.2 * radius:
            return turn == 0
        solve(lower, solved, True, False)
        damping += length * length / dot(own, own, count) * (length - radius) / radius
    for i in range(count):
        step[moving[i]] *= radius / length
    return False


cdef bint boxed_step(const double *slope, Matrix H, double radius, const double *least, const double *most,
                     double *step) except -1:
    """A coordinate that crosses a bound stops there, and the rest try again."""
    cdef idx i, j, kept, size = H.rows, count = 0
    cdef cnp.ndarray pulls = empty(size), places = cnp.PyArray_Arange(0, size, 1, cnp.NPY_INTP)
    cdef double *pulled = numbers(pulls)
    cdef idx *moving = <idx *>cnp.PyArray_DATA(places)
    cdef bint inside = damped_step(slope, H, moving, size, radius, step)
    for i in range(size):
        count += least[i] < step[i] < most[i]
    if count == size:
        return inside
    count = 0
    for i in range(size):
        step[i], moving[count] = 0, i
        count += not (least[i] == 0 and slope[i] > 0 or most[i] == 0 and slope[i] < 0)
    while count:
        for i in range(count):
            step[moving[i]] = 0
        for i in range(count):
            pulled[i] = slope[moving[i]] + dot(H.data + moving[i] * H.step, step, size)
        inside, kept = damped_step(pulled, H, moving, count, radius, step), 0
        for i in range(count):
            j = moving[i]
            if step[j] < least[j] or step[j] > most[j]:
                step[j] = min(max(step[j], least[j]), most[j])
            else:
                moving[kept], kept = j, kept + 1
        count = 0 if kept == count else kept
    return inside


def bounded_step(gradient, curvature, double radius, start, lower, upper, double longest):
    gradient, curvature = cnp.PyArray_GETCONTIGUOUS(gradient), cnp.PyArray_GETCONTIGUOUS(curvature)
    if not (is_within(gradient, -INFINITY) and is_within(curvature, -INFINITY)):
        return start, NAN, 0.0, False
    cdef Matrix H = as_square(curvature)
    cdef idx i, size = H.rows
    cdef cnp.ndarray end = empty(size), workspace = empty(3, size)
    cdef double *slope = as_vector(gradient, size)
    cdef double *u = as_vector(start, size)
    cdef double *low = as_vector(lower, size)
    cdef double *high = as_vector(upper, size)
    cdef double *step = numbers(workspace)
    cdef double *least = step + size
    cdef double *most = least + size
    cdef double promised = 0
    for i in range(size):
        least[i], most[i] = max(low[i] - u[i], -longest), min(high[i] - u[i], longest)
    cdef bint inside = boxed_step(slope, H, radius, least, most, step)
    for i in range(size):
        inside &= fabs(step[i]) < longest
        promised -= step[i] * (slope[i] + 0.5 * dot(H.data + i * H.step, step, size))
        numbers(end)[i] = min(max(u[i] + step[i], low[i]), high[i])
    return end, promised, sqrt(dot(step, step, size)), inside


def with_secants(cnp.ndarray curvature, secants):
    cdef cnp.ndarray updated = cnp.PyArray_NewCopy(curvature, cnp.NPY_CORDER), product = empty(len(curvature))
    cdef Matrix H = as_square(updated)
    cdef double *expected = numbers(product)
    cdef double *step
    cdef double *change
    cdef double measured, modelled, gained, lost
    cdef idx i, j, size = H.rows
    for moved, changed in secants:
        step, change = as_vector(moved, size), as_vector(changed, size)
        for i in range(size):
            expected[i] = dot(H.data + i * size, step, size)
        measured, modelled = dot(step, change, size), dot(step, expected, size)
        for i in range(size if measured > 0.05 * modelled > 0 else 0):
            gained, lost = change[i] / measured, expected[i] / modelled
            for j in range(size):
                H.data[i * size + j] += gained * change[j] - lost * expected[j]
    return updated
