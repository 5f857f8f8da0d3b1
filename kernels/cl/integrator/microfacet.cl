// The GGX distribution of microfacets, with Smith's height-correlated shadowing.

// A rough surface as one direction sees it.
typedef struct {
    float3 normal;
    float cosine; // between the normal and that direction; above 0
    float alpha;
} Ggx;

INLINE float smith_root(float alpha, float cosine) {
    return sqrt1(alpha * alpha + (1.0f - alpha * alpha) * cosine * cosine);
}

typedef struct {
    float density;    // of a facet's normal among those that are seen, over its cosine with the view
    float unshadowed; // the share of those that light reaches
} GgxTerms;

// `cosine` is that of the light with the surface's normal.
INLINE GgxTerms evaluate_ggx(Ggx ggx, float3 half_vector, float cosine) {
    // A sine from the cosine would be too coarse for a polished surface.
    float3 aside = cross3(ggx.normal, half_vector);
    float along = dot3(ggx.normal, half_vector), squared = ggx.alpha * ggx.alpha;
    float spread = dot3(aside, aside) + squared * along * along;
    float seen = smith_root(ggx.alpha, ggx.cosine), shone = smith_root(ggx.alpha, cosine);
    GgxTerms terms;
    terms.density = (2.0f / PI) * squared / (spread * spread * (ggx.cosine + seen));
    terms.unshadowed = cosine * (ggx.cosine + seen) / (cosine * seen + ggx.cosine * shone);
    return terms;
}

// A facet that `outgoing` sees. Stretched to an alpha of 1 the facets are a dome, whose mirror
// directions fill a spherical cap evenly (Dupuy and Benyoub, 2023).
INLINE float3 sample_visible_normal(Ggx ggx, float3 outgoing, float u, float v) {
    float3 upright = ggx.normal * ggx.cosine;
    float3 stretched = unit3((outgoing - upright) * ggx.alpha + upright);
    float height = 1.0f - u * (1.0f + dot3(stretched, ggx.normal));
    float3 half_vector =
        stretched + direction_around(ggx.normal, sqrt1(max1(1.0f - height * height, 0.0f)), height, v);
    upright = ggx.normal * dot3(half_vector, ggx.normal);
    return unit3((half_vector - upright) * ggx.alpha + upright);
}

INLINE float3 reflect3(float3 direction, float3 normal) {
    return normal * (2.0f * dot3(direction, normal)) - direction;
}

// Schlick's share of the way from a surface's reflectance head-on to that at a glance.
INLINE float schlick_weight(float cosine) {
    float rest = clamp1(1.0f - cosine, 0.0f, 1.0f), squared = rest * rest;
    return squared * squared * rest;
}

// Fresnel's reflectance towards a medium `eta` times as dense, times `specular`; 1 if no light enters.
INLINE float glass_reflectance(float cosine, float eta, float specular) {
    float squared = eta * eta - 1.0f + cosine * cosine;
    if (!(squared > 0.0f)) return 1.0f;
    float inner = sqrt1(squared), scaled = eta * eta * cosine;
    float s = (cosine - inner) / (cosine + inner), p = (scaled - inner) / (scaled + inner);
    return 0.5f * specular * (s * s + p * p);
}

// The pair of albedos that one of the tables has for a view and a roughness, in x and y.
INLINE float3 read_table(__global const Header *header, uint table, float cosine, float roughness) {
    float x = clamp1(sqrt1(cosine), 0.0f, 0.9999f) * (TABLE_SIDE - 1),
          y = clamp1(roughness, 0.0f, 0.9999f) * (TABLE_SIDE - 1);
    int column = (int)x, row = (int)y;
    __global const float *a = SECTION(float, header, header->tables) +
                              2 * ((table * TABLE_SIDE + (uint)row) * TABLE_SIDE + (uint)column);
    __global const float *b = a + 2 * TABLE_SIDE;
    x -= (float)column, y -= (float)row;
    return mix3(mix3(vec3(a[0], a[1], 0.0f), vec3(a[2], a[3], 0.0f), x),
                mix3(vec3(b[0], b[1], 0.0f), vec3(b[2], b[3], 0.0f), x), y);
}
