// The full path tracer as a native function.
#include "prelude.h"

namespace {
#include "../cl/integrator.cl"
} // namespace

DEFINE_ENTRY(integrator(reinterpret_cast<const Params *>(params), part, static_cast<float *>(out),
                        static_cast<const Header *>(inputs[0]), static_cast<const Frame *>(inputs[1]));)

DECLARE_PROBE {
    const Params *params = reinterpret_cast<const Params *>(words);
    Scene scene = load_scene(static_cast<const Header *>(inputs[0]), static_cast<const Frame *>(inputs[1]));
    if (!shaded) scene.emitter_count = scene.punctual_count = scene.panorama_sampled = 0;

    SampleRange range = {x, y, first_sample, first_sample + paths};
    Sums sums = sum_samples(&scene, params, range);
    store3(sums.radiance, radiance);
    return sums.rays;
}
