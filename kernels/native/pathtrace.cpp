// The path tracer as a native function.
#include "prelude.h"

namespace {
#include "../cl/pathtrace.cl"
} // namespace

DEFINE_ENTRY(pathtrace(reinterpret_cast<const Params *>(params), part, static_cast<float *>(out),
                       static_cast<const Header *>(inputs[0]));)

#define JOIN(a, b) a##b
#define SUFFIXED(name, suffix) JOIN(name, suffix)

// For cost maps: follows some paths through one pixel, and returns how many rays that took. Unless
// `shaded`, no light is sampled.
extern "C" uint SUFFIXED(ENTRY, _follow)(const void *picture, const void *input, uint x, uint y,
                                         uint first_sample, uint paths, bool shaded) {
    const Params *params = static_cast<const Params *>(picture);
    Scene scene = open_scene(static_cast<const Header *>(input));
    Header unlit = *scene.header;
    unlit.emitter_count = unlit.lamp_count = 0;
    if (!shaded) scene.header = &unlit;

    Path path;
    path.sampler.pixel_key = key_of_pixel(params, x, y);
    uint rays = 0;
    // Nothing reads the radiance, and the compiler must not therefore skip the shading.
    volatile float sink = 0.0f;
    for (uint sample = first_sample; sample < first_sample + paths; sample++) {
        start_path(&path, params, x, y, sample);
        for (rays++; extend_path(&scene, &path); rays++) {
        }
        sink = sink + path.radiance.x + path.radiance.y + path.radiance.z;
    }
    return rays;
}
