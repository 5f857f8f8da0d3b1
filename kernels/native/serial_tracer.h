// Traces a batch of rays one after the other.
#pragma once

class SerialTracer {
  public:
    explicit SerialTracer(const Scene *of_scene) : scene(of_scene) {}

    template <bool SHADOW_RAYS> NOT_INLINED void trace(RayQuery *queries, uint count) {
        for (uint first = 0; first < count; first += GROUP_PATHS) {
            uint size = count - first < GROUP_PATHS ? count - first : GROUP_PATHS;
            PreparedRay prepared[GROUP_PATHS];
#ifdef HAS_WIDE_SHADING
            wide::PreparedRay group;
            wide::prepare_ray(&group, load_rays(queries + first, size));
            store_in_row(prepared, &group);
#else
            for (uint at = 0; at < size; at++) prepare_ray(prepared + at, *queries[first + at].ray);
#endif
            for (uint at = 0; at < size; at++) {
                RayQuery &query = queries[first + at];
                query.hit = trace_prepared(scene, query.ray, prepared + at, kind_of<SHADOW_RAYS>(query),
                                           &query.alpha_test);
            }
        }
    }

  private:
    const Scene *scene;
};
