// What varies over a triangle: textures, vertex colours and mapped normals.

typedef struct {
    float3 rgb;
    float alpha;
} Colour;

// The two texels on either side of a coordinate, and the weight of the second.
typedef struct {
    uint first, second;
    float share;
} TexelPair;

INLINE TexelPair texel_pair(float at, uint size, uint wrap) {
    at = clamp1(at, -1e9f, 1e9f);
    if (wrap == REPEAT) at -= (float)floor1(at);
    if (wrap == MIRROR) at = 1.0f - abs1(at - 2.0f * (float)floor1(0.5f * at) - 1.0f);
    // Texel centres are at half-integers. Measure from the centre of the texel before the first.
    float shifted = clamp1(at, 0.0f, 1.0f) * (float)size + 0.5f;
    uint next = (uint)(int)shifted;
    TexelPair pair = {next - 1, next, shifted - (float)(int)next};
    if (next == 0) pair.first = wrap == REPEAT ? size - 1 : 0;
    if (next >= size) pair.first = size - 1, pair.second = wrap == REPEAT ? 0 : size - 1;
    return pair;
}

INLINE float3 decode(__global const float *curve, uint texel) {
    return vec3(curve[texel & 255], curve[texel >> 8 & 255], curve[texel >> 16 & 255]);
}

// A bilinear lookup, which converts texels to linear before blending them. There are no mipmaps, because a
// pixel's many samples do the filtering.
OUTLINE Colour read_texture(__global const Header *header, __global const Texture *texture, float u,
                            float v) {
    __global const float *m = texture->transform;
    TexelPair x = texel_pair(m[0] * u + m[2] * v + m[4], texture->width, texture->wrap[0]);
    TexelPair y = texel_pair(m[1] * u + m[3] * v + m[5], texture->height, texture->wrap[1]);
    if (texture->nearest) x.share = x.share < 0.5f ? 0.0f : 1.0f, y.share = y.share < 0.5f ? 0.0f : 1.0f;

    __global const uint *texels = SECTION(uint, header, header->texels) + texture->first_texel;
    __global const uint *upper = texels + y.first * texture->width,
                        *lower = texels + y.second * texture->width;
    uint a = upper[x.first], b = upper[x.second], c = lower[x.first], d = lower[x.second];
    float wd = x.share * y.share, wb = x.share - wd, wc = y.share - wd, wa = 1.0f - x.share - wc;
    __global const float *curve = SECTION(float, header, header->curves) + 256 * texture->curve;
    Colour colour;
    colour.rgb =
        (decode(curve, a) * wa + decode(curve, b) * wb) + (decode(curve, c) * wc + decode(curve, d) * wd);
    colour.alpha = ((float)(int)(a >> 24) * wa + (float)(int)(b >> 24) * wb + (float)(int)(c >> 24) * wc +
                    (float)(int)(d >> 24) * wd) *
                   (1.0f / 255);
    return colour;
}

// A point on a triangle, with what is needed to look up its textures.
typedef struct {
    __global const Header *header;
    __global const Geometry *geometry;
    __global const Material *material;
    size_t entry;
    float weight[3];
    uint flags;
} HitPoint;

INLINE HitPoint hit_point_at(const Scene *scene, uint triangle, float second, float third) {
    HitPoint hit_point;
    hit_point.flags = packet_at(scene, triangle / 8)->material[triangle % 8];
    hit_point.header = scene->header,
    hit_point.material = scene->materials + (hit_point.flags & MATERIAL_BITS);
    hit_point.geometry = geometry_of(scene, triangle / 8), hit_point.entry = entry_of(triangle);
    hit_point.weight[0] = 1.0f - second - third, hit_point.weight[1] = second, hit_point.weight[2] = third;
    return hit_point;
}

INLINE bool has_map(const HitPoint *hit_point, uint map) {
    return built_for(TEXTURES) && (hit_point->material->maps >> map & 1) != 0;
}

// Reads one of the material's textures. The result is white if the material has no such map.
INLINE Colour read_map(const HitPoint *hit_point, uint map) {
    Colour white = {splat3(1.0f), 1.0f};
    if (!has_map(hit_point, map)) return white;
    __global const Texture *texture =
        SECTION(Texture, hit_point->header, hit_point->header->textures) + hit_point->material->texture[map];
    __global const float *uv =
        SECTION(float, hit_point->geometry, hit_point->geometry->uvs[texture->uv_set]) + 6 * hit_point->entry;
    return read_texture(
        hit_point->header, texture,
        uv[0] * hit_point->weight[0] + uv[2] * hit_point->weight[1] + uv[4] * hit_point->weight[2],
        uv[1] * hit_point->weight[0] + uv[3] * hit_point->weight[1] + uv[5] * hit_point->weight[2]);
}

INLINE Colour base_colour_at(const HitPoint *hit_point) {
    Colour colour = read_map(hit_point, BASE_COLOUR_MAP);
    colour.rgb = colour.rgb * load3(hit_point->material->base_colour),
    colour.alpha *= hit_point->material->opacity;
    if (hit_point->flags & COLOURED) {
        __global const uint *codes =
            SECTION(uint, hit_point->geometry, hit_point->geometry->colours) + 6 * hit_point->entry;
        Colour tint = {splat3(0.0f), 0.0f};
        for (uint c = 0; c < 3; c++) {
            uint low = codes[2 * c], high = codes[2 * c + 1];
            float weight = max1(hit_point->weight[c], 0.0f) * (1.0f / 65535);
            tint.rgb = tint.rgb + vec3((float)(int)(low & 0xffffu), (float)(int)(low >> 16),
                                       (float)(int)(high & 0xffffu)) *
                                      weight;
            tint.alpha += (float)(int)(high >> 16) * weight;
        }
        colour.rgb = colour.rgb * tint.rgb, colour.alpha *= tint.alpha;
    }
    return colour;
}

// The probability that a ray stops at this point.
INLINE float opacity_at(const HitPoint *hit_point) {
    if (!built_for(CUTOUTS) || !(hit_point->flags & ALPHA_TESTED)) return 1.0f;
    float alpha = base_colour_at(hit_point).alpha;
    if (hit_point->material->cutoff < 0.0f) return alpha;
    // Blending texels that are all exactly at the cutoff may round to just below it.
    return alpha + 1e-6f >= hit_point->material->cutoff ? 1.0f : 0.0f;
}

// The shading normal, perturbed by one of the material's normal maps.
INLINE float3 mapped_normal(const Scene *scene, const HitPoint *hit_point, const Surface *surface,
                            uint instance, uint map, float scale) {
    if (!has_map(hit_point, map)) return surface->shading;
    __global const uint *codes =
        SECTION(uint, hit_point->geometry, hit_point->geometry->tangents) + 3 * hit_point->entry;
    float3 tangent = unit3(unpack_direction(codes[0])) * hit_point->weight[0] +
                     unit3(unpack_direction(codes[1])) * hit_point->weight[1] +
                     unit3(unpack_direction(codes[2])) * hit_point->weight[2];
    float hand = codes[0] & 1 ? -1.0f : 1.0f;
    if (instance != NONE) {
        __global const Instance *placement = instance_at(scene, instance);
        float shrink = 1.0f / placement->stretch;
        tangent = map_vector(placement->to_world, tangent) * shrink;
        float3 x = load3(placement->to_world) * shrink, y = load3(placement->to_world + 3) * shrink;
        hand = flip1(hand, dot3(cross3(x, y), load3(placement->to_world + 6)));
    }
    // Seen from behind, all three axes are reversed.
    tangent = tangent - surface->shading * dot3(tangent, surface->shading);
    tangent = tangent * ((surface->front ? 1.0f : -1.0f) / sqrt1(dot3(tangent, tangent)));
    float3 bitangent = cross3(surface->shading, tangent) * (surface->front ? hand : -hand);
    float3 code = read_map(hit_point, map).rgb * 2.0f - splat3(1.0f);
    float3 normal = unit3((tangent * code.x + bitangent * code.y) * scale + surface->shading * code.z);
    // A tangent parallel to the normal gives NaN, which fails this test too.
    return dot3(normal, surface->normal) > 0.01f ? normal : surface->shading;
}
