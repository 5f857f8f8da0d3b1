// The GGX distribution of microfacets, with Smith's height-correlated shadowing.

// A GGX lobe, for one outgoing direction.
typedef struct {
    vfloat3 normal;
    vfloat cosine; // between the normal and the outgoing direction; above 0
    vfloat alpha;
} Ggx;

INLINE vfloat smith_root(vfloat alpha, vfloat cosine) {
    return sqrt1(alpha * alpha + (1.0f - alpha * alpha) * cosine * cosine);
}

typedef struct {
    vfloat density;    // of the half vector among visible normals, over its cosine with the view
    vfloat unshadowed; // G2 / G1: the fraction of visible microfacets that the light reaches
} GgxTerms;

// `cosine` is between the incoming direction and the surface's normal.
INLINE GgxTerms evaluate_ggx(Ggx ggx, vfloat3 half_vector, vfloat cosine) {
    // Take the sine from a cross product. Deriving it from the cosine is too coarse for a polished surface.
    vfloat3 aside = cross3(ggx.normal, half_vector);
    vfloat along = dot3(ggx.normal, half_vector), squared = ggx.alpha * ggx.alpha;
    vfloat spread = dot3(aside, aside) + squared * along * along;
    vfloat seen = smith_root(ggx.alpha, ggx.cosine), shone = smith_root(ggx.alpha, cosine);
    GgxTerms terms;
    terms.density = (2.0f / PI) * squared / (spread * spread * (ggx.cosine + seen));
    terms.unshadowed = cosine * (ggx.cosine + seen) / (cosine * seen + ggx.cosine * shone);
    return terms;
}

// Samples a microfacet normal that is visible from `outgoing`. Stretched to an alpha of 1, the microfacets
// form a hemisphere, whose mirror directions fill a spherical cap evenly (Dupuy and Benyoub, 2023).
INLINE vfloat3 sample_visible_normal(Ggx ggx, vfloat3 outgoing, vfloat u, vfloat v) {
    vfloat3 upright = ggx.normal * ggx.cosine;
    vfloat3 stretched = unit3((outgoing - upright) * ggx.alpha + upright);
    vfloat height = 1.0f - u * (1.0f + dot3(stretched, ggx.normal));
    vfloat3 half_vector =
        stretched + direction_around(ggx.normal, sqrt1(max1(1.0f - height * height, 0.0f)), height, v);
    upright = ggx.normal * dot3(half_vector, ggx.normal);
    return unit3((half_vector - upright) * ggx.alpha + upright);
}

INLINE vfloat3 reflect3(vfloat3 direction, vfloat3 normal) {
    return normal * (2.0f * dot3(direction, normal)) - direction;
}

// The weight (1 - cosine)^5 with which Schlick's approximation blends from F0 to F90.
INLINE vfloat schlick_weight(vfloat cosine) {
    vfloat rest = clamp1(1.0f - cosine, 0.0f, 1.0f), squared = rest * rest;
    return squared * squared * rest;
}

// The Fresnel reflectance for the relative index of refraction `eta`, times `specular`. It is 1 for total
// internal reflection.
INLINE vfloat glass_reflectance(vfloat cosine, vfloat eta, vfloat specular) {
    vfloat squared = eta * eta - 1.0f + cosine * cosine;
    vfloat inner = sqrt1(squared), scaled = eta * eta * cosine;
    vfloat s = (cosine - inner) / (cosine + inner), p = (scaled - inner) / (scaled + inner);
    return where(squared > 0.0f, 0.5f * specular * (s * s + p * p), 1.0f);
}

// Interpolates between two neighbouring cells of a table, which have two words each.
INLINE vfloat3 mix_cells(const vuint *words, vfloat share) {
    return mix3(vec3(as_float(words[0]), as_float(words[1]), 0.0f),
                vec3(as_float(words[2]), as_float(words[3]), 0.0f), share);
}

// Interpolates an albedo table at a view angle and a roughness. Its two values are returned in x and y.
INLINE vfloat3 read_table(__global const Header *header, uint table, vfloat cosine, vfloat roughness) {
    vfloat x = clamp1(sqrt1(cosine), 0.0f, 0.9999f) * (TABLE_SIDE - 1.0f),
           y = clamp1(roughness, 0.0f, 0.9999f) * (TABLE_SIDE - 1.0f);
    vuint column = to_whole(x), row = to_whole(y), upper[4], lower[4];
    __global const uint *cells = SECTION(uint, header, header->tables) + 2 * TABLE_SIDE * TABLE_SIDE * table;
    gather_words(upper, cells, (row * TABLE_SIDE + column) << 1, 4);
    gather_words(lower, cells + 2 * TABLE_SIDE, (row * TABLE_SIDE + column) << 1, 4);
    x -= to_float(column), y -= to_float(row);
    return mix3(mix_cells(upper, x), mix_cells(lower, x), y);
}
