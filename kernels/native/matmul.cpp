// The matrix product as a native function.
#include "real.h"

namespace {
#include "../cl/matmul.cl"
} // namespace

DEFINE_ENTRY(matmul(reinterpret_cast<const Params *>(params), part, static_cast<real *>(out),
                    static_cast<const real *>(inputs[0]), static_cast<const real *>(inputs[1]));)
