// The path tracer as a native function. build.rs names ENTRY after the vector width.
#include "prelude.h"

namespace {
#include "../cl/pathtrace.cl"
} // namespace

// Runs some work-items of one part, as a launch with a single row.
extern "C" void ENTRY(uint first_item, uint end_item, const uint *params, const uint *part, float *out,
                      const void *const *inputs) {
    for (uint item = first_item; item < end_item; item++) {
        current_item = item;
        pathtrace(reinterpret_cast<const Params *>(params), part, out,
                  static_cast<const Header *>(inputs[0]));
    }
}
