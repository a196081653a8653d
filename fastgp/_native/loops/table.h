/* Every loop, compiled once for each instruction set by the file that includes this one. */
#include "cholesky.h"
#include "distances.h"
#include "multiply.h"
#include "operations.h"

const Loops VARIANT = {
    .name = VARIANT_NAME,
    .matrix = matrix,
    .diagonal = diagonal,
    .matvec = matvec,
    .tangents = tangents,
    .pullback = pullback,
    .multiply = multiply,
    .cholesky = cholesky,
    .invert = invert,
    .solve = solve,
    .blend = blend,
    .gram_distances = gram_distances,
};
