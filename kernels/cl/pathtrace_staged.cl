// The path tracer as one kernel for each stage. Each needs few registers, so a GPU can run many threads of
// it, and the threads of a stage all do the same sort of work.
//
// Each work-item of the single kernel has a PathState here, which takes its samples one after another. Queues
// hold the states that wait for each stage. src/opencl/staged.rs runs the kernels in rounds, until all queues
// are empty.

#define STAGED
#define PATH_SPACE __global

#include "pathtrace/features.cl"
#include "pathtrace/layout.cl"
#include "pathtrace/scene.cl"
#include "pathtrace/varying.cl"
#include "pathtrace/stages.cl"

typedef struct {
    Path path;
    Aovs aovs;
    Sums sums;
    SampleRange range; // its first sample is the present one
    uint next_shadow_ray, shadow_ray_count;
    ShadowRay shadow_rays[MAX_SHADOW_RAYS];
} PathState;

// The queues. There are two for tracing, which rounds use in turns: `round % 2` is read while the other is
// filled.
#define TO_GENERATE 2
#define TO_SHADOW 3
#define TO_SHADOW_THROUGH_SHEETS 4
#define QUEUES 5

// `queues` has the length of each queue, and then room for `paths` entries in each. The states are those of
// the launch's work-items from `first_item` on.
#define ARGUMENTS \
    __global const Params *params, __global const uint *parts, __global float *out, \
        __global const Header *header, __global const Frame *frames, __global PathState *states, \
        __global uint *queues, uint first_item, uint paths, uint round

#define ENTRY_OF(queue, at) queues[QUEUES + (queue) * paths + (at)]
#define ENQUEUE(queue) ENTRY_OF(queue, atomic_inc(queues + (queue))) = index

// Defines the work-item's state and its scene, or returns if the queue has no entry for it.
#define TAKE_FROM(queue) \
    if (get_global_id(0) >= queues[queue]) return; \
    uint index = ENTRY_OF(queue, (uint)get_global_id(0)); \
    __global PathState *state = states + index; \
    Scene scene = load_scene( \
        header, frame_of(params, part_at(params, parts, (first_item + index) / (TILE * TILE)), frames))

__kernel void measure_state(__global uint *size) { *size = (uint)sizeof(PathState); }

// Comes before the first round, which has the number 0.
__kernel void start_stage(ARGUMENTS) {
    uint index = (uint)get_global_id(0), item = first_item + index;
    if (index >= paths) return;
    __global const uint *part = part_at(params, parts, item / (TILE * TILE));
    if (part[0] == IDLE) return;
    states[index].range = samples_of(params, part, item % (TILE * TILE));
    states[index].sums = no_samples();
    ENQUEUE(TO_GENERATE);
}

// Adds a path that has ended to its pixel. Then it starts the next one, or else writes the pixel.
__kernel void generate_stage(ARGUMENTS) {
    TAKE_FROM(TO_GENERATE);
    if (round > 0) add_sample(&state->sums, params, &state->path, &state->aovs, state->range.sample++);
    if (state->range.sample < state->range.end) {
        generate(scene.frame, params, &state->path, state->range.x, state->range.y, state->range.sample);
        ENQUEUE(round % 2);
    } else {
        write_pixel(state->sums, params, out, first_item + index);
    }
}

__kernel void trace_stage(ARGUMENTS) {
    // No other queue is in use during this stage, so they are emptied here.
    if (get_global_id(0) < QUEUES && get_global_id(0) != round % 2) queues[get_global_id(0)] = 0;
    TAKE_FROM(round % 2);
    trace_path(&scene, &state->path);
}

__kernel void shade_stage(ARGUMENTS) {
    TAKE_FROM(round % 2);
    Shaded shaded = shade(&scene, params, &state->path, &state->aovs, state->shadow_rays);
    state->shadow_ray_count = shaded.shadow_ray_count;
    if (shaded.shadow_ray_count > 0) ENQUEUE(TO_SHADOW);
    uint next = shaded.goes_on ? 1 - round % 2 : TO_GENERATE;
    ENQUEUE(next);
}

// What passes through a thin sheet depends on its whole material, which would take far more registers than
// traversal does. So a path whose shadow ray meets a sheet leaves that ray, and those after it, to the next
// kernel.
__kernel void shadow_stage(ARGUMENTS) {
    TAKE_FROM(TO_SHADOW);
    for (uint at = 0; at < state->shadow_ray_count; at++) {
        uint triangle = trace_shadow_ray(&scene, &state->path, state->shadow_rays + at, OPAQUE_SHADOW_RAY);
        if (built_for(TRANSMISSION) && triangle != NONE && (material_of(&scene, triangle) & PASS_THROUGH)) {
            state->next_shadow_ray = at;
            ENQUEUE(TO_SHADOW_THROUGH_SHEETS);
            return;
        }
    }
}

__kernel void sheet_stage(ARGUMENTS) {
    if (!built_for(TRANSMISSION)) return;
    TAKE_FROM(TO_SHADOW_THROUGH_SHEETS);
    for (uint at = state->next_shadow_ray; at < state->shadow_ray_count; at++) {
        trace_shadow_ray(&scene, &state->path, state->shadow_rays + at, SHADOW_RAY);
    }
}
