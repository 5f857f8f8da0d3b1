// Triangles that a ray may pass: cut-outs, and for a shadow ray clear sheets such as windows.

typedef struct {
    Sampler sampler;
    float3 direction;
    float3 through; // what the sheets so far let through
} AlphaTest;

// `salt` sets a path's rays apart.
INLINE AlphaTest alpha_test_for(Sampler sampler, uint salt, float3 direction) {
    AlphaTest alpha_test = {sampler, direction, splat3(1.0f)};
    alpha_test.sampler.pixel_key += salt * 0x632be5abu;
    return alpha_test;
}

INLINE bool needs_alpha_test(__global const Packet *packet, uint lanes, bool any) {
    uint marks = (built_for(CUTOUTS) ? VEILED : 0) | (built_for(TRANSMISSION) && any ? SHEER : 0);
    if (marks == 0) return false;
    for (; lanes; lanes &= lanes - 1) {
        if (packet->material[lowest_bit(lanes)] & marks) return true;
    }
    return false;
}

// Each triangle has its own draw, so the order in which they are found makes no difference.
OUTLINE bool is_cut_out(const Scene *scene, Sampler sampler, Hit hit) {
    Spot spot = spot_at(scene, hit.triangle, hit.weight[0], hit.weight[1]);
    uint key = scramble(hit.triangle + scramble(hit.instance));
    sampler.pixel_key ^= key;
    return !(draw(sampler, LATTICE_DIMENSIONS - 1 - key % 16) < opacity_at(&spot));
}

OUTLINE float3 straight_through(const Scene *scene, Hit hit, float3 direction) {
    Spot spot = spot_at(scene, hit.triangle, hit.weight[0], hit.weight[1]);
    Surface surface = surface_at(scene, hit, direction);
    Bsdf bsdf;
    return open_bsdf(&bsdf, scene, &spot, &surface, hit.instance, -direction) && bsdf.sheer ? bsdf.thin
                                                                                            : splat3(0.0f);
}

// Those of a packet's `lanes` that stop the ray.
INLINE uint run_alpha_test(const Scene *scene, AlphaTest *alpha_test, uint packet, uint instance, uint lanes,
                           const float *vs, const float *ws, bool any) {
    for (uint left = lanes; left; left &= left - 1) {
        uint lane = lowest_bit(left), marks = packet_at(scene, packet)->material[lane];
        Hit hit = {0.0f, {vs[lane], ws[lane]}, 8 * packet + lane, instance};
        if (built_for(CUTOUTS) && (marks & VEILED) && is_cut_out(scene, alpha_test->sampler, hit)) {
            lanes ^= 1u << lane;
        } else if (built_for(TRANSMISSION) && any && (marks & SHEER)) {
            alpha_test->through = alpha_test->through * straight_through(scene, hit, alpha_test->direction);
            if (largest3(alpha_test->through) > 0.0f) lanes ^= 1u << lane;
        }
    }
    return lanes;
}
