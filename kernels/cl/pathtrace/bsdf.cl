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
    vfloat3 outgoing;
    vfloat3 side;   // the triangle's normal, towards `outgoing`
    vfloat3 normal; // for the diffuse lobe
    Ggx gloss, coat;
    vfloat3 diffuse, f0, f90, thin, tint, sheen;
    vfloat coat_weight, glass_weight, eta, specular, sheen_exponent;
    vbool pass_through; // the thin lobe does not deflect rays, and `scattering` leaves it out
    vfloat chance[LOBES];
    vfloat3 albedo;
} Bsdf;

typedef struct {
    vfloat3 value; // the BSDF times the cosine
    vfloat density;
} Scattering;

INLINE vbool has_lobe(const Bsdf *bsdf, uint lobe) { return bsdf->chance[lobe] > 0.0f; }

INLINE Ggx regularized(Ggx ggx, vfloat min_alpha) {
    ggx.alpha = max1(ggx.alpha, min_alpha);
    return ggx;
}

INLINE void add_lobe(Scattering *sum, vbool applies, vfloat3 weight, vfloat density, vfloat chance) {
    sum->value = where(applies, sum->value + weight * density, sum->value);
    sum->density = where(applies, sum->density + chance * density, sum->density);
}

INLINE void add_reflection(Scattering *sum, vbool reflects, const Bsdf *bsdf, vfloat3 incoming,
                           vfloat min_alpha) {
    vfloat3 half_vector = unit3(incoming + bsdf->outgoing), weight = bsdf->diffuse;
    vfloat cosine = dot3(bsdf->normal, incoming), facing = dot3(half_vector, incoming),
           schlick = schlick_weight(facing);
    if (built_for(SHEEN) && any_lane(bsdf->sheen_exponent > 0.0f)) {
        // The sheen distribution of Estevez and Kulla, with Ashikhmin's visibility term.
        vfloat along = dot3(bsdf->normal, half_vector),
               seen = max1(dot3(bsdf->normal, bsdf->outgoing), 1e-4f);
        vfloat fibres = power_of_two(0.5f * bsdf->sheen_exponent * log_of(max1(1.0f - along * along, 1e-9f)));
        weight = weight + bsdf->sheen * ((2.0f + bsdf->sheen_exponent) * fibres /
                                         (8.0f * (cosine + seen - cosine * seen)));
    }
    add_lobe(sum, reflects && cosine > 0.0f, weight, cosine * (1.0f / PI), bsdf->chance[DIFFUSE_LOBE]);
    if (!built_for(SPECULAR)) return;

    cosine = dot3(bsdf->gloss.normal, incoming);
    vbool is_glossy = reflects && cosine > 0.0f && (has_lobe(bsdf, GLOSS_LOBE) || has_lobe(bsdf, GLASS_LOBE));
    if (any_lane(is_glossy)) {
        GgxTerms terms = evaluate_ggx(regularized(bsdf->gloss, min_alpha), half_vector, cosine);
        add_lobe(sum, is_glossy, mix3(bsdf->f0, bsdf->f90, schlick) * terms.unshadowed, 0.25f * terms.density,
                 bsdf->chance[GLOSS_LOBE]);
        vbool is_glass = is_glossy && has_lobe(bsdf, GLASS_LOBE);
        if (built_for(TRANSMISSION) && any_lane(is_glass)) {
            vfloat density = 0.25f * terms.density * glass_reflectance(facing, bsdf->eta, bsdf->specular);
            add_lobe(sum, is_glass, splat3(bsdf->glass_weight * terms.unshadowed), density,
                     bsdf->chance[GLASS_LOBE]);
        }
    }
    cosine = dot3(bsdf->coat.normal, incoming);
    vbool is_coated = reflects && cosine > 0.0f && has_lobe(bsdf, COAT_LOBE);
    if (built_for(CLEARCOAT) && any_lane(is_coated)) {
        GgxTerms terms = evaluate_ggx(regularized(bsdf->coat, min_alpha), half_vector, cosine);
        vfloat share = bsdf->coat_weight * (COAT_REFLECTANCE + (1.0f - COAT_REFLECTANCE) * schlick);
        add_lobe(sum, is_coated, splat3(share * terms.unshadowed), 0.25f * terms.density,
                 bsdf->chance[COAT_LOBE]);
    }
}

// Radiance is not scaled by eta squared on entering a solid, since leaving it would undo that.
INLINE void add_transmission(Scattering *sum, vbool transmits, const Bsdf *bsdf, vfloat3 incoming,
                             vfloat min_alpha) {
    vfloat cosine = -dot3(bsdf->gloss.normal, incoming);
    Ggx ggx = regularized(bsdf->gloss, min_alpha);
    vbool is_glass = transmits && cosine > 0.0f && has_lobe(bsdf, GLASS_LOBE);
    if (any_lane(is_glass)) {
        vfloat3 half_vector = bsdf->outgoing + incoming * bsdf->eta;
        vfloat squared = dot3(half_vector, half_vector);
        half_vector = half_vector * flip1(1.0f / sqrt1(squared), dot3(half_vector, ggx.normal));
        vfloat facing = dot3(half_vector, bsdf->outgoing), behind = -dot3(half_vector, incoming);
        GgxTerms terms = evaluate_ggx(ggx, half_vector, cosine);
        vfloat density = terms.density * facing * behind * bsdf->eta * bsdf->eta / squared *
                         (1.0f - glass_reflectance(facing, bsdf->eta, bsdf->specular));
        add_lobe(sum, is_glass && facing > 0.0f && behind > 0.0f,
                 bsdf->tint * (bsdf->glass_weight * terms.unshadowed), density, bsdf->chance[GLASS_LOBE]);
    }
    vbool is_thin = transmits && cosine > 0.0f && has_lobe(bsdf, THIN_LOBE) && !bsdf->pass_through;
    if (any_lane(is_thin)) {
        GgxTerms terms =
            evaluate_ggx(ggx, unit3(bsdf->outgoing + incoming + ggx.normal * (2.0f * cosine)), cosine);
        add_lobe(sum, is_thin, bsdf->thin * terms.unshadowed, 0.25f * terms.density, bsdf->chance[THIN_LOBE]);
    }
}

// Evaluates the BSDF for `incoming`, and the density with which choose_lobe and sample_lobe give that
// direction. Every lobe's alpha is raised to at least `min_alpha`.
INLINE Scattering scattering(const Bsdf *bsdf, vfloat3 incoming, vfloat min_alpha) {
    Scattering sum = {splat3(0.0f), 0.0f};
    vbool reflects = dot3(bsdf->side, incoming) > 0.0f;
    if (any_lane(reflects)) add_reflection(&sum, reflects, bsdf, incoming, min_alpha);
    if (built_for(TRANSMISSION) && any_lane(!reflects))
        add_transmission(&sum, !reflects, bsdf, incoming, min_alpha);
    return sum;
}

// Chooses a lobe by its probability, and rescales `pick` to [0, 1) so that it can be used again.
INLINE vuint choose_lobe(const Bsdf *bsdf, vfloat *pick) {
    vuint lobe = DIFFUSE_LOBE;
    if (!built_for(SPECULAR)) return lobe;
    vfloat below = 0.0f, chance = bsdf->chance[DIFFUSE_LOBE], sum = chance;
    for (uint next = 1; next < LOBES; next++) {
        if (next == COAT_LOBE ? !built_for(CLEARCOAT) : next > COAT_LOBE && !built_for(TRANSMISSION))
            continue;
        vbool is_reached = bsdf->chance[next] > 0.0f && *pick >= sum;
        lobe = where(is_reached, next, lobe);
        below = where(is_reached, sum, below);
        chance = where(is_reached, bsdf->chance[next], chance);
        sum += bsdf->chance[next];
    }
    *pick = min1((*pick - below) / chance, ALMOST_ONE);
    return lobe;
}

// Samples a direction from a lobe, which must not be the pass-through one. Returns false if the direction is
// on the wrong side of the surface.
INLINE vbool sample_lobe(const Bsdf *bsdf, vuint lobe, vfloat u, vfloat v, vfloat *pick, vfloat3 *incoming) {
    vbool is_diffuse = lobe == DIFFUSE_LOBE;
    *incoming = bsdf->normal;
    if (any_lane(is_diffuse)) *incoming = direction_around(bsdf->normal, sqrt1(u), sqrt1(1.0f - u), v);
    vbool is_valid = is_diffuse && dot3(*incoming, bsdf->side) > 0.0f;
    if (!built_for(SPECULAR) || !any_lane(!is_diffuse)) return is_valid;

    Ggx ggx = bsdf->gloss;
    vbool is_coat = lobe == COAT_LOBE, is_thin = lobe == THIN_LOBE, is_glass = lobe == GLASS_LOBE;
    if (built_for(CLEARCOAT) && any_lane(is_coat)) {
        ggx.normal = where(is_coat, bsdf->coat.normal, ggx.normal);
        ggx.cosine = where(is_coat, bsdf->coat.cosine, ggx.cosine);
        ggx.alpha = where(is_coat, bsdf->coat.alpha, ggx.alpha);
    }
    vfloat3 half_vector = sample_visible_normal(ggx, bsdf->outgoing, u, v),
            direction = reflect3(bsdf->outgoing, half_vector);
    vfloat side = 1.0f;
    if (built_for(TRANSMISSION) && any_lane(is_thin)) {
        direction = where(is_thin, -reflect3(direction, ggx.normal), direction);
        side = where(is_thin, -1.0f, side);
    }
    if (built_for(TRANSMISSION) && any_lane(is_glass)) {
        vfloat facing = dot3(half_vector, bsdf->outgoing),
               reflected = glass_reflectance(facing, bsdf->eta, bsdf->specular);
        vbool refracts = is_glass && !(*pick < reflected);
        vfloat rescaled = where(refracts, (*pick - reflected) / (1.0f - reflected), *pick / reflected);
        *pick = where(is_glass, min1(rescaled, ALMOST_ONE), *pick);
        vfloat inner = sqrt1(bsdf->eta * bsdf->eta - 1.0f + facing * facing);
        direction = where(refracts, half_vector * (facing - inner) - bsdf->outgoing, direction);
        side = where(refracts, -1.0f, side);
    }
    *incoming = where(is_diffuse, *incoming, unit3(direction));
    return is_valid || (!is_diffuse && dot3(direction, ggx.normal) * side > 0.0f &&
                        dot3(direction, bsdf->side) * side > 0.0f);
}
