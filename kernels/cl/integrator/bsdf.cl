// The BSDF: a sum of lobes, of which a path samples one at a time.

#define DIFFUSE_LOBE 0 // includes the sheen
#define GLOSS_LOBE 1
#define COAT_LOBE 2
#define THIN_LOBE 3  // transmission through a thin sheet: the gloss lobe, mirrored
#define GLASS_LOBE 4 // reflection off a solid, or refraction into it
#define LOBES 5

#define COAT_REFLECTANCE 0.04f

// The BSDF at one point, for one outgoing direction. Each layer's colours are already attenuated by the
// layers above it.
typedef struct {
    float3 outgoing;
    float3 side;   // the triangle's normal, towards `outgoing`
    float3 normal; // for the diffuse lobe
    Ggx gloss, coat;
    float3 diffuse, f0, f90, thin, tint, sheen;
    float coat_weight, glass_weight, eta, specular, sheen_exponent;
    bool pass_through; // the thin lobe does not deflect rays, and `scattering` leaves it out
    float chance[LOBES];
    float3 albedo;
} Bsdf;

typedef struct {
    float3 value; // the BSDF times the cosine
    float density;
} Scattering;

INLINE bool has_lobe(const Bsdf *bsdf, uint feature, uint lobe) {
    return built_for(feature) && bsdf->chance[lobe] > 0.0f;
}

INLINE Ggx regularized(Ggx ggx, float min_alpha) {
    ggx.alpha = max1(ggx.alpha, min_alpha);
    return ggx;
}

INLINE void add_lobe(Scattering *sum, float3 weight, float density, float chance) {
    sum->value = sum->value + weight * density, sum->density += chance * density;
}

INLINE Scattering reflection(const Bsdf *bsdf, float3 incoming, float min_alpha) {
    Scattering sum = {splat3(0.0f), 0.0f};
    float3 half_vector = unit3(incoming + bsdf->outgoing);
    float cosine = dot3(bsdf->normal, incoming), facing = dot3(half_vector, incoming),
          schlick = schlick_weight(facing);
    if (cosine > 0.0f) {
        float3 weight = bsdf->diffuse;
        if (built_for(SHEEN) && bsdf->sheen_exponent > 0.0f) {
            // The sheen distribution of Estevez and Kulla, with Ashikhmin's visibility term.
            float along = dot3(bsdf->normal, half_vector),
                  seen = max1(dot3(bsdf->normal, bsdf->outgoing), 1e-4f);
            float fibres =
                power_of_two(0.5f * bsdf->sheen_exponent * log_of(max1(1.0f - along * along, 1e-9f)));
            weight = weight + bsdf->sheen * ((2.0f + bsdf->sheen_exponent) * fibres /
                                             (8.0f * (cosine + seen - cosine * seen)));
        }
        add_lobe(&sum, weight, cosine * (1.0f / PI), bsdf->chance[DIFFUSE_LOBE]);
    }
    cosine = dot3(bsdf->gloss.normal, incoming);
    bool glass = has_lobe(bsdf, TRANSMISSION, GLASS_LOBE);
    if (cosine > 0.0f && (bsdf->chance[GLOSS_LOBE] > 0.0f || glass)) {
        GgxTerms terms = evaluate_ggx(regularized(bsdf->gloss, min_alpha), half_vector, cosine);
        add_lobe(&sum, mix3(bsdf->f0, bsdf->f90, schlick) * terms.unshadowed, 0.25f * terms.density,
                 bsdf->chance[GLOSS_LOBE]);
        if (glass) {
            float density = 0.25f * terms.density * glass_reflectance(facing, bsdf->eta, bsdf->specular);
            add_lobe(&sum, splat3(bsdf->glass_weight * terms.unshadowed), density, bsdf->chance[GLASS_LOBE]);
        }
    }
    if (!has_lobe(bsdf, CLEARCOAT, COAT_LOBE)) return sum;
    cosine = dot3(bsdf->coat.normal, incoming);
    if (cosine > 0.0f) {
        GgxTerms terms = evaluate_ggx(regularized(bsdf->coat, min_alpha), half_vector, cosine);
        float weight = bsdf->coat_weight * (COAT_REFLECTANCE + (1.0f - COAT_REFLECTANCE) * schlick);
        add_lobe(&sum, splat3(weight * terms.unshadowed), 0.25f * terms.density, bsdf->chance[COAT_LOBE]);
    }
    return sum;
}

// Radiance is not scaled by eta squared on entering a solid, since leaving it would undo that.
INLINE Scattering transmission(const Bsdf *bsdf, float3 incoming, float min_alpha) {
    Scattering sum = {splat3(0.0f), 0.0f};
    float cosine = -dot3(bsdf->gloss.normal, incoming);
    if (!built_for(TRANSMISSION) || !(cosine > 0.0f)) return sum;
    Ggx ggx = regularized(bsdf->gloss, min_alpha);
    if (bsdf->chance[GLASS_LOBE] > 0.0f) {
        float3 half_vector = bsdf->outgoing + incoming * bsdf->eta;
        float squared = dot3(half_vector, half_vector);
        half_vector = half_vector * flip1(1.0f / sqrt1(squared), dot3(half_vector, ggx.normal));
        float facing = dot3(half_vector, bsdf->outgoing), behind = -dot3(half_vector, incoming);
        if (!(facing > 0.0f && behind > 0.0f)) return sum;
        GgxTerms terms = evaluate_ggx(ggx, half_vector, cosine);
        float density = terms.density * facing * behind * bsdf->eta * bsdf->eta / squared *
                        (1.0f - glass_reflectance(facing, bsdf->eta, bsdf->specular));
        add_lobe(&sum, bsdf->tint * (bsdf->glass_weight * terms.unshadowed), density,
                 bsdf->chance[GLASS_LOBE]);
    } else if (bsdf->chance[THIN_LOBE] > 0.0f && !bsdf->pass_through) {
        GgxTerms terms =
            evaluate_ggx(ggx, unit3(bsdf->outgoing + incoming + ggx.normal * (2.0f * cosine)), cosine);
        add_lobe(&sum, bsdf->thin * terms.unshadowed, 0.25f * terms.density, bsdf->chance[THIN_LOBE]);
    }
    return sum;
}

// Evaluates the BSDF for `incoming`, and the density with which choose_lobe and sample_lobe give that
// direction. Every lobe's alpha is raised to at least `min_alpha`.
INLINE Scattering scattering(const Bsdf *bsdf, float3 incoming, float min_alpha) {
    return dot3(bsdf->side, incoming) > 0.0f ? reflection(bsdf, incoming, min_alpha)
                                             : transmission(bsdf, incoming, min_alpha);
}

// Chooses a lobe by its probability, and rescales `pick` to [0, 1) so that it can be used again.
INLINE uint choose_lobe(const Bsdf *bsdf, float *pick) {
    uint lobe = DIFFUSE_LOBE;
    float below = 0.0f, chance = bsdf->chance[DIFFUSE_LOBE], sum = chance;
    for (uint next = 1; next < LOBES; next++) {
        if (next == COAT_LOBE ? !built_for(CLEARCOAT) : next > COAT_LOBE && !built_for(TRANSMISSION))
            continue;
        if (bsdf->chance[next] > 0.0f && *pick >= sum) lobe = next, below = sum, chance = bsdf->chance[next];
        sum += bsdf->chance[next];
    }
    *pick = min1((*pick - below) / chance, ALMOST_ONE);
    return lobe;
}

// Samples a direction from a lobe, which must not be the pass-through one. Returns false if the direction is
// on the wrong side of the surface.
INLINE bool sample_lobe(const Bsdf *bsdf, uint lobe, float u, float v, float *pick, float3 *incoming) {
    if (lobe == DIFFUSE_LOBE) {
        *incoming = direction_around(bsdf->normal, sqrt1(u), sqrt1(1.0f - u), v);
        return dot3(*incoming, bsdf->side) > 0.0f;
    }
    Ggx ggx = bsdf->gloss;
    if (built_for(CLEARCOAT) && lobe == COAT_LOBE) ggx = bsdf->coat;
    float3 half_vector = sample_visible_normal(ggx, bsdf->outgoing, u, v),
           direction = reflect3(bsdf->outgoing, half_vector);
    float side = 1.0f;
    if (built_for(TRANSMISSION) && lobe == THIN_LOBE)
        direction = -reflect3(direction, ggx.normal), side = -1.0f;
    if (built_for(TRANSMISSION) && lobe == GLASS_LOBE) {
        float facing = dot3(half_vector, bsdf->outgoing),
              reflected = glass_reflectance(facing, bsdf->eta, bsdf->specular);
        if (*pick < reflected) {
            *pick = min1(*pick / reflected, ALMOST_ONE);
        } else {
            *pick = min1((*pick - reflected) / (1.0f - reflected), ALMOST_ONE);
            float inner = sqrt1(bsdf->eta * bsdf->eta - 1.0f + facing * facing);
            direction = half_vector * (facing - inner) - bsdf->outgoing, side = -1.0f;
        }
    }
    *incoming = unit3(direction);
    return dot3(direction, ggx.normal) * side > 0.0f && dot3(direction, bsdf->side) * side > 0.0f;
}
