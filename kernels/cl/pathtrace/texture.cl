// What varies over a triangle: textures, vertex colours and mapped normals.

typedef struct {
    vfloat3 rgb;
    vfloat alpha;
} Colour;

// The two texels on either side of a coordinate, and the weight of the second.
typedef struct {
    vuint first, second;
    vfloat share;
} TexelPair;

INLINE TexelPair texel_pair(vfloat at, uint size, uint wrap) {
    at = clamp1(at, -1e9f, 1e9f);
    if (wrap == REPEAT) at -= floor1(at);
    if (wrap == MIRROR) at = 1.0f - abs1(at - 2.0f * floor1(0.5f * at) - 1.0f);
    // Texel centres are at half-integers. Measure from the centre of the texel before the first.
    vfloat shifted = clamp1(at, 0.0f, 1.0f) * (float)(int)size + 0.5f;
    vuint next = to_whole(shifted);
    uint before_first = wrap == REPEAT ? size - 1 : 0, after_last = wrap == REPEAT ? 0 : size - 1;
    TexelPair pair = {where(next == 0u, before_first, next - 1u), where(next >= size, after_last, next),
                      shifted - to_float(next)};
    return pair;
}

// A texel's linear colour. Without a `curve`, its codes are linear already.
INLINE vfloat3 decode(__global const uint *curve, vuint texel) {
    vuint red = texel & 255u, green = texel >> 8 & 255u, blue = texel >> 16 & 255u;
    if (!curve) return vec3(to_float(red), to_float(green), to_float(blue)) * (1.0f / 255);
    return vec3(gather_float(curve, red), gather_float(curve, green), gather_float(curve, blue));
}

// A bilinear lookup, which converts texels to linear before blending them. There are no mipmaps, because a
// pixel's many samples do the filtering.
OUTLINE Colour read_texture(__global const Header *header, __global const Texture *texture, vfloat u,
                            vfloat v) {
    __global const float *m = texture->transform;
    TexelPair x = texel_pair(m[0] * u + m[2] * v + m[4], texture->width, texture->wrap[0]);
    TexelPair y = texel_pair(m[1] * u + m[3] * v + m[5], texture->height, texture->wrap[1]);
    if (texture->nearest)
        x.share = where(x.share < 0.5f, 0.0f, 1.0f), y.share = where(y.share < 0.5f, 0.0f, 1.0f);

    __global const uint *texels = SECTION(uint, header, header->texels) + texture->first_texel;
    vuint upper = y.first * texture->width, lower = y.second * texture->width;
    vuint a = gather_word(texels, upper + x.first), b = gather_word(texels, upper + x.second);
    vuint c = gather_word(texels, lower + x.first), d = gather_word(texels, lower + x.second);
    vfloat wd = x.share * y.share, wb = x.share - wd, wc = y.share - wd, wa = 1.0f - x.share - wc;
    __global const uint *curve =
        texture->curve ? SECTION(uint, header, header->curves) + 256 * texture->curve : 0;
    Colour colour;
    colour.rgb =
        (decode(curve, a) * wa + decode(curve, b) * wb) + (decode(curve, c) * wc + decode(curve, d) * wd);
    colour.alpha =
        (to_float(a >> 24) * wa + to_float(b >> 24) * wb + to_float(c >> 24) * wc + to_float(d >> 24) * wd) *
        (1.0f / 255);
    return colour;
}

INLINE bool has_map(const HitPoint *at, uint map) {
    return built_for(TEXTURES) && (at->material->maps >> map & 1) != 0;
}

// Reads one of the material's textures. The result is white if the material has no such map.
INLINE Colour read_map(const HitPoint *at, uint map) {
    Colour white = {splat3(1.0f), 1.0f};
    if (!has_map(at, map)) return white;
    __global const Texture *texture =
        SECTION(Texture, at->header, at->header->textures) + at->material->texture[map];
    vuint uv[6];
    gather_words(uv, SECTION(uint, at->geometry, at->geometry->uvs[texture->uv_set]), at->entry * 6u, 6);
    return read_texture(
        at->header, texture,
        as_float(uv[0]) * at->weight[0] + as_float(uv[2]) * at->weight[1] + as_float(uv[4]) * at->weight[2],
        as_float(uv[1]) * at->weight[0] + as_float(uv[3]) * at->weight[1] + as_float(uv[5]) * at->weight[2]);
}

INLINE Colour base_colour_at(const HitPoint *at) {
    Colour colour = read_map(at, BASE_COLOUR_MAP);
    colour.rgb = colour.rgb * load3(at->material->base_colour);
    colour.alpha *= at->material->opacity;
    if (at->flags & COLOURED) {
        vuint codes[6];
        gather_words(codes, SECTION(uint, at->geometry, at->geometry->colours), at->entry * 6u, 6);
        Colour tint = {splat3(0.0f), 0.0f};
        for (uint c = 0; c < 3; c++) {
            vuint low = codes[2 * c], high = codes[2 * c + 1];
            vfloat weight = max1(at->weight[c], 0.0f) * (1.0f / 65535);
            tint.rgb = tint.rgb +
                       vec3(to_float(low & 0xffffu), to_float(low >> 16), to_float(high & 0xffffu)) * weight;
            tint.alpha += to_float(high >> 16) * weight;
        }
        colour.rgb = colour.rgb * tint.rgb, colour.alpha *= tint.alpha;
    }
    return colour;
}

// The probability that a ray stops at this point.
INLINE vfloat opacity_at(const HitPoint *at) {
    if (!built_for(CUTOUTS) || !(at->flags & ALPHA_TESTED)) return 1.0f;
    vfloat alpha = base_colour_at(at).alpha;
    if (at->material->cutoff < 0.0f) return alpha;
    // Blending texels that are all exactly at the cutoff may round to just below it.
    return where(alpha + 1e-6f >= at->material->cutoff, 1.0f, 0.0f);
}

// The shading normal, perturbed by one of the material's normal maps.
INLINE vfloat3 mapped_normal(const HitPoint *at, const Surface *surface, uint map, float scale) {
    if (!has_map(at, map)) return surface->shading;
    vuint codes[3];
    gather_words(codes, SECTION(uint, at->geometry, at->geometry->tangents), at->entry * 3u, 3);
    vfloat3 tangent = direction_at(at, codes);
    vfloat hand = where((codes[0] & 1u) == 0u, 1.0f, -1.0f);
    if (at->instances) {
        Matrix to_world = gather_matrix(WORDS(at->instances->to_world), at->instance_word);
        vfloat shrink = 1.0f / gather_float(WORDS(&at->instances->stretch), at->instance_word);
        tangent = map_vector(to_world, tangent) * shrink;
        hand = flip1(
            hand, dot3(cross3(to_world.column[0] * shrink, to_world.column[1] * shrink), to_world.column[2]));
    }
    // Seen from behind, all three axes are reversed.
    vfloat side = where(surface->front, 1.0f, -1.0f);
    tangent = tangent - surface->shading * dot3(tangent, surface->shading);
    tangent = tangent * (side / sqrt1(dot3(tangent, tangent)));
    vfloat3 bitangent = cross3(surface->shading, tangent) * (side * hand);
    vfloat3 code = read_map(at, map).rgb * 2.0f - splat3(1.0f);
    vfloat3 normal = unit3((tangent * code.x + bitangent * code.y) * scale + surface->shading * code.z);
    // A tangent parallel to the normal gives NaN, which fails this test too.
    return where(dot3(normal, surface->normal) > 0.01f, normal, surface->shading);
}
