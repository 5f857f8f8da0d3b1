// Diffusion as a native function.
#include "real.h"

#define restrict __restrict

namespace {
#include "../cl/heat.cl"
} // namespace

DEFINE_ENTRY(heat(reinterpret_cast<const Params *>(params), part, static_cast<real *>(out),
                  static_cast<const uint *>(inputs[0]), static_cast<const real *>(inputs[1]));)
