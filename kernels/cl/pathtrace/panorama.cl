// Light from an equirectangular environment map.
//
// A sample picks a texel, and is spread around it with the tent filter of bilinear interpolation. Its density
// therefore follows the light exactly, even for a sun of one texel. Light below the panorama's `floor` is
// left to BSDF sampling.

// Light from one direction, and the density with which sample_panorama gives it.
typedef struct {
    vfloat3 radiance;
    vfloat density;
} EnvironmentLight;

// Adds one texel's share of the radiance and the density. A texel is three floats of 21 or 22 bits in two
// words.
INLINE void add_texel(EnvironmentLight *sum, __global const Header *header, vuint texel, vfloat share,
                      vfloat row_scale) {
    vuint words[2];
    gather_words(words, SECTION(uint, header, header->panorama.texels), texel << 1, 2);
    vfloat3 radiance = vec3(as_float(words[0] & 0xfffff800u), as_float(words[1] & 0xfffff800u),
                            as_float(words[0] << 21 | (words[1] & 0x7ffu) << 10));
    sum->radiance = sum->radiance + radiance * share;
    sum->density += max1(sum3(radiance) - header->panorama.floor, 0.0f) * (share * row_scale);
}

// Interpolates the panorama at (u, v). `sine` is the sine of the angle from straight up.
INLINE EnvironmentLight read_panorama(__global const Header *header, vfloat u, vfloat v, vfloat sine) {
    __global const Panorama *panorama = &header->panorama;
    TexelPair x = texel_pair(u, panorama->width, REPEAT), y = texel_pair(v, panorama->height, CLAMP);
    vuint upper = y.first * panorama->width, lower = y.second * panorama->width;
    __global const uint *scales = SECTION(uint, header, panorama->row_scales);
    vfloat upper_scale = gather_float(scales, y.first), lower_scale = gather_float(scales, y.second);
    EnvironmentLight sum = {splat3(0.0f), 0.0f};
    add_texel(&sum, header, upper + x.first, (1.0f - x.share) * (1.0f - y.share), upper_scale);
    add_texel(&sum, header, upper + x.second, x.share * (1.0f - y.share), upper_scale);
    add_texel(&sum, header, lower + x.first, (1.0f - x.share) * y.share, lower_scale);
    add_texel(&sum, header, lower + x.second, x.share * y.share, lower_scale);
    sum.density /= max1(sine, 1e-6f);
    return sum;
}

// The light that a ray finds when it hits nothing.
INLINE EnvironmentLight environment_light(const Scene *scene, vfloat3 direction) {
    if (!built_for(PANORAMA) || scene->header->panorama.width == 0) {
        EnvironmentLight plain = {sky(&scene->header->sky, direction), 0.0f};
        return plain;
    }
    vfloat c = scene->frame->rotation[0], s = scene->frame->rotation[1];
    vfloat x = c * direction.x - s * direction.z, z = s * direction.x + c * direction.z,
           sine = sqrt1(x * x + z * z);
    return read_panorama(scene->header, 0.5f + turns_of(x, z), 2.0f * turns_of(direction.y, sine), sine);
}

// Picks a texel from the CDF that starts at `first_sum`, and returns a tent-distributed coordinate around its
// centre. The guides from `first_guide` on say where to start searching, and `guide_count` is a power of two.
INLINE vfloat pick_texel(__global const Header *header, vuint first_sum, vuint first_guide, uint guide_count,
                         vfloat u, vuint *texel) {
    __global const uint *sums = SECTION(uint, header, header->panorama.sums);
    __global const uint *guides = SECTION(uint, header, header->panorama.guides);
    vuint index = gather_word(guides, first_guide + to_whole(u * (float)(int)guide_count));
    FOR_LANES(lane, gather_float(sums, first_sum + index) <= u) {
        __global const float *own_sums = (__global const float *)sums + lane_of(first_sum, lane);
        uint found = lane_of(index, lane) + 1;
        while (own_sums[found] <= lane_of(u, lane)) found++;
        set_lane(&index, lane, found);
    }
    vbool is_first = index == 0u;
    vfloat below = where(is_first, 0.0f, gather_float(sums, first_sum + where(is_first, 0u, index - 1u)));
    vfloat rest = 2.0f * (u - below) / (gather_float(sums, first_sum + index) - below) - 1.0f;
    *texel = index;
    return to_float(index) + 0.5f + flip1(1.0f - sqrt1(max1(1.0f - abs1(rest), 0.0f)), rest);
}

INLINE LightSample sample_panorama(const Scene *scene, vfloat u, vfloat v) {
    __global const Header *header = scene->header;
    __global const Panorama *panorama = &header->panorama;
    vuint row, column;
    vfloat down = pick_texel(header, 0u, 0u, panorama->row_guides, u, &row) / (float)(int)panorama->height;
    vfloat across = pick_texel(header, panorama->height + row * panorama->width,
                               panorama->row_guides + row * panorama->column_guides, panorama->column_guides,
                               v, &column) /
                    (float)(int)panorama->width;
    // A sample beyond a pole is reflected back, and one beyond the seam wraps around.
    down = 1.0f - abs1(1.0f - abs1(down)), across -= floor1(across);

    vfloat sine = wide_sine_of_turns(0.5f * down), c = scene->frame->rotation[0],
           s = scene->frame->rotation[1];
    vfloat x = sine * cosine_of_turns(across - 0.5f), z = sine * wide_sine_of_turns(across - 0.5f);
    EnvironmentLight environment = read_panorama(header, across, down, sine);
    LightSample sample;
    sample.to_light = sample.incoming =
        unit3(vec3(c * x + s * z, cosine_of_turns(0.5f * down), c * z - s * x));
    sample.limit = FAR, sample.density = environment.density;
    sample.light = environment.radiance * (1.0f / environment.density);
    return sample;
}
