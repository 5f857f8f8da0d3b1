// The types and functions that a spawning job's kernel can use. This goes before the owner's source.

// A block's stack of pending items. `ig_room` is how many more the current iteration may spawn; it goes
// negative if the iteration spawns too many.
typedef struct {
    __global IG_TASK *ig_tasks;
    uint ig_count;
    int ig_room;
} ig_brood;

// Spawns an iteration, which will be given a copy of `task`.
static inline void ig_spawn(ig_brood *brood, const IG_TASK *task) {
    if (--brood->ig_room < 0) return;
    for (uint k = 0; k < IG_TASK_COUNT; k++) brood->ig_tasks[brood->ig_count * IG_TASK_COUNT + k] = task[k];
    brood->ig_count++;
}
