// A work-item's pixel: which samples it takes, their sums, and its output.
//
// For each row of work-items, `parts` holds a block, the number of a part of it and, in an animation, the
// slot of its frame. Blocks are ordered by frame, then by pass, then by tile.

// A pixel, and the range of its samples that belongs to one part.
typedef struct {
    uint x, y, sample, end;
} SampleRange;

INLINE uint tiles_across(__global const ImageTiling *tiling) { return (tiling->width + TILE - 1) / TILE; }
INLINE uint tiles_down(__global const ImageTiling *tiling) { return (tiling->height + TILE - 1) / TILE; }

// The samples of a work-item in the tile at `column` and `row`. The range is empty outside the picture.
INLINE SampleRange sample_range_of(__global const ImageTiling *tiling, uint column, uint row, uint item,
                                   uint pass, uint part) {
    SampleRange range;
    range.x = column * TILE + item % TILE, range.y = row * TILE + item / TILE;
    range.sample = pass * tiling->block_samples + part * tiling->part_samples;
    range.end = range.sample + tiling->part_samples;
    if (range.end > tiling->samples) range.end = tiling->samples;
    if (range.x >= tiling->width || range.y >= tiling->height) range.end = 0;
    return range;
}

INLINE __global const uint *part_at(__global const Params *params, __global const uint *parts, uint row) {
    return parts + (params->frame_units ? 3 : 2) * row;
}

INLINE __global const Frame *frame_of(__global const Params *params, __global const uint *part,
                                      __global const Frame *frames) {
    return params->frame_units ? SECTION(Frame, frames, part[2] * params->frame_units) : frames;
}

INLINE SampleRange samples_of(__global const Params *params, __global const uint *part, uint item) {
    __global const ImageTiling *tiling = &params->tiling;
    uint across = tiles_across(tiling), down = tiles_down(tiling), tile = part[0] % (across * down);
    uint passes = (tiling->samples + tiling->block_samples - 1) / tiling->block_samples;
    uint pass = part[0] / (across * down) % passes, left = 0, top = 0;
    // Find the tile's position, as halved_tile in src/pathtrace/tiling.rs does.
    while (params->halving && across * down > 1) {
        if (across >= down) {
            uint first = across / 2;
            if (tile < first * down) across = first;
            else tile -= first * down, left += first, across -= first;
        } else {
            uint first = down / 2;
            if (tile < first * across) down = first;
            else tile -= first * across, top += first, down -= first;
        }
    }
    return sample_range_of(tiling, left + tile % across, top + tile / across, item, pass, part[1]);
}

typedef struct {
    float3 radiance, albedo, normal;
    float coverage, depth;
    // The sums of the samples whose camera rays hit a shadow catcher.
    float caught, lit, unshadowed;
    float3 behind;
} Sums;

INLINE Sums no_samples(void) {
    float3 zero = splat3(0.0f);
    Sums sums = {zero, zero, zero, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, zero};
    return sums;
}

// Adds a path that has ended. Every form adds a pixel's samples in order, so that the sums round alike.
INLINE void add_sample(PATH_SPACE Sums *sums, __global const Params *params, PATH_SPACE const Path *path,
                       PATH_SPACE const Aovs *aovs, uint sample) {
    if (built_for(TRANSPARENT)) sums->coverage += aovs->coverage;
    if (built_for(LAYERS) && sum3(aovs->albedo + aovs->normal) < FAR) {
        sums->albedo = sums->albedo + aovs->albedo, sums->normal = sums->normal + aovs->normal;
    }
    // A mean of depths could lie between two objects, so the first sample's depth stands for all of them.
    if (built_for(LAYERS) && sample == 0) sums->depth = aovs->depth * (float)params->tiling.samples;
    if (is_from_catcher(path)) sums->caught += 1.0f, sums->behind = sums->behind + aovs->behind;

    // A sliver of a triangle can give NaN, which must not spoil the pixel.
    float3 found = path->radiance;
    if (!(sum3(found) < FAR)) return;
    if (is_from_catcher(path)) {
        sums->lit += sum3(found), sums->unshadowed += path->unshadowed;
    } else {
        sums->radiance = sums->radiance + vec3(max1(found.x, 0.0f), max1(found.y, 0.0f), max1(found.z, 0.0f));
    }
}

// Adds the samples that hit a shadow catcher. A shadow is as dark as the share of the light that is blocked.
// Where nothing blocks any, that has no noise.
INLINE Sums with_shadows(Sums sums, __global const Params *params) {
    if (!built_for(SHADOWS) || !(sums.caught > 0.0f)) return sums;
    float share = sums.lit < 0.9999f * sums.unshadowed ? sums.lit / sums.unshadowed : 1.0f;
    sums.coverage += sums.caught * (1.0f - share);
    if (!(params->features & TRANSPARENT)) sums.radiance = sums.radiance + sums.behind * share;
    return sums;
}

INLINE void store3(float3 a, __global float *p) { p[0] = a.x, p[1] = a.y, p[2] = a.z; }

// Writes the output of the work-item with this index in the launch.
INLINE void write_pixel(Sums sums, __global const Params *params, __global float *out, size_t index) {
    bool alpha = (params->features & TRANSPARENT) != 0, layers = (params->features & LAYERS) != 0;
    sums = with_shadows(sums, params);
    out += (3u + (alpha ? 1u : 0u) + (layers ? 7u : 0u)) * index;
    store3(sums.radiance, out);
    if (alpha) out[3] = sums.coverage;
    out += alpha ? 4 : 3;
    if (layers) store3(sums.albedo, out), store3(sums.normal, out + 3), out[6] = sums.depth;
}
