// The Mandelbrot set. A block is a tile, and a work-item takes a run of pixels in one of its rows. For each
// pixel it writes the number of steps that the point took to leave the circle of radius 2, and its squared
// radius a few steps later, from which the server smooths the colours.

#define TILE_WIDTH 32
#define TILE_HEIGHT 16
#define RUN 8
#define SMOOTHING_STEPS 3

typedef struct {
    uint across, max_steps;
} Params;

INLINE uint squared_radius_later(real x, real y, real cx, real cy) {
    for (int step = 0; step < SMOOTHING_STEPS; step++) {
        real next = x * x - y * y + cx;
        y = (x + x) * y + cy;
        x = next;
    }
    return as_uint((float)(x * x + y * y));
}

INLINE void iterate_lanes(__global const real *reals, real imaginary, uint max_steps, __global uint *out) {
    realv cx = loadv(reals), cy = splatv(imaginary), x = splatv(0), y = splatv(0);
    uint inside = (1u << LANES) - 1;
    for (uint lane = 0; lane < LANES; lane++) out[2 * lane] = max_steps, out[2 * lane + 1] = 0;
    for (uint step = 0; step < max_steps && inside; step++) {
        realv xx = x * x, yy = y * y;
        uint left = inside & ~lanesv(xx + yy <= splatv(4));
        if (left) {
            real xs[LANES], ys[LANES];
            storev(x, xs);
            storev(y, ys);
            for (inside &= ~left; left; left &= left - 1) {
                uint lane = lowest_bit(left);
                out[2 * lane] = step;
                out[2 * lane + 1] = squared_radius_later(xs[lane], ys[lane], reals[lane], imaginary);
            }
        }
        y = (x + x) * y + cy;
        x = xx - yy + cx;
    }
}

// `axes` holds the real part of each column, then the imaginary part of each row.
__kernel void mandelbrot(__global const Params *params, __global const uint *parts, __global uint *out,
                         __global const real *axes) {
    uint item = (uint)get_global_id(0), row = (uint)get_global_id(1), block = parts[2 * row];
    if (block == IDLE) return;
    uint x = block % params->across * TILE_WIDTH + item * RUN % TILE_WIDTH;
    uint y = block / params->across * TILE_HEIGHT + item * RUN / TILE_WIDTH;
    out += 2 * ((size_t)row * TILE_WIDTH * TILE_HEIGHT + item * RUN);
    for (uint first = 0; first < RUN; first += LANES) {
        iterate_lanes(axes + x + first, axes[params->across * TILE_WIDTH + y], params->max_steps,
                      out + 2 * first);
    }
}
