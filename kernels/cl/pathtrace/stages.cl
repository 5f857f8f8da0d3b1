// The stages of one path: generate, trace, shade and shadow. A path repeats the last three until it ends, and
// is then added to its pixel.
//
// Up to prepared_ray.cl, all files but light_tree.cl are written with varying types. The native build
// includes them a second time, for eight paths at once.

#include "pathtrace/vector.cl"
#include "pathtrace/maths.cl"
#include "pathtrace/sampler.cl"
#include "pathtrace/surface.cl"
#include "pathtrace/texture.cl"
#include "pathtrace/microfacet.cl"
#include "pathtrace/bsdf.cl"
#include "pathtrace/material.cl"
#include "pathtrace/path.cl"
#include "pathtrace/light_tree.cl"
#include "pathtrace/lights.cl"
#include "pathtrace/panorama.cl"
#include "pathtrace/camera.cl"
#include "pathtrace/shade.cl"
#include "pathtrace/prepared_ray.cl"

#include "pathtrace/alpha_test.cl"
#include "pathtrace/ray.cl"
#ifdef STAGED
#include "pathtrace/trace_compact.cl"
#else
#include "pathtrace/trace_wide.cl"
#endif
#include "pathtrace/pixel.cl"

INLINE uint ray_kind_of(PATH_SPACE const Path *path) { return path->bounce ? BOUNCED_RAY : CAMERA_RAY; }

INLINE AlphaTest alpha_test_of(PATH_SPACE const Path *path) {
    return alpha_test_for(path->sampler, 32 * path->step, path->ray.direction);
}

// The trace stage: finds what the path's ray hits.
INLINE void trace_path(const Scene *scene, PATH_SPACE Path *path) {
    AlphaTest alpha_test = alpha_test_of(path);
    path->hit = trace(scene, &path->ray, ray_kind_of(path), &alpha_test);
}

// Adds the light of a shadow ray that nothing has stopped.
INLINE void add_shadow_ray(PATH_SPACE Path *path, PATH_SPACE const ShadowRay *shadow,
                           const AlphaTest *alpha_test) {
    path->radiance = path->radiance + clamped(shadow->light * alpha_test->through, shadow->clamp);
}

// The shadow stage: traces a shadow ray as a ray of this kind. Returns the triangle that stops it, or NONE.
INLINE uint trace_shadow_ray(const Scene *scene, PATH_SPACE Path *path, PATH_SPACE const ShadowRay *shadow,
                             uint kind) {
    AlphaTest alpha_test = alpha_test_for(path->sampler, shadow->salt, shadow->ray.direction);
    uint triangle = trace(scene, &shadow->ray, kind, &alpha_test).triangle;
    if (triangle == NONE) add_shadow_ray(path, shadow, &alpha_test);
    return triangle;
}
