// The entry point for a trial run of a few of an owner's iterations. loop.cl explains the ig_ prefix.
//
// A block is one iteration, whose number is in `ig_params`. Its output and its inputs are surrounded by guard
// bytes. Odd and even blocks have different guard bytes, which exposes a result that depends on reading out
// of bounds.

#pragma clang diagnostic error "-Wincompatible-pointer-types"
#pragma clang diagnostic error "-Wpointer-sign"

__kernel void ig_loop(__global const ulong *restrict ig_params, __global const uint *restrict ig_parts,
                      __global uchar *restrict ig_results IG_INPUTS) {
    ig_parts += IG_PART_WORDS * get_global_id(1);
    if (ig_parts[0] == 0xFFFFFFFFu) return;
    ulong ig_block = ig_parts[0];
    ig_results += get_global_id(1) * IG_RESULT_BYTES;
    uchar ig_filler = ig_block % 2 ? IG_ODD_FILLER : IG_EVEN_FILLER;
    for (uint ig_k = 0; ig_k < IG_RESULT_BYTES; ig_k++) ig_results[ig_k] = ig_filler;
    __global uchar *ig_out = ig_results + IG_MARGIN;
    for (uint ig_k = 0; ig_k < IG_COUNT * sizeof(IG_OUT); ig_k++) ig_out[ig_k] = 0;
    iteration(ig_params[ig_block], IG_ARGUMENTS);
}
