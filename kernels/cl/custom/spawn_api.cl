// What an owner's spawning kernel is given. It goes before their source.

// The tasks that are still to be run, and how many more the iteration under way may add.
typedef struct {
    __global IG_TASK *ig_tasks;
    uint ig_count;
    int ig_room;
} ig_brood;

// Adds an iteration, which will be given a copy of `task`.
static inline void ig_spawn(ig_brood *brood, const IG_TASK *task) {
    if (--brood->ig_room < 0) return;
    for (uint k = 0; k < IG_TASK_COUNT; k++) brood->ig_tasks[brood->ig_count * IG_TASK_COUNT + k] = task[k];
    brood->ig_count++;
}
