// Builds the BSDF of a glTF material at one point.
//
// Each layer passes on the light that its tabulated albedo does not reflect, and multiple scattering between
// microfacets is compensated for, so a white material neither gains nor loses energy.

// A mirror is a GGX lobe of this alpha, so that it needs no code of its own.
#define MIN_ALPHA 5e-4f
// Emitters and the panorama are not sampled from a surface whose lobes are all narrower than this.
#define SHARP_ALPHA 2e-3f
// A thin sheet up to this roughness lets light straight through. src/pathtrace/materials.rs has the same
// value.
#define PASS_THROUGH_ROUGHNESS 0.06f
#define MIN_SHEEN_ROUGHNESS 0.15f
// A specular lobe shows its surroundings in detail, so it gets this many times its share of the samples.
#define GLOSS_SAMPLE_BOOST 2.0f

// Sets up a GGX lobe. The shading normal is tilted just far enough that the mirror direction stays above the
// triangle.
INLINE Ggx make_ggx(const Bsdf *bsdf, vfloat3 normal, vfloat roughness) {
    vfloat3 direction = reflect3(bsdf->outgoing, normal);
    vfloat lack = min1(0.9f * dot3(bsdf->outgoing, bsdf->side), 0.02f) - dot3(direction, bsdf->side);
    if (any_lane(lack > 0.0f))
        normal = where(lack > 0.0f, unit3(bsdf->outgoing + unit3(direction + bsdf->side * lack)), normal);
    Ggx ggx = {normal, max1(dot3(normal, bsdf->outgoing), 1e-4f), max1(roughness * roughness, MIN_ALPHA)};
    return ggx;
}

// The factor that restores the light lost to multiple scattering. `lost` is the ratio of lost to kept energy.
INLINE vfloat3 energy_compensation(vfloat3 reflectance, vfloat lost) {
    return splat3(1.0f) + reflectance * lost;
}

// Adds the clear coat, and returns the fraction of the light that reaches the layers under it.
INLINE vfloat add_coat(Bsdf *bsdf, const HitPoint *at, const Surface *surface) {
    __global const Material *material = at->material;
    bsdf->coat = bsdf->gloss, bsdf->coat_weight = bsdf->chance[COAT_LOBE] = 0.0f;
    if (!built_for(CLEARCOAT) || !(material->clearcoat > 0.0f)) return 1.0f;
    vfloat roughness = material->clearcoat_roughness * read_map(at, CLEARCOAT_ROUGHNESS_MAP).rgb.y;
    vfloat3 normal = mapped_normal(at, surface, CLEARCOAT_NORMAL_MAP, material->clearcoat_normal_scale);
    bsdf->coat = make_ggx(bsdf, normal, roughness);
    bsdf->coat_weight = material->clearcoat * read_map(at, CLEARCOAT_MAP).rgb.x;
    vfloat3 kept = read_table(at->header, GLOSS_TABLE, bsdf->coat.cosine, roughness);
    vfloat albedo = bsdf->coat_weight * (COAT_REFLECTANCE * kept.x + kept.y);
    bsdf->chance[COAT_LOBE] = 3.0f * GLOSS_SAMPLE_BOOST * albedo;
    return 1.0f - albedo;
}

// Adds the sheen. `left` is the fraction of the light that gets through the coat, and the result is the
// fraction that gets through both.
INLINE vfloat add_sheen(Bsdf *bsdf, const HitPoint *at, vfloat left) {
    __global const Material *material = at->material;
    bsdf->sheen = bsdf->albedo = splat3(0.0f), bsdf->sheen_exponent = 0.0f;
    if (!built_for(SHEEN) || !any_lane(largest3(load3(material->sheen_colour)) > 0.0f)) return left;
    vfloat3 colour = load3(material->sheen_colour) * read_map(at, SHEEN_COLOUR_MAP).rgb * left;
    vfloat roughness =
        max1(material->sheen_roughness * read_map(at, SHEEN_ROUGHNESS_MAP).alpha, MIN_SHEEN_ROUGHNESS);
    vfloat albedo =
        read_table(at->header, SHEEN_TABLE, max1(dot3(bsdf->normal, bsdf->outgoing), 1e-4f), roughness).x;
    bsdf->sheen = colour * (1.0f / max1(albedo, 1.0f)), bsdf->sheen_exponent = 1.0f / (roughness * roughness);
    bsdf->albedo = bsdf->sheen * albedo;
    return max1(left - largest3(bsdf->albedo), 0.0f);
}

// Fills in `bsdf`. Returns false if the surface scatters nothing.
INLINE vbool make_bsdf(Bsdf *bsdf, const HitPoint *at, const Surface *surface, vfloat3 outgoing) {
    __global const Material *material = at->material;
    vfloat3 base = base_colour_at(at).rgb;
    bsdf->outgoing = outgoing, bsdf->side = surface->normal;
    bsdf->normal = mapped_normal(at, surface, NORMAL_MAP, material->normal_scale);
    if (!built_for(SPECULAR)) {
        bsdf->diffuse = bsdf->albedo = base, bsdf->chance[DIFFUSE_LOBE] = 1.0f;
        return largest3(base) > 0.0f;
    }
    vfloat3 metallic_roughness = read_map(at, METALLIC_ROUGHNESS_MAP).rgb;
    vfloat roughness = material->roughness * metallic_roughness.y,
           metallic = min1(material->metallic * metallic_roughness.z, 1.0f);
    bsdf->gloss = make_ggx(bsdf, bsdf->normal, roughness);
    vfloat left = add_sheen(bsdf, at, add_coat(bsdf, at, surface));
    vfloat metal = left * metallic, dielectric = left - metal, through = 0.0f;
    bsdf->specular = material->specular * read_map(at, SPECULAR_MAP).alpha;

    bsdf->tint = base, bsdf->glass_weight = bsdf->chance[GLASS_LOBE] = 0.0f, bsdf->eta = 1.0f;
    vfloat glass = 0.0f;
    if (built_for(TRANSMISSION) && material->transmission > 0.0f) {
        through = min1(material->transmission * read_map(at, TRANSMISSION_MAP).rgb.x, 1.0f);
        if (material->solid) {
            glass = dielectric * through, dielectric -= glass, through = 0.0f;
            vfloat3 kept = read_table(at->header, material->glass_table, bsdf->gloss.cosine, roughness);
            bsdf->glass_weight = glass / where(surface->front, kept.x, kept.y);
            bsdf->eta = where(surface->front, material->ior, 1.0f / material->ior);
            bsdf->chance[GLASS_LOBE] = glass * max1(sum3(base), 0.5f);
        }
    }

    vfloat3 kept = read_table(at->header, GLOSS_TABLE, bsdf->gloss.cosine, roughness);
    vfloat lost = 1.0f / (kept.x + kept.y) - 1.0f;
    vfloat3 reflectance =
        at_most3(load3(material->reflectance) * read_map(at, SPECULAR_COLOUR_MAP).rgb, 1.0f);
    vfloat3 dielectric_scale = energy_compensation(reflectance, lost) * bsdf->specular,
            metal_scale = energy_compensation(base, lost) * metal;
    bsdf->f0 = metal_scale * base + dielectric_scale * reflectance * dielectric;
    bsdf->f90 = metal_scale + dielectric_scale * dielectric;
    vfloat3 under =
        base * (dielectric *
                max1(1.0f - largest3(dielectric_scale * (reflectance * kept.x + splat3(kept.y))), 0.0f));
    vfloat3 gloss = bsdf->f0 * kept.x + bsdf->f90 * kept.y;
    bsdf->pass_through = through > 0.0f && roughness <= PASS_THROUGH_ROUGHNESS;
    bsdf->diffuse = under * (1.0f - through);
    bsdf->thin = under * where(bsdf->pass_through, through, through * (1.0f + lost));

    bsdf->chance[DIFFUSE_LOBE] = sum3(bsdf->diffuse + bsdf->albedo);
    bsdf->chance[GLOSS_LOBE] = GLOSS_SAMPLE_BOOST * sum3(gloss);
    bsdf->chance[THIN_LOBE] = sum3(under) * through;
    bsdf->albedo = bsdf->albedo + under + gloss + base * glass;
    vfloat total = 0.0f;
    for (uint lobe = 0; lobe < LOBES; lobe++) total += bsdf->chance[lobe];
    vfloat share = 1.0f / total;
    for (uint lobe = 0; lobe < LOBES; lobe++) bsdf->chance[lobe] *= share;
    return total > 1e-20f;
}

INLINE vbool is_sharp(const Bsdf *bsdf) {
    if (!built_for(SPECULAR)) return false;
    return bsdf->chance[DIFFUSE_LOBE] == 0.0f && max1(bsdf->gloss.alpha, bsdf->coat.alpha) < SHARP_ALPHA;
}
