// The entry point that calls an owner's `iteration`. It comes after the owner's source, whose macros are
// still in force, so every name here starts with ig_. The server defines the upper-case ones.
//
// A work-item runs IG_RUN iterations, and reduces their outputs if that is more than one. When IG_HALVES is
// 2, the low and high 32 bits of 64-bit integers are summed separately, so that no sum overflows.

// Make it an error, and not just a warning, if `iteration` has a parameter of the wrong type.
#pragma clang diagnostic error "-Wincompatible-pointer-types"
#pragma clang diagnostic error "-Wpointer-sign"

// A work-item's totals overwrite its iterations' output, and may have a wider type, so the two must alias.
typedef IG_TOTAL __attribute__((__may_alias__)) ig_total;

__kernel void ig_loop(__global const ulong *restrict ig_params, __global const uint *restrict ig_parts,
                      __global uchar *restrict ig_results IG_INPUTS) {
    ig_parts += IG_PART_WORDS * get_global_id(1);
    if (ig_parts[0] == 0xFFFFFFFFu) return;
    ulong ig_block = ig_parts[0], ig_item = get_global_id(0);
    ulong ig_in_block = (ig_parts[1] * IG_ITEMS + ig_item) * IG_RUN;
    ulong ig_i = ig_block * IG_BLOCK + ig_in_block;
    ulong ig_in_slice = ig_block % IG_GROUP * IG_BLOCK + ig_in_block;
    __global ig_total *ig_totals = (__global ig_total *)ig_results;
    ig_totals += (get_global_id(1) * IG_ITEMS + ig_item) * IG_COUNT * IG_HALVES;
    __global IG_OUT *ig_out = (__global IG_OUT *)ig_totals;

#if IG_RUN == 1
    for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) ig_out[ig_k] = ig_i < IG_ITERATIONS ? 0 : IG_NEUTRAL;
    if (ig_i < IG_ITERATIONS) iteration(ig_i, IG_ARGUMENTS);
#if IG_HALVES == 2
    for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) {
        ig_out[IG_COUNT + ig_k] = ig_out[ig_k] >> 32;
        ig_out[ig_k] &= 0xFFFFFFFFu;
    }
#endif
#else
    IG_TOTAL ig_so_far[IG_COUNT * IG_HALVES];
    for (uint ig_k = 0; ig_k < IG_COUNT * IG_HALVES; ig_k++) ig_so_far[ig_k] = IG_NEUTRAL;
    ulong ig_end = ig_i + IG_RUN < IG_ITERATIONS ? ig_i + IG_RUN : IG_ITERATIONS;
    for (; ig_i < ig_end; ig_i++, ig_in_slice++) {
        for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) ig_out[ig_k] = 0;
        iteration(ig_i, IG_ARGUMENTS);
        for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) {
            IG_TOTAL ig_a = ig_so_far[ig_k], ig_b = ig_out[ig_k];
#if IG_HALVES == 2
            ig_so_far[IG_COUNT + ig_k] += ig_b >> 32;
            ig_b &= 0xFFFFFFFFu;
#endif
            ig_so_far[ig_k] = IG_REDUCED;
        }
    }
    for (uint ig_k = 0; ig_k < IG_COUNT * IG_HALVES; ig_k++) ig_totals[ig_k] = ig_so_far[ig_k];
#endif
}
