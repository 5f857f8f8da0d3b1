// Conway's Game of Life. Beyond the plate every cell is 0.
void iteration(ig_cell at, __global uchar *out, __global const uchar *in) {
    int living = 0;
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) living += *IG_NEIGHBOUR(in, dx, dy);
    }
    *out = living == 3 || (living == 4 && *in);
}
