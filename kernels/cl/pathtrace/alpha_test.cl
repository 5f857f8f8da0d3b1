// The alpha test, for triangles that a ray may pass through: cut-outs, and for a shadow ray also smooth thin
// sheets such as windows.

typedef struct {
    Sampler sampler;
    float3 direction;
    float3 through; // the transmittance of the sheets passed so far
} AlphaTest;

// `salt` gives each ray of a path its own random numbers.
INLINE AlphaTest alpha_test_for(Sampler sampler, uint salt, float3 direction) {
    AlphaTest alpha_test = {sampler, direction, splat3(1.0f)};
    alpha_test.sampler.pixel_key += salt * 0x632be5abu;
    return alpha_test;
}

// The flags of the triangles that need a test. Only a shadow ray passes through sheets.
INLINE uint tested_flags(bool passes_sheets) {
    return (built_for(CUTOUTS) ? ALPHA_TESTED : 0) |
           (built_for(TRANSMISSION) && passes_sheets ? PASS_THROUGH : 0);
}

// Whether the ray passes through the hit. Each triangle has its own random number, so the order in which they
// are found makes no difference.
OUTLINE bool is_cut_out(const Scene *scene, Sampler sampler, Hit hit) {
    HitPoint at = hit_point_at(scene, hit);
    uint key = hash32(hit.triangle + hash32(hit.instance));
    sampler.pixel_key ^= key;
    return !(sample_1d(sampler, LATTICE_DIMENSIONS - 1 - key % 16) < opacity_at(&at));
}

// The transmittance of a smooth thin sheet; zero if the surface is not one at this point.
OUTLINE float3 straight_through(const Scene *scene, Hit hit, float3 direction) {
    HitPoint at = hit_point_at(scene, hit);
    Surface surface = surface_at(&at, direction);
    Bsdf bsdf;
    return make_bsdf(&bsdf, &at, &surface, -direction) && bsdf.pass_through ? bsdf.thin : splat3(0.0f);
}

// Whether a ray stops at a triangle. `flags` are those of the triangle that are among the tested_flags.
INLINE bool stops_ray(const Scene *scene, AlphaTest *alpha_test, Hit hit, uint flags) {
    if ((flags & ALPHA_TESTED) && is_cut_out(scene, alpha_test->sampler, hit)) return false;
    if (!(flags & PASS_THROUGH)) return true;
    alpha_test->through = alpha_test->through * straight_through(scene, hit, unit3(alpha_test->direction));
    return !(largest3(alpha_test->through) > 0.0f);
}
