// The Lambertian path tracer as a native function.
#include "prelude.h"

namespace {
#include "../cl/pathtrace.cl"
} // namespace

DEFINE_ENTRY(pathtrace(reinterpret_cast<const Params *>(params), part, static_cast<float *>(out),
                       static_cast<const Header *>(inputs[0]));)

DECLARE_PROBE {
    const Params *params = reinterpret_cast<const Params *>(words);
    Scene scene = load_scene(static_cast<const Header *>(inputs[0]));
    if (!shaded) scene.emitter_count = scene.punctual_count = 0;

    Path path;
    path.sampler.pixel_key = key_of_pixel(&params->tiling, y * params->tiling.width + x);
    uint rays = 0;
    for (uint sample = first_sample; sample < first_sample + paths; sample++) {
        start_path(&path, params, x, y, sample);
        for (rays++; extend_path(&scene, &path); rays++) {
        }
        radiance[0] += path.radiance.x, radiance[1] += path.radiance.y, radiance[2] += path.radiance.z;
    }
    return rays;
}
