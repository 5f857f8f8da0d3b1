// The entry point that calls the `iteration` of a stepped job. loop.cl explains the ig_ prefix, and heat.cl
// how a tile is laid out and divided among work-items.

#pragma clang diagnostic error "-Wincompatible-pointer-types"
#pragma clang diagnostic error "-Wpointer-sign"

__kernel void ig_loop(__global const uint *restrict ig_params, __global const uint *restrict ig_parts,
                      __global IG_OUT *restrict ig_next IG_INPUTS,
                      __global const IG_OUT *restrict ig_before) {
    uint ig_block = ig_parts[2 * get_global_id(1)], ig_step = ig_parts[2 * get_global_id(1) + 1];
    if (ig_block == 0xFFFFFFFFu) return;
    int ig_margin = ig_step % IG_DEPTH + 1, ig_end = IG_SIDE - ig_margin;
    uint ig_left = ig_block % IG_ACROSS * IG_TILE - IG_DEPTH;
    uint ig_top = ig_block / IG_ACROSS * IG_TILE - IG_DEPTH;
    for (int ig_y = ig_margin + get_global_id(0); ig_y < ig_end; ig_y += IG_TILE) {
        for (int ig_x = ig_margin; ig_x < ig_end; ig_x++) {
            size_t ig_place = ((get_global_id(1) * IG_SIDE + ig_y) * IG_SIDE + ig_x) * IG_COUNT;
            __global IG_OUT *ig_out = ig_next + ig_place;
            __global const IG_OUT *ig_in = ig_before + ig_place;
            ig_cell ig_at = {ig_left + ig_x, ig_top + ig_y, ig_step};
            for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) ig_out[ig_k] = ig_in[ig_k];
            if (ig_at.x < IG_WIDTH && ig_at.y < IG_HEIGHT) iteration(ig_at, IG_ARGUMENTS);
        }
    }
}
