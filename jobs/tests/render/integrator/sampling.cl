// Counts where a sampler's directions fall, and integrates its density over the same cells.
//
// A case is a material's index, the cosine of the view, and whether the view is from the front. A negative
// index stands for the panorama.

INLINE uint cell_of(float3 direction) {
    float round = atan2pi(direction.y, direction.x) * 0.5f + 0.5f;
    uint row = (uint)(acospi(clamp(direction.z, -1.0f, 1.0f)) * ROWS);
    return min(row, ROWS - 1u) * COLUMNS + min((uint)(round * COLUMNS), COLUMNS - 1u);
}

void iteration(ulong i, __global float *out, __global const uint *shared, __global const uint *frame,
               __global const float *test) {
    Scene scene = load_scene((__global const Header *)shared, (__global const Frame *)frame);
    bool is_sky = test[0] < 0.0f;
    HitPoint at = {scene.header, 0, scene.materials + (is_sky ? 0 : (uint)test[0]), 0, 0, {1.0f, 0.0f, 0.0f}, 0, 0};
    Surface surface;
    surface.normal = surface.shading = vec3(0.0f, 0.0f, 1.0f), surface.front = test[2] > 0.0f;
    Bsdf bsdf;
    make_bsdf(&bsdf, &at, &surface, vec3(sqrt(1.0f - test[1] * test[1]), 0.0f, test[1]));

    ig_random random = ig_random_for(i);
    for (uint n = 0; n < DRAWS; n++) {
        float pick = ig_uniform(&random), u = ig_uniform(&random), v = ig_uniform(&random);
        float3 direction;
        if (is_sky) direction = sample_panorama(&scene, u, v).incoming;
        else if (!sample_lobe(&bsdf, choose_lobe(&bsdf, &pick), u, v, &pick, &direction)) continue;
        out[2 * cell_of(direction)] += 1.0f;
    }

    for (uint y = 0; y < ROWS * STEPS; y++) {
        float down = (y + 0.5f) / (ROWS * STEPS), radius = sinpi(down), height = cospi(down);
        float area = radius * 2.0f * PI * PI / (ROWS * STEPS * COLUMNS * STEPS);
        for (uint x = 0; x < COLUMNS * STEPS; x++) {
            float3 level = direction_around(vec3(0.0f, 0.0f, 1.0f), radius, height, (x + 0.5f) / (COLUMNS * STEPS));
            float density = is_sky ? environment_light(&scene, level).density : scattering(&bsdf, level, 0.0f).density;
            out[2 * cell_of(level) + 1] += DRAWS * density * area;
        }
    }
}
