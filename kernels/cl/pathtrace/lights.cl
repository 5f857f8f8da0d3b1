// Light sampling: emissive triangles through the light tree, punctual lights, and the sky.

// Light that reaches a point unless it is occluded.
typedef struct {
    float3 to_light; // the shadow ray's direction, not normalised
    float limit;     // the shadow ray ends at this multiple of `to_light`
    float3 incoming; // unit direction towards the light
    float3 light;    // radiance over probability density
    float density;   // per solid angle; 0 if there is no light, FAR for a delta light
    uint emitter;    // the index of the emissive triangle, or NONE
    float weight[2]; // barycentric coordinates on that triangle
} LightSample;

// The power heuristic: the weight of a sample drawn with density `own` rather than `other`.
INLINE float mis_weight(float own, float other) {
    float ratio = other / own;
    return 1.0f / (1.0f + ratio * ratio);
}

INLINE float8 dot8(float8 x, float8 y, float8 z, float3 a, float8 plus) {
    return fma8(x, splat8(a.x), fma8(y, splat8(a.y), fma8(z, splat8(a.z), plus)));
}

// Estimates how much light each child of a node sends to a surface, and returns the sum. An estimate is zero
// only if the child lies wholly behind the surface or wholly faces away from it.
INLINE float weigh_children(__global const EmitterNode *node, float3 point, float3 normal, float *weights) {
    float8 x = load8(node->centre[0]) - splat8(point.x), y = load8(node->centre[1]) - splat8(point.y),
           z = load8(node->centre[2]) - splat8(point.z), radius = load8(node->radius), zero = splat8(0.0f);
    float8 squared = fma8(x, x, fma8(y, y, fma8(z, z, radius * radius * splat8(0.5f))));
    float8 distance = sqrt8(squared);

    float8 height =
        dot8(load8(node->extent[0]), load8(node->extent[1]), load8(node->extent[2]), abs3(normal), zero);
    height = dot8(x, y, z, normal, height);
    float8 facing =
        zero - fma8(x, load8(node->axis[0]), fma8(y, load8(node->axis[1]), z * load8(node->axis[2])));
    facing = max8(facing, facing * load8(node->back)) +
             fma8(load8(node->spread), distance + radius, load8(node->thickness));

    float8 cosines = min8(max8(height, zero), distance) * min8(max8(facing, zero), distance);
    store8(load8(node->power) * (cosines / squared) / squared, weights);
    return ((weights[0] + weights[1]) + (weights[2] + weights[3])) +
           ((weights[4] + weights[5]) + (weights[6] + weights[7]));
}

// The density with which sample_emitters would have chosen the direction that hit an emitter.
INLINE float emitter_density(const Scene *scene, uint index, float3 point, float3 normal, float3 direction,
                             float t) {
    __global const Emitter *emitter = scene->emitters + index;
    float cosine = -dot3(load3(emitter->normal), direction);
    if (emitter->two_sided) cosine = abs1(cosine);
    if (!(cosine > 0.0f)) return 0.0f;
    float chance = 1.0f;
    for (uint next = 0, bit_trail = emitter->bit_trail; !(next & TAG_LEAF); bit_trail >>= 3) {
        float weights[8];
        float total = weigh_children(scene->emitter_nodes + next, point, normal, weights);
        if (!(total > 0.0f)) return 0.0f;
        chance *= weights[bit_trail & 7] / total;
        next = scene->emitter_nodes[next].child[bit_trail & 7];
    }
    return chance * t * t / (emitter->area * cosine);
}

INLINE LightSample no_light(void) {
    float3 zero = vec3(0.0f, 0.0f, 0.0f);
    LightSample sample = {zero, 0.0f, zero, zero, 0.0f, NONE, {0.0f, 0.0f}};
    return sample;
}

// Descends the light tree to sample a point on an emitter. `u` is rescaled after each choice and used again,
// so that the samples stay stratified.
INLINE LightSample sample_emitters(const Scene *scene, float3 point, float3 normal, float u, float v) {
    float chance = 1.0f;
    uint next = 0;
    while (!(next & TAG_LEAF)) {
        float weights[8], sums[8];
        weigh_children(scene->emitter_nodes + next, point, normal, weights);
        sums[0] = 0.0f;
        for (uint i = 1; i < 8; i++) sums[i] = sums[i - 1] + weights[i - 1];
        float total = sums[7] + weights[7], target = u * total;
        uint lane = 0;
        for (uint i = 1; i < 8; i++) lane += (uint)(sums[i] <= target);
        if (!(weights[lane] > 0.0f)) return no_light();
        chance *= weights[lane] / total;
        u = min1((target - sums[lane]) / weights[lane], ALMOST_ONE);
        next = scene->emitter_nodes[next].child[lane];
    }

    __global const Emitter *emitter = scene->emitters + (next & INDEX_BITS);
    float root = sqrt1(u);
    float3 to_light = load3(emitter->corner) - point +
                      (load3(emitter->edge[0]) * (1.0f - v) + load3(emitter->edge[1]) * v) * root;
    float squared = dot3(to_light, to_light);
    LightSample sample;
    sample.incoming = to_light * (1.0f / sqrt1(squared));
    float facing = -dot3(load3(emitter->normal), sample.incoming);
    float cosine = emitter->two_sided ? abs1(facing) : facing;
    if (!(cosine > 0.0f)) return no_light();
    // Stop short of the emitter by the rounding error of both its own coordinates and the ray's.
    sample.to_light = to_light + load3(emitter->normal) *
                                     flip1(emitter->margin + MARGIN * largest3(abs3(to_light)), facing);
    sample.limit = 1.0f;
    sample.emitter = next & INDEX_BITS, sample.weight[0] = (1.0f - v) * root, sample.weight[1] = v * root;
    sample.density = chance * squared / (emitter->area * cosine);
    sample.light = load3(emitter->radiance) * (1.0f / sample.density);
    return sample;
}

// A point, spot or directional light, as KHR_lights_punctual defines them.
INLINE LightSample evaluate_punctual(__global const PunctualLight *light, float3 point) {
    LightSample sample = no_light();
    float strength = 1.0f;
    if (light->directional) {
        sample.to_light = sample.incoming = -load3(light->axis);
        sample.limit = FAR;
    } else {
        sample.to_light = load3(light->place) - point;
        float squared = dot3(sample.to_light, sample.to_light), fade = squared / light->range_squared;
        sample.incoming = sample.to_light * (1.0f / sqrt1(squared));
        float cone = min1(
            max1(light->cone_offset - light->cone_scale * dot3(load3(light->axis), sample.incoming), 0.0f),
            1.0f);
        strength = cone * cone * max1(1.0f - fade * fade, 0.0f) / squared;
        // A light is often placed exactly on a ceiling, which must not shadow it.
        sample.limit = 0.9999f;
    }
    sample.light = load3(light->colour) * strength;
    sample.density = FAR;
    return sample;
}

// Picks one punctual light by reservoir sampling, in proportion to its unoccluded contribution.
INLINE LightSample sample_punctual_lights(const Scene *scene, float3 point, float3 normal, float u, float v) {
    LightSample chosen = no_light();
    float total = 0.0f, chosen_weight = 0.0f, sine_radius = 0.0f;
    for (uint i = 0; i < scene->punctual_count; i++) {
        LightSample sample = evaluate_punctual(scene->punctual_lights + i, point);
        float weight =
            largest3(sample.light) * (dot3(normal, sample.incoming) + scene->punctual_lights[i].sine_radius);
        if (!(weight > 0.0f)) continue;
        total += weight;
        float share = weight / total;
        if (u < share) {
            chosen = sample, chosen_weight = weight, sine_radius = scene->punctual_lights[i].sine_radius;
            u = min1(u / share, ALMOST_ONE);
        } else {
            u = min1((u - share) / (1.0f - share), ALMOST_ONE);
        }
    }
    if (!(chosen_weight > 0.0f)) return chosen;
    chosen.light = chosen.light * (total / chosen_weight);
    if (sine_radius > 0.0f) {
        float sine = sine_radius * sqrt1(u);
        chosen.to_light = chosen.incoming =
            direction_around(chosen.incoming, sine, sqrt1(1.0f - sine * sine), v);
    }
    return chosen;
}

// The default sky, which is smooth enough to need no light sampling. It is black if the scene has its own
// light.
INLINE float3 sky(__global const Sky *colours, float3 direction) {
    float3 horizon = load3(colours->horizon);
    float3 pole = direction.y > 0.0f ? load3(colours->zenith) : load3(colours->ground);
    float level = 1.0f - abs1(direction.y);
    return pole + (horizon - pole) * (level * level * level);
}
