// A matrix product. A block is a tile of it, a part is a strip two vectors wide, and a work-item keeps
// six rows of that strip in twelve vectors, which fills the registers of a CPU.
//
// The left matrix is stored as rows and the right one is packed into strips, so a work-item reads both
// sequentially. Both are padded with zeros, so the kernel has no edge cases.

#define ROWS 6
// Products are added in partial sums of this many terms, which loses far less to rounding than one long sum.
#define PARTIAL_SUM_TERMS 256

typedef struct {
    uint depth, items, parts;
} Params;

#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5)
#define CLEAR(r) realv left##r = splatv(0), right##r = splatv(0);
#define ADD(r) \
    factor = splatv(a[r * depth]); \
    left##r = fmav(factor, left, left##r); \
    right##r = fmav(factor, right, right##r);
#define KEEP(r) \
    storev(loadv(out + 2 * r * LANES) + left##r, out + 2 * r * LANES); \
    storev(loadv(out + (2 * r + 1) * LANES) + right##r, out + (2 * r + 1) * LANES);

__kernel void matmul(__global const Params *params, __global const uint *parts, __global real *out,
                     __global const real *a, __global const real *b) {
    size_t item = get_global_id(0), row = get_global_id(1), depth = params->depth;
    parts += 4 * row;
    if (parts[0] == IDLE) return;
    a += ((size_t)parts[2] * params->items + item) * depth * ROWS;
    b += ((size_t)parts[3] * params->parts + parts[1]) * depth * 2 * LANES;
    out += (row * params->items + item) * ROWS * 2 * LANES;

    for (int place = 0; place < 2 * ROWS; place++) storev(splatv(0), out + place * LANES);
    for (size_t step = 0; step < depth;) {
        EACH_ROW(CLEAR)
        size_t end = step + PARTIAL_SUM_TERMS < depth ? step + PARTIAL_SUM_TERMS : depth;
        for (; step < end; step++, a++, b += 2 * LANES) {
            realv left = loadv(b), right = loadv(b + LANES), factor;
            EACH_ROW(ADD)
        }
        EACH_ROW(KEEP)
    }
}
