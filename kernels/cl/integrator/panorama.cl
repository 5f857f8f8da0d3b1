// Light from an equirectangular environment map.
//
// A sample picks a texel, and is spread around it with the tent filter of bilinear interpolation. Its density
// therefore follows the light exactly, even for a sun of one texel. Light below the panorama's `floor` is
// left to BSDF sampling.

// Light from one direction, and the density with which sample_panorama gives it.
typedef struct {
    float3 radiance;
    float density;
} EnvironmentLight;

// Adds one texel's share of the radiance and the density. A texel is three floats of 21 or 22 bits in two
// words.
INLINE void add_texel(EnvironmentLight *sum, __global const uint *words, float share, float row_scale,
                      float floor_level) {
    float3 radiance = vec3(as_float(words[0] & 0xfffff800u), as_float(words[1] & 0xfffff800u),
                           as_float(words[0] << 21 | (words[1] & 0x7ffu) << 10));
    sum->radiance = sum->radiance + radiance * share;
    sum->density += max1(sum3(radiance) - floor_level, 0.0f) * (share * row_scale);
}

// Interpolates the panorama at (u, v). `sine` is the sine of the angle from straight up.
INLINE EnvironmentLight read_panorama(__global const Header *header, float u, float v, float sine) {
    __global const Panorama *panorama = &header->panorama;
    TexelPair x = texel_pair(u, panorama->width, REPEAT), y = texel_pair(v, panorama->height, CLAMP);
    __global const uint *texels = SECTION(uint, header, panorama->texels);
    __global const uint *upper = texels + 2 * y.first * panorama->width,
                        *lower = texels + 2 * y.second * panorama->width;
    __global const float *scales = SECTION(float, header, panorama->row_scales);
    EnvironmentLight sum = {splat3(0.0f), 0.0f};
    add_texel(&sum, upper + 2 * x.first, (1.0f - x.share) * (1.0f - y.share), scales[y.first],
              panorama->floor);
    add_texel(&sum, upper + 2 * x.second, x.share * (1.0f - y.share), scales[y.first], panorama->floor);
    add_texel(&sum, lower + 2 * x.first, (1.0f - x.share) * y.share, scales[y.second], panorama->floor);
    add_texel(&sum, lower + 2 * x.second, x.share * y.share, scales[y.second], panorama->floor);
    sum.density /= max1(sine, 1e-6f);
    return sum;
}

// The light that a ray finds when it hits nothing.
INLINE EnvironmentLight environment_light(const Scene *scene, float3 direction) {
    if (!built_for(PANORAMA) || scene->header->panorama.width == 0) {
        EnvironmentLight plain = {sky(&scene->header->sky, direction), 0.0f};
        return plain;
    }
    float c = scene->frame->rotation[0], s = scene->frame->rotation[1];
    float x = c * direction.x - s * direction.z, z = s * direction.x + c * direction.z,
          sine = sqrt1(x * x + z * z);
    return read_panorama(scene->header, 0.5f + turns_of(x, z), 2.0f * turns_of(direction.y, sine), sine);
}

// Picks a texel from the CDF `sums`, and returns a tent-distributed coordinate around its centre. `guides`
// says where to start searching, and `guide_count` is a power of two.
INLINE float pick_texel(__global const float *sums, __global const uint *guides, uint guide_count, float u,
                        uint *texel) {
    uint index = guides[(int)(u * (float)(int)guide_count)];
    while (sums[index] <= u) index++;
    float below = index > 0 ? sums[index - 1] : 0.0f,
          rest = 2.0f * (u - below) / (sums[index] - below) - 1.0f;
    *texel = index;
    return (float)(int)index + 0.5f + flip1(1.0f - sqrt1(max1(1.0f - abs1(rest), 0.0f)), rest);
}

INLINE LightSample sample_panorama(const Scene *scene, float u, float v) {
    __global const Header *header = scene->header;
    __global const Panorama *panorama = &header->panorama;
    __global const float *sums = SECTION(float, header, panorama->sums);
    __global const uint *guides = SECTION(uint, header, panorama->guides);
    uint row, column;
    float down = pick_texel(sums, guides, panorama->row_guides, u, &row) / (float)(int)panorama->height;
    sums += panorama->height + row * panorama->width,
        guides += panorama->row_guides + row * panorama->column_guides;
    float across =
        pick_texel(sums, guides, panorama->column_guides, v, &column) / (float)(int)panorama->width;
    // A sample beyond a pole is reflected back, and one beyond the seam wraps around.
    down = 1.0f - abs1(1.0f - abs1(down)), across -= (float)floor1(across);

    float sine = wide_sine_of_turns(0.5f * down), c = scene->frame->rotation[0],
          s = scene->frame->rotation[1];
    float x = sine * cosine_of_turns(across - 0.5f), z = sine * wide_sine_of_turns(across - 0.5f);
    EnvironmentLight environment = read_panorama(header, across, down, sine);
    LightSample sample = no_light();
    sample.to_light = sample.incoming =
        unit3(vec3(c * x + s * z, cosine_of_turns(0.5f * down), c * z - s * x));
    sample.limit = FAR, sample.density = environment.density;
    sample.light = environment.radiance * (1.0f / environment.density);
    return sample;
}
