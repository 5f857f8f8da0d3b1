// The body of the loop, in OpenCL C. It runs once for each i, in any order, and `out` starts as zeros.
void iteration(ulong i, __global float *out) {
    ig_random random = ig_random_for(i);
    out[0] = SCALE * sqrt((float)i);
    out[1] = ig_normal(&random);
}
