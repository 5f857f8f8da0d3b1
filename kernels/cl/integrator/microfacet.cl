// The GGX distribution of microfacets, with Smith's height-correlated shadowing.

// A GGX lobe, for one outgoing direction.
typedef struct {
    float3 normal;
    float cosine; // between the normal and the outgoing direction; above 0
    float alpha;
} Ggx;

INLINE float smith_root(float alpha, float cosine) {
    return sqrt1(alpha * alpha + (1.0f - alpha * alpha) * cosine * cosine);
}

typedef struct {
    float density;    // of the half vector among visible normals, over its cosine with the view
    float unshadowed; // G2 / G1: the fraction of visible microfacets that the light reaches
} GgxTerms;

// `cosine` is between the incoming direction and the surface's normal.
INLINE GgxTerms evaluate_ggx(Ggx ggx, float3 half_vector, float cosine) {
    // Take the sine from a cross product. Deriving it from the cosine is too coarse for a polished surface.
    float3 aside = cross3(ggx.normal, half_vector);
    float along = dot3(ggx.normal, half_vector), squared = ggx.alpha * ggx.alpha;
    float spread = dot3(aside, aside) + squared * along * along;
    float seen = smith_root(ggx.alpha, ggx.cosine), shone = smith_root(ggx.alpha, cosine);
    GgxTerms terms;
    terms.density = (2.0f / PI) * squared / (spread * spread * (ggx.cosine + seen));
    terms.unshadowed = cosine * (ggx.cosine + seen) / (cosine * seen + ggx.cosine * shone);
    return terms;
}

// Samples a microfacet normal that is visible from `outgoing`. Stretched to an alpha of 1, the microfacets
// form a hemisphere, whose mirror directions fill a spherical cap evenly (Dupuy and Benyoub, 2023).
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

// The weight (1 - cosine)^5 with which Schlick's approximation blends from F0 to F90.
INLINE float schlick_weight(float cosine) {
    float rest = clamp1(1.0f - cosine, 0.0f, 1.0f), squared = rest * rest;
    return squared * squared * rest;
}

// The Fresnel reflectance for the relative index of refraction `eta`, times `specular`. It is 1 for total
// internal reflection.
INLINE float glass_reflectance(float cosine, float eta, float specular) {
    float squared = eta * eta - 1.0f + cosine * cosine;
    if (!(squared > 0.0f)) return 1.0f;
    float inner = sqrt1(squared), scaled = eta * eta * cosine;
    float s = (cosine - inner) / (cosine + inner), p = (scaled - inner) / (scaled + inner);
    return 0.5f * specular * (s * s + p * p);
}

// Interpolates an albedo table at a view angle and a roughness. Its two values are returned in x and y.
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
