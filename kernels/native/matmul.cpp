// The matrix product as a native function.
#include "real.h"

namespace {
#include "../cl/matmul.cl"

#ifdef __AVX512F__
#include "matmul_avx512.h"
constexpr auto multiply = matmul_avx512;
#else
constexpr auto multiply = matmul;
#endif
} // namespace

DEFINE_ENTRY(multiply(reinterpret_cast<const Params *>(params), part, static_cast<real *>(out),
                      static_cast<const real *>(inputs[0]), static_cast<const real *>(inputs[1]));)
