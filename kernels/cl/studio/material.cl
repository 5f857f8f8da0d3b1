// From a glTF material at one point to its lobes.
//
// A layer passes on what its tabulated albedo leaves, and light that would bounce between facets is
// put back, so a white material neither gains nor loses any.

// A mirror's lobe has this width, so that it needs no code of its own.
#define LEAST_ALPHA 5e-4f
// Light is not sampled for a surface whose lobes are all narrower than this.
#define SHARP_ALPHA 2e-3f
// A sheet up to this roughness lets light straight through. src/studio.rs has the same.
#define SHEER_ROUGHNESS 0.06f
#define LEAST_SHEEN_ROUGHNESS 0.15f
// A highlight shows its surroundings in detail, so it gets more than its share of the samples.
#define GLOSS_FAVOUR 2.0f

// Tilts a shading normal just so far that its mirror direction stays above the triangle.
INLINE Facets facets_of(const Bsdf *bsdf, float3 normal, float roughness) {
    float3 direction = mirrored(bsdf->outgoing, normal);
    float lack = min1(0.9f * dot3(bsdf->outgoing, bsdf->side), 0.02f) - dot3(direction, bsdf->side);
    if (lack > 0.0f) normal = unit3(bsdf->outgoing + unit3(direction + bsdf->side * lack));
    Facets facets = {normal, max1(dot3(normal, bsdf->outgoing), 1e-4f),
                     max1(roughness * roughness, LEAST_ALPHA)};
    return facets;
}

// Makes up for the light that facets shadow. `lost` is that share, over the share that is kept.
INLINE float3 boost_of(float3 reflectance, float lost) { return splat3(1.0f) + reflectance * lost; }

// Returns the share of the light that reaches what is under it.
INLINE float add_coat(Bsdf *bsdf, const Scene *scene, const Spot *spot, const Surface *surface,
                      uint instance) {
    __global const Material *material = spot->material;
    bsdf->coat = bsdf->gloss, bsdf->coat_weight = bsdf->chance[COAT_LOBE] = 0.0f;
    if (!built_for(CLEARCOAT) || !(material->clearcoat > 0.0f)) return 1.0f;
    float roughness = material->clearcoat_roughness * read_map(spot, CLEARCOAT_ROUGHNESS_MAP).rgb.y;
    float3 normal =
        mapped_normal(scene, spot, surface, instance, CLEARCOAT_NORMAL_MAP, material->clearcoat_normal_scale);
    bsdf->coat = facets_of(bsdf, normal, roughness);
    bsdf->coat_weight = material->clearcoat * read_map(spot, CLEARCOAT_MAP).rgb.x;
    float3 kept = read_table(spot->header, GLOSS_TABLE, bsdf->coat.cosine, roughness);
    float albedo = bsdf->coat_weight * (COAT_REFLECTANCE * kept.x + kept.y);
    bsdf->chance[COAT_LOBE] = 3.0f * GLOSS_FAVOUR * albedo;
    return 1.0f - albedo;
}

// Likewise. `left` is what the coat has left.
INLINE float add_sheen(Bsdf *bsdf, const Spot *spot, float left) {
    __global const Material *material = spot->material;
    bsdf->sheen = bsdf->albedo = splat3(0.0f), bsdf->sheen_exponent = 0.0f;
    if (!built_for(SHEEN) || !(largest3(load3(material->sheen_colour)) > 0.0f)) return left;
    float3 colour = load3(material->sheen_colour) * read_map(spot, SHEEN_COLOUR_MAP).rgb * left;
    float roughness =
        max1(material->sheen_roughness * read_map(spot, SHEEN_ROUGHNESS_MAP).alpha, LEAST_SHEEN_ROUGHNESS);
    float albedo =
        read_table(spot->header, SHEEN_TABLE, max1(dot3(bsdf->normal, bsdf->outgoing), 1e-4f), roughness).x;
    bsdf->sheen = colour * (1.0f / max1(albedo, 1.0f)), bsdf->sheen_exponent = 1.0f / (roughness * roughness);
    bsdf->albedo = bsdf->sheen * albedo;
    return max1(left - largest3(bsdf->albedo), 0.0f);
}

// Returns false if the surface scatters nothing.
INLINE bool open_bsdf(Bsdf *bsdf, const Scene *scene, const Spot *spot, const Surface *surface, uint instance,
                      float3 outgoing) {
    __global const Material *material = spot->material;
    float3 base = base_colour_at(spot).rgb, finish = read_map(spot, METALLIC_ROUGHNESS_MAP).rgb;
    float roughness = material->roughness * finish.y, metallic = min1(material->metallic * finish.z, 1.0f);
    bsdf->outgoing = outgoing, bsdf->side = surface->normal;
    bsdf->normal = mapped_normal(scene, spot, surface, instance, NORMAL_MAP, material->normal_scale);
    bsdf->gloss = facets_of(bsdf, bsdf->normal, roughness);
    float left = add_sheen(bsdf, spot, add_coat(bsdf, scene, spot, surface, instance));
    float metal = left * metallic, dielectric = left - metal, through = 0.0f;
    bsdf->specular = material->specular * read_map(spot, SPECULAR_MAP).alpha;

    bsdf->tint = base, bsdf->glass_weight = bsdf->chance[GLASS_LOBE] = 0.0f, bsdf->eta = 1.0f;
    float glass = 0.0f;
    if (built_for(TRANSMISSION) && material->transmission > 0.0f) {
        through = min1(material->transmission * read_map(spot, TRANSMISSION_MAP).rgb.x, 1.0f);
        if (material->solid) {
            glass = dielectric * through, dielectric -= glass, through = 0.0f;
            float3 kept = read_table(spot->header, material->glass_table, bsdf->gloss.cosine, roughness);
            bsdf->glass_weight = glass / (surface->front ? kept.x : kept.y);
            bsdf->eta = surface->front ? material->ior : 1.0f / material->ior;
            bsdf->chance[GLASS_LOBE] = glass * max1(sum3(base), 0.5f);
        }
    }

    float3 kept = read_table(spot->header, GLOSS_TABLE, bsdf->gloss.cosine, roughness);
    float lost = 1.0f / (kept.x + kept.y) - 1.0f;
    float3 reflectance = least3(load3(material->reflectance) * read_map(spot, SPECULAR_COLOUR_MAP).rgb, 1.0f);
    float3 varnish = boost_of(reflectance, lost) * bsdf->specular, plating = boost_of(base, lost) * metal;
    bsdf->head_on = plating * base + varnish * reflectance * dielectric;
    bsdf->glancing = plating + varnish * dielectric;
    float3 under =
        base * (dielectric * max1(1.0f - largest3(varnish * (reflectance * kept.x + splat3(kept.y))), 0.0f));
    float3 gloss = bsdf->head_on * kept.x + bsdf->glancing * kept.y;
    bsdf->sheer = through > 0.0f && roughness <= SHEER_ROUGHNESS;
    bsdf->diffuse = under * (1.0f - through);
    bsdf->thin = under * (bsdf->sheer ? through : through * (1.0f + lost));

    bsdf->chance[DIFFUSE_LOBE] = sum3(bsdf->diffuse + bsdf->albedo);
    bsdf->chance[GLOSS_LOBE] = GLOSS_FAVOUR * sum3(gloss);
    bsdf->chance[THIN_LOBE] = sum3(under) * through;
    bsdf->albedo = bsdf->albedo + under + gloss + base * glass;
    float total = 0.0f;
    for (uint lobe = 0; lobe < LOBES; lobe++) total += bsdf->chance[lobe];
    float share = 1.0f / total;
    for (uint lobe = 0; lobe < LOBES; lobe++) bsdf->chance[lobe] *= share;
    return total > 1e-20f;
}

INLINE bool is_sharp(const Bsdf *bsdf) {
    return bsdf->chance[DIFFUSE_LOBE] == 0.0f && max1(bsdf->gloss.alpha, bsdf->coat.alpha) < SHARP_ALPHA;
}
