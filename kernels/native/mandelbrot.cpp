// The Mandelbrot set as a native function.
#include "real.h"

namespace {
#include "../cl/mandelbrot.cl"
} // namespace

DEFINE_ENTRY(mandelbrot(reinterpret_cast<const Params *>(params), part, static_cast<uint *>(out),
                        static_cast<const real *>(inputs[0]));)
