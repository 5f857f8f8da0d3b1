// A matched filter. IG_LENGTH_0 and IG_LENGTH_1 are the lengths of the two inputs, as one iteration sees them.
void iteration(ulong i, __global float *out, __global const float *pulse, __global const float *recording) {
    out[1] = -INFINITY;
    for (int start = 0; start + IG_LENGTH_0 <= IG_LENGTH_1; start++) {
        float answer = 0.0f;
        for (int tap = 0; tap < IG_LENGTH_0; tap++) answer += pulse[tap] * recording[start + tap];
        if (answer > out[1]) {
            out[0] = start;
            out[1] = answer;
        }
    }
}
