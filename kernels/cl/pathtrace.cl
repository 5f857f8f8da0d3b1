// The path tracer as a single kernel, in which a work-item sums a run of samples of one pixel. It is
// unbiased, with next-event estimation, multiple importance sampling and Russian roulette.

#include "pathtrace/features.cl"
#include "pathtrace/layout.cl"
#include "pathtrace/scene.cl"
#include "pathtrace/varying.cl"
#include "pathtrace/stages.cl"

OUTLINE Sums sum_samples(__global const Params *params, __global const uint *part, uint item,
                         __global const Header *header, __global const Frame *frames) {
    SampleRange range = samples_of(params, part, item);
    Scene scene = load_scene(header, frame_of(params, part, frames));
    Sums sums = no_samples();
    Path path;
    Aovs aovs;
    // One flat loop, so that on a GPU a short path does not wait for its neighbours' long ones.
    bool goes_on = false;
    for (uint sample = range.sample; sample < range.end;) {
        if (!goes_on) generate(scene.frame, params, &path, range.x, range.y, sample);
        trace_path(&scene, &path);
        ShadowRay shadow_rays[MAX_SHADOW_RAYS];
        Shaded shaded = shade(&scene, params, &path, &aovs, shadow_rays);
        for (uint index = 0; index < shaded.shadow_ray_count; index++) {
            trace_shadow_ray(&scene, &path, shadow_rays + index, SHADOW_RAY);
        }
        goes_on = shaded.goes_on;
        if (!goes_on) add_sample(&sums, params, &path, &aovs, sample++);
    }
    return sums;
}

__kernel void pathtrace(__global const Params *params, __global const uint *parts, __global float *out,
                        __global const Header *header, __global const Frame *frames) {
    uint item = (uint)get_global_id(0), row = (uint)get_global_id(1);
    __global const uint *part = part_at(params, parts, row);
    if (part[0] == IDLE) return;
    Sums sums = sum_samples(params, part, item, header, frames);
    write_pixel(sums, params, out, (size_t)row * TILE * TILE + item);
}
