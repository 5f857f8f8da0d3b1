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

INLINE bool needs_alpha_test(__global const Packet *packet, uint lanes, bool any) {
    uint flags =
        (built_for(CUTOUTS) ? ALPHA_TESTED : 0) | (built_for(TRANSMISSION) && any ? PASS_THROUGH : 0);
    if (flags == 0) return false;
    for (; lanes; lanes &= lanes - 1) {
        if (packet->material[lowest_bit(lanes)] & flags) return true;
    }
    return false;
}

// Whether the ray passes through the hit. Each triangle has its own random number, so the order in which they
// are found makes no difference.
OUTLINE bool is_cut_out(const Scene *scene, Sampler sampler, Hit hit) {
    HitPoint hit_point = hit_point_at(scene, hit.triangle, hit.weight[0], hit.weight[1]);
    uint key = hash32(hit.triangle + hash32(hit.instance));
    sampler.pixel_key ^= key;
    return !(sample_1d(sampler, LATTICE_DIMENSIONS - 1 - key % 16) < opacity_at(&hit_point));
}

// The transmittance of a smooth thin sheet; zero if the surface is not one at this point.
OUTLINE float3 straight_through(const Scene *scene, Hit hit, float3 direction) {
    HitPoint hit_point = hit_point_at(scene, hit.triangle, hit.weight[0], hit.weight[1]);
    Surface surface = surface_at(scene, hit, direction);
    Bsdf bsdf;
    return make_bsdf(&bsdf, scene, &hit_point, &surface, hit.instance, -direction) && bsdf.pass_through
               ? bsdf.thin
               : splat3(0.0f);
}

// Returns those of a packet's `lanes` that stop the ray.
INLINE uint run_alpha_test(const Scene *scene, AlphaTest *alpha_test, uint packet, uint instance, uint lanes,
                           const float *vs, const float *ws, bool any) {
    for (uint left = lanes; left; left &= left - 1) {
        uint lane = lowest_bit(left), flags = packet_at(scene, packet)->material[lane];
        Hit hit = {0.0f, {vs[lane], ws[lane]}, 8 * packet + lane, instance};
        if (built_for(CUTOUTS) && (flags & ALPHA_TESTED) && is_cut_out(scene, alpha_test->sampler, hit)) {
            lanes ^= 1u << lane;
        } else if (built_for(TRANSMISSION) && any && (flags & PASS_THROUGH)) {
            alpha_test->through = alpha_test->through * straight_through(scene, hit, alpha_test->direction);
            if (largest3(alpha_test->through) > 0.0f) lanes ^= 1u << lane;
        }
    }
    return lanes;
}
