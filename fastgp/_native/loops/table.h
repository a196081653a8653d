/* Every loop, compiled once for each instruction set by the file that includes this one. */
#include "band.h"
#include "cholesky.h"
#include "distances.h"
#include "kronecker.h"
#include "multiply.h"
#include "operations.h"
#include "sets.h"
#include "softmax.h"
#include "tree.h"

const Loops VARIANT = {
    .name = VARIANT_NAME,
    .matrix = matrix,
    .diagonal = diagonal,
    .matvec = matvec,
    .tangents = tangents,
    .pullback = pullback,
    .derivatives = derivatives,
    .multiply = multiply,
    .cholesky = cholesky,
    .invert = invert,
    .solve = solve,
    .blend = blend,
    .distances = distances,
    .softmax = softmax,
    .kronecker = kronecker,
    .reflect = reflect,
    .band_inverses = band_inverses,
    .condition = condition,
    .error_covariance = error_covariance,
    .choose_informative = choose_informative,
    .split = split,
    .plant = plant,
    .nearest = nearest,
};
