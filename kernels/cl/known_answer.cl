// A self-test of branches, 64-bit integers and the floating-point functions that jobs rely on. It has the
// name and arguments of custom/loop.cl's entry point, so that it can also run in the sandbox as an owner's
// kernel.

#pragma OPENCL FP_CONTRACT OFF

__kernel void ig_loop(__global const uint *params, __global const uint *parts, __global uint *out) {
    uint block = parts[2 * get_global_id(1)];
    if (block == 0xFFFFFFFFu) return;
    uint item = block * (uint)get_global_size(0) + (uint)get_global_id(0), hash = item;
    for (uint step = 0; step <= item % 7; step++) {
        ulong wide = (ulong)(hash ^ (hash >> 15)) * 0x2c1b3c6dul + 1;
        hash = (uint)(wide ^ (wide >> 32));
    }
    float x = (float)(hash >> 8) * 0x1p-24f, y = (float)(hash & 0xFFFFFFu) * 0x1p-24f;
    float8 xs = (float8)(x), ys = (float8)(y);
    out += 4 * (get_global_id(1) * get_global_size(0) + get_global_id(0));
    out[0] = hash;
    out[1] = as_uint(sqrt(x) + sin(6.0f * x) / (1.0f + x));
    // Each product must be rounded before the difference is taken, in scalars and in vectors.
    out[2] = as_uint(x * x - y * y);
    out[3] = as_uint((xs * ys - ys * ys).s5);
}
