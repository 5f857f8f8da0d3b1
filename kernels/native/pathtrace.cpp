// The path tracer as a native function.
#include "prelude.h"
#include "varying.h"

namespace {
#include "pathtrace/features.cl"
#include "pathtrace/layout.cl"
#include "pathtrace/scene.cl"

namespace single {
#include "pathtrace/stages.cl"
} // namespace single

#ifdef HAS_WIDE_SHADING
namespace wide {
using single::emitter_density;
using single::emitter_tint;
using single::weigh_children;
#include "pathtrace/vector.cl"
#include "pathtrace/maths.cl"
#include "pathtrace/sampler.cl"
#include "pathtrace/surface.cl"
#include "pathtrace/texture.cl"
#include "pathtrace/microfacet.cl"
#include "pathtrace/bsdf.cl"
#include "pathtrace/material.cl"
#include "pathtrace/path.cl"
#include "pathtrace/lights.cl"
#include "pathtrace/panorama.cl"
#include "pathtrace/camera.cl"
#include "pathtrace/shade.cl"
#include "pathtrace/prepared_ray.cl"
} // namespace wide
#endif

using namespace single;

#include "groups.h"
#include "ray_query.h"
#include "serial_tracer.h"
#ifdef __AVX2__
#include "interleaved_tracer.h"
using Tracer = InterleavedTracer;
#else
using Tracer = SerialTracer;
#endif
#include "shadow_queue.h"
#include "path_pool.h"
} // namespace

DECLARE_ENTRY {
    const Params *arguments = reinterpret_cast<const Params *>(params);
    Scene scene = load_scene(static_cast<const Header *>(inputs[0]), static_cast<const Frame *>(inputs[1]));
    PathPool pool(&scene, arguments);
    Sums sums[TILE * TILE];
    for (uint item = first_item; item < end_item; item++) {
        sums[item] = no_samples();
        pool.add(samples_of(arguments, part, item), sums + item);
    }
    pool.finish();
    for (uint item = first_item; item < end_item; item++)
        write_pixel(sums[item], arguments, static_cast<float *>(out), item);
}

// The function behind src/path_probe.rs. It traces some paths through one pixel, sums their radiance, and
// returns the number of rays. Lights are sampled only if `shaded` is set.
extern "C" uint SUFFIXED(ENTRY, _probe)(const uint *params, const void *const *inputs, uint x, uint y,
                                        uint first_sample, uint paths, bool shaded, float *radiance) {
    Scene scene = load_scene(static_cast<const Header *>(inputs[0]), static_cast<const Frame *>(inputs[1]));
    if (!shaded) scene.emitter_count = scene.punctual_count = scene.panorama_sampled = 0;
    PathPool pool(&scene, reinterpret_cast<const Params *>(params));
    Sums sums = no_samples();
    pool.add({x, y, first_sample, first_sample + paths}, &sums);
    pool.finish();
    store3(with_shadows(sums, reinterpret_cast<const Params *>(params)).radiance, radiance);
    return pool.rays;
}
