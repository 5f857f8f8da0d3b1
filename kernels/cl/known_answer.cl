// Branches, wide integers and the floating-point functions that jobs lean on.
__kernel void known_answer(__global uint *out) {
    uint item = (uint)get_global_id(0);
    uint hash = item;
    for (uint step = 0; step <= item % 7; step++) {
        ulong wide = (ulong)(hash ^ (hash >> 15)) * 0x2c1b3c6dul + 1;
        hash = (uint)(wide ^ (wide >> 32));
    }
    float x = (float)(hash >> 8) / 16777216.0f;
    out[2 * item] = hash;
    out[2 * item + 1] = as_uint(sqrt(x) + sin(6.0f * x) / (1.0f + x));
}
