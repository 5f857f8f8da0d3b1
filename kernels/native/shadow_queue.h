// Collects shadow rays until there are enough for a batch, traces them, and adds their light to their paths.
#pragma once

class ShadowQueue {
  public:
    explicit ShadowQueue(Tracer *with_tracer) : tracer(with_tracer) {}

    MEMBER void add(Path *path, const ShadowRay &shadow) {
        if (count == BATCH_RAYS) flush();
        rays[count] = shadow;
        enqueue(path);
    }

#ifdef HAS_WIDE_SHADING
    // Adds the rays of a group of paths, in the lanes of the mask `lanes`.
    MEMBER void add_group(Path *const *group, const wide::ShadowRay &shadows, uint lanes) {
        if (count + GROUP_PATHS > BATCH_RAYS) flush();
        ShadowRay unused;
        ShadowRay *to[GROUP_PATHS];
        for (uint lane = 0; lane < GROUP_PATHS; lane++) to[lane] = &unused;
        for (uint left = lanes, next = count; left; left &= left - 1) to[lowest_bit(left)] = rays + next++;
        store_group(to, &shadows);
        for (; lanes; lanes &= lanes - 1) enqueue(group[lowest_bit(lanes)]);
    }
#endif

    // Light is added in the order in which its rays were, so a path's sum does not depend on the batches.
    NOT_INLINED void flush() {
        tracer->trace<true>(queries, count);
        // Listing the unblocked rays first avoids a branch that is often mispredicted.
        uint unblocked[BATCH_RAYS];
        uint unblocked_count = 0;
        for (uint at = 0; at < count; at++) {
            unblocked[unblocked_count] = at;
            unblocked_count += queries[at].hit.triangle == NONE;
        }
        for (uint index = 0; index < unblocked_count; index++) {
            uint at = unblocked[index];
            add_shadow_ray(paths[at], rays + at, &queries[at].alpha_test);
        }
        count = 0;
    }

  private:
    Tracer *tracer;
    uint count = 0;
    ShadowRay rays[BATCH_RAYS];
    Path *paths[BATCH_RAYS];
    RayQuery queries[BATCH_RAYS];

    // Completes the entry whose ray has been written to `rays[count]`.
    MEMBER void enqueue(Path *path) {
        uint at = count++;
        paths[at] = path;
        queries[at].ray = &rays[at].ray;
        queries[at].kind = SHADOW_RAY;
        queries[at].alpha_test = alpha_test_for(path->sampler, rays[at].salt, rays[at].ray.direction);
    }
};
