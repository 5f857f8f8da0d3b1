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

// Of two NaNs in a sum, a CPU keeps one by the order of the operands, which differs between the builds. So
// every NaN in a work-item's output is replaced by the same one.
INLINE void unify_nans(real *out) {
    out += size_t{get_global_id(0)} * ROWS * 2 * LANES;
    for (uint at = 0; at < ROWS * 2 * LANES; at++) {
        out[at] = out[at] == out[at] ? out[at] : static_cast<real>(NAN);
    }
}
} // namespace

DEFINE_ENTRY(multiply(reinterpret_cast<const Params *>(params), part, static_cast<real *>(out),
                      static_cast<const real *>(inputs[0]), static_cast<const real *>(inputs[1]));
             unify_nans(static_cast<real *>(out));)
