// Light sampling: emissive triangles through the light tree, punctual lights, and the sky.

// Light that reaches a point unless it is occluded.
typedef struct {
    vfloat3 to_light; // the shadow ray's direction, not normalised
    vfloat limit;     // the shadow ray ends at this multiple of `to_light`
    vfloat3 incoming; // unit direction towards the light
    vfloat3 light;    // radiance over probability density
    vfloat density;   // per solid angle; 0 if there is no light, FAR for a delta light
} LightSample;

// The power heuristic: the weight of a sample drawn with density `own` rather than `other`.
INLINE vfloat mis_weight(vfloat own, vfloat other) {
    vfloat ratio = other / own;
    return 1.0f / (1.0f + ratio * ratio);
}

INLINE LightSample no_light(void) {
    LightSample sample = {splat3(0.0f), 0.0f, splat3(0.0f), splat3(0.0f), 0.0f};
    return sample;
}

// Descends the light tree, in the lanes that are `wanted`. Returns an emitter's index, and the probability of
// choosing it, which is 0 if none was. `u` is rescaled after each choice, so that the samples stay
// stratified.
INLINE vuint choose_emitter(const Scene *scene, vbool wanted, vfloat3 point, vfloat3 normal, vfloat *u,
                            vfloat *chance) {
    float rows[8 * PATH_LANES] = {0.0f};
    vuint next = 0u;
    vbool descends = wanted;
    *chance = 1.0f;
    while (any_lane(descends)) {
        FOR_LANES(lane, descends) {
            weigh_children(scene->emitter_nodes + lane_of(next, lane), lane_of(point, lane),
                           lane_of(normal, lane), rows + 8 * lane);
        }
        vfloat weights[8], total = 0.0f;
        transpose_rows(weights, rows);
        for (uint at = 0; at < 8; at++) total += weights[at];
        vuint child = 0u;
        vfloat target = *u * total, weight = weights[0], below = 0.0f, sum = weight;
        for (uint at = 1; at < 8; at++) {
            vbool is_reached = sum <= target;
            child = where(is_reached, at, child);
            below = where(is_reached, sum, below);
            weight = where(is_reached, weights[at], weight);
            sum += weights[at];
        }
        wanted = wanted && (!descends || weight > 0.0f);
        *chance = where(descends, *chance * (weight / total), *chance);
        *u = where(descends, min1((target - below) / weight, ALMOST_ONE), *u);
        vuint word = where(descends, next * WORDS_IN(EmitterNode) + child, 0u);
        next = where(descends, gather_word(scene->emitter_nodes->child, word), next);
        descends = wanted && (next & TAG_LEAF) == 0u;
    }
    *chance = where(wanted, *chance, 0.0f);
    return where(wanted, next & INDEX_BITS, 0u);
}

// Samples a point on an emitter.
INLINE LightSample sample_emitters(const Scene *scene, vbool wanted, vfloat3 point, vfloat3 normal, vfloat u,
                                   vfloat v) {
    vfloat chance;
    vuint index = choose_emitter(scene, wanted, point, normal, &u, &chance);
    if (!any_lane(chance > 0.0f)) return no_light();
    vuint words[18];
    gather_words(words, WORDS(scene->emitters), index * WORDS_IN(Emitter), 18);
    vfloat3 corner = floats_of(words), first_edge = floats_of(words + 3), second_edge = floats_of(words + 6);
    vfloat3 emitter_normal = floats_of(words + 9), radiance = floats_of(words + 12);
    vfloat area = as_float(words[15]), margin = as_float(words[16]);
    vbool is_two_sided = words[17] != 0u;

    vfloat root = sqrt1(u);
    vfloat3 to_light = corner - point + (first_edge * (1.0f - v) + second_edge * v) * root;
    vfloat squared = dot3(to_light, to_light);
    LightSample sample;
    sample.incoming = to_light * (1.0f / sqrt1(squared));
    vfloat facing = -dot3(emitter_normal, sample.incoming),
           cosine = where(is_two_sided, abs1(facing), facing);
    // Stop short of the emitter by the rounding error of both its own coordinates and the ray's.
    sample.to_light = to_light + emitter_normal * flip1(margin + MARGIN * largest3(abs3(to_light)), facing);
    sample.limit = 1.0f;
    sample.density = where(cosine > 0.0f, chance * squared / (area * cosine), 0.0f);
    sample.light = radiance * (1.0f / sample.density);
    if (built_for(TEXTURES | CUTOUTS)) {
        vuint triangle = gather_word(scene->emitter_triangles, index);
        vfloat second = (1.0f - v) * root, third = v * root;
        vfloat3 tint = splat3(1.0f);
        FOR_LANES(lane, sample.density > 0.0f && triangle != NONE) {
            set_lane(
                &tint, lane,
                emitter_tint(scene, lane_of(triangle, lane), lane_of(second, lane), lane_of(third, lane)));
        }
        sample.light = sample.light * tint;
    }
    return sample;
}

// A point, spot or directional light, as KHR_lights_punctual defines them.
INLINE LightSample evaluate_punctual(__global const PunctualLight *light, vfloat3 point) {
    LightSample sample = no_light();
    vfloat strength = 1.0f;
    if (light->directional) {
        sample.to_light = sample.incoming = -load3(light->axis);
        sample.limit = FAR;
    } else {
        sample.to_light = load3(light->place) - point;
        vfloat squared = dot3(sample.to_light, sample.to_light), fade = squared / light->range_squared;
        sample.incoming = sample.to_light * (1.0f / sqrt1(squared));
        vfloat cone = min1(
            max1(light->cone_offset - light->cone_scale * dot3(load3(light->axis), sample.incoming), 0.0f),
            1.0f);
        strength = cone * cone * max1(1.0f - fade * fade, 0.0f) / squared;
        // A light is often placed exactly on a ceiling, which must not shadow it.
        sample.limit = 0.9999f;
    }
    sample.light = load3(light->colour) * strength;
    return sample;
}

// Picks one punctual light by reservoir sampling, in proportion to its unoccluded contribution.
INLINE LightSample sample_punctual_lights(const Scene *scene, vfloat3 point, vfloat3 normal, vfloat u,
                                          vfloat v) {
    LightSample chosen = no_light();
    vfloat total = 0.0f, chosen_weight = 0.0f, sine_radius = 0.0f;
    for (uint i = 0; i < scene->punctual_count; i++) {
        __global const PunctualLight *light = scene->punctual_lights + i;
        LightSample sample = evaluate_punctual(light, point);
        vfloat weight = largest3(sample.light) * (dot3(normal, sample.incoming) + light->sine_radius);
        vbool shines = weight > 0.0f;
        if (!any_lane(shines)) continue;
        total = where(shines, total + weight, total);
        vfloat share = weight / total;
        vbool is_chosen = shines && u < share;
        u = where(shines,
                  min1(where(is_chosen, u, u - share) / where(is_chosen, share, 1.0f - share), ALMOST_ONE),
                  u);
        chosen.to_light = where(is_chosen, sample.to_light, chosen.to_light);
        chosen.limit = where(is_chosen, sample.limit, chosen.limit);
        chosen.incoming = where(is_chosen, sample.incoming, chosen.incoming);
        chosen.light = where(is_chosen, sample.light, chosen.light);
        chosen_weight = where(is_chosen, weight, chosen_weight);
        sine_radius = where(is_chosen, light->sine_radius, sine_radius);
    }
    chosen.density = where(chosen_weight > 0.0f, FAR, 0.0f);
    chosen.light = chosen.light * (total / chosen_weight);
    vbool has_size = sine_radius > 0.0f;
    if (any_lane(has_size)) {
        vfloat sine = sine_radius * sqrt1(u);
        vfloat3 direction = direction_around(chosen.incoming, sine, sqrt1(1.0f - sine * sine), v);
        chosen.to_light = where(has_size, direction, chosen.to_light);
        chosen.incoming = where(has_size, direction, chosen.incoming);
    }
    return chosen;
}

// The default sky, which is smooth enough to need no light sampling. It is black if the scene has its own
// light.
INLINE vfloat3 sky(__global const Sky *colours, vfloat3 direction) {
    vfloat3 horizon = load3(colours->horizon);
    vfloat3 pole = where(direction.y > 0.0f, load3(colours->zenith), load3(colours->ground));
    vfloat level = 1.0f - abs1(direction.y);
    return pole + (horizon - pole) * (level * level * level);
}
