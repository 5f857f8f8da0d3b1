// The full path tracer as a native function.
#include "prelude.h"

namespace {
#include "../cl/studio.cl"
} // namespace

DEFINE_ENTRY(studio(reinterpret_cast<const Params *>(params), part, static_cast<float *>(out),
                    static_cast<const Header *>(inputs[0]), static_cast<const Frame *>(inputs[1]));)

DECLARE_FOLLOW {
    const Params *params = reinterpret_cast<const Params *>(words);
    Scene scene = open_scene(static_cast<const Header *>(inputs[0]), static_cast<const Frame *>(inputs[1]));
    if (!shaded) scene.emitter_count = scene.lamp_count = scene.panorama_sampled = 0;

    Task task = {x, y, first_sample, first_sample + paths};
    Sums sums = sum_samples(&scene, params, task);
    store3(sums.radiance, radiance);
    return sums.rays;
}
