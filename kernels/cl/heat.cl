// One step of heat diffusion. A block is a tile with a halo of `depth` cells from its neighbours. Each step
// invalidates one more ring of the halo. A work-item updates one row, and every `tile`th row below it.

typedef struct {
    real rate;
    uint across, tile, depth, height;
} Params;

INLINE void copy(__global real *restrict out, __global const real *restrict in, int from, int to) {
    for (int x = from; x < to; x++) out[x] = in[x];
}

INLINE void diffuse(__global real *restrict out, __global const real *restrict in, int from, int to, int side,
                    real rate) {
    for (int x = from; x < to; x++) {
        real around = in[x - side] + in[x + side] + in[x - 1] + in[x + 1];
        out[x] = in[x] + rate * (around - 4 * in[x]);
    }
}

// Only some cells change, and `runs` lists them as runs within the rows of the grid. It starts with
// `height + 1` offsets into itself, which delimit each row's runs. A run is its first column and its end.
__kernel void heat(__global const Params *params, __global const uint *parts, __global real *out,
                   __global const uint *runs, __global const real *in) {
    uint row = (uint)get_global_id(1), block = parts[2 * row];
    if (block == IDLE) return;
    int tile = params->tile, depth = params->depth, side = tile + 2 * depth;
    int margin = parts[2 * row + 1] % depth + 1, end = side - margin;
    int left = block % params->across * tile - depth, top = block / params->across * tile - depth;
    for (int y = margin + (int)get_global_id(0); y < end; y += tile) {
        size_t start = ((size_t)row * side + y) * side;
        uint run = 0, last = 0;
        if ((uint)(top + y) < params->height) run = runs[top + y], last = runs[top + y + 1];
        // Binary search for the first run that ends inside the valid part of the tile.
        for (uint beyond = last; run < beyond;) {
            uint middle = run + (beyond - run) / 4 * 2;
            if ((int)runs[middle + 1] - left <= margin) {
                run = middle + 2;
            } else {
                beyond = middle;
            }
        }
        int done = margin;
        for (; run < last && (int)runs[run] - left < end; run += 2) {
            int from = (int)runs[run] - left, to = (int)runs[run + 1] - left;
            from = from < margin ? margin : from;
            copy(out + start, in + start, done, from);
            done = to < end ? to : end;
            diffuse(out + start, in + start, from, done, side, params->rate);
        }
        copy(out + start, in + start, done, end);
    }
}
