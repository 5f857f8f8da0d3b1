// Maps a work-item to its samples, and a sample to its camera ray.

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

INLINE uint key_of_pixel(__global const ImageTiling *tiling, uint pixel) {
    return hash32(hash32(pixel + tiling->seed[0]) ^ tiling->seed[1]);
}

// A camera ray. The point `origin + ahead` is at a depth of 1.
typedef struct {
    float3 origin, ahead;
} CameraRay;

INLINE CameraRay camera_ray(__global const View *view, Sampler sampler, uint x, uint y, uint width,
                            uint height) {
    float across = 2.0f * ((float)x + sample_1d(sampler, 0)) / (float)width - 1.0f;
    float down = 2.0f * ((float)y + sample_1d(sampler, 1)) / (float)height - 1.0f;
    float3 aside = load3(view->right) * across - load3(view->up) * down;
    CameraRay ray = {load3(view->eye), load3(view->forward)};
    if (view->orthographic) ray.origin = ray.origin + aside;
    else ray.ahead = ray.ahead + aside;
    return ray;
}
