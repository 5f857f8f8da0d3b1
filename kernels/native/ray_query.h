// What the path pool asks of a tracer.
#pragma once

// The most rays that a tracer is given at once.
constexpr uint BATCH_RAYS = 128;

// A ray to trace. The tracer writes `hit` and updates `alpha_test`, as trace_prepared does.
struct RayQuery {
    const Ray *ray;
    uint kind;
    Hit hit;
    AlphaTest alpha_test;
};

// A batch has only shadow rays, or none. Knowing which lets the compiler drop the code for the other kinds.
template <bool SHADOW_RAYS> INLINE uint kind_of(const RayQuery &query) {
    return SHADOW_RAYS ? SHADOW_RAY : query.kind == CAMERA_RAY ? CAMERA_RAY : BOUNCED_RAY;
}

#ifdef HAS_WIDE_SHADING
// The rays of the next eight of `count` queries. Spare lanes repeat the first.
INLINE wide::Ray load_rays(const RayQuery *queries, uint count) {
    const Ray *each[GROUP_PATHS];
    for (uint lane = 0; lane < GROUP_PATHS; lane++) each[lane] = queries[lane < count ? lane : 0].ray;
    wide::Ray rays;
    load_group(&rays, each);
    return rays;
}
#endif
