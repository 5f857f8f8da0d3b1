// The entry point that calls the `iteration` of a spawning job. loop.cl explains the ig_ prefix.
//
// A block is one work-item. It runs its given item and then, depth first, the items that this spawns. Its
// result holds, in order: the number of items still pending; fault bits (1 if an iteration spawned too many,
// 2 if a sum overflowed); the reduced outputs; and the pending items.

#pragma clang diagnostic error "-Wincompatible-pointer-types"
#pragma clang diagnostic error "-Wpointer-sign"

__kernel void ig_loop(__global const uint *restrict ig_params, __global const uint *restrict ig_parts,
                      __global uchar *restrict ig_results IG_INPUTS,
                      __global const IG_TASK *restrict ig_given) {
    if (ig_parts[2 * get_global_id(1)] == 0xFFFFFFFFu) return;
    ig_results += get_global_id(1) * IG_RESULT_BYTES;
    ig_brood ig_left = {(__global IG_TASK *)(ig_results + IG_TASKS_AT), 1, 0};
    IG_TASK ig_task[IG_TASK_COUNT];
    IG_OUT ig_out[IG_COUNT];
    IG_TOTAL ig_so_far[IG_COUNT];
    uint ig_faults = 0;
    for (uint ig_k = 0; ig_k < IG_RESULT_BYTES; ig_k++) ig_results[ig_k] = 0;
    for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) ig_so_far[ig_k] = IG_NEUTRAL;
    for (uint ig_k = 0; ig_k < IG_TASK_COUNT; ig_k++) {
        ig_left.ig_tasks[ig_k] = ig_given[get_global_id(1) * IG_TASK_COUNT + ig_k];
    }
    for (uint ig_run = 0; ig_run < IG_RUN && ig_left.ig_room >= 0; ig_run++) {
        if (ig_left.ig_count == 0 || ig_left.ig_count - 1 + IG_CHILDREN > IG_STACK) break;
        __global IG_TASK *ig_last = ig_left.ig_tasks + --ig_left.ig_count * IG_TASK_COUNT;
        for (uint ig_k = 0; ig_k < IG_TASK_COUNT; ig_k++) ig_task[ig_k] = ig_last[ig_k], ig_last[ig_k] = 0;
        for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) ig_out[ig_k] = IG_NEUTRAL;
        ig_left.ig_room = IG_CHILDREN;
        iteration((const IG_TASK *)ig_task, ig_out, &ig_left IG_ARGUMENTS);
        for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) {
            IG_TOTAL ig_a = ig_so_far[ig_k], ig_b = ig_out[ig_k];
            ig_faults |= IG_OVERFLOWS ? 2 : 0;
            ig_so_far[ig_k] = IG_REDUCED;
        }
    }
    __global uint *ig_head = (__global uint *)ig_results;
    ig_head[0] = ig_left.ig_count, ig_head[1] = ig_faults | (ig_left.ig_room < 0);
    __global IG_TOTAL *ig_totals = (__global IG_TOTAL *)(ig_head + 2);
    for (uint ig_k = 0; ig_k < IG_COUNT; ig_k++) ig_totals[ig_k] = ig_so_far[ig_k];
}
