// Counts the ways to place N queens. An iteration is a board with some rows filled.
void iteration(const uint *task, ulong *out, ig_brood *brood) {
    const uint all = (1u << N) - 1;
    *out = task[0] == all;
    for (uint free = all & ~(task[0] | task[1] | task[2]); free; free &= free - 1) {
        uint queen = free & -free;
        uint next[3] = {task[0] | queen, (task[1] | queen) << 1, (task[2] | queen) >> 1};
        ig_spawn(brood, next);
    }
}
