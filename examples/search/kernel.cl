// With the score in the high bits and the candidate in the low ones, "max" also finds the best candidate.
void iteration(ulong i, __global ulong *out) {
    ulong start = i + 1, steps = 0;
    for (ulong number = start; number != 1; steps++) number = number % 2 ? 3 * number + 1 : number / 2;
    out[0] = steps << 48 | start;
}
