// From a work-item to its samples, and from a sample to its first ray.

// A pixel, and the run of its samples that one part takes.
typedef struct {
    uint x, y, sample, end;
} Task;

INLINE uint tiles_across(__global const Tiling *tiling) { return (tiling->width + TILE - 1) / TILE; }
INLINE uint tiles_down(__global const Tiling *tiling) { return (tiling->height + TILE - 1) / TILE; }

// The task of a work-item in the tile at `column` and `row`. Outside the picture it has no samples.
INLINE Task task_of(__global const Tiling *tiling, uint column, uint row, uint item, uint pass, uint part) {
    Task task;
    task.x = column * TILE + item % TILE, task.y = row * TILE + item / TILE;
    task.sample = pass * tiling->block_samples + part * tiling->part_samples;
    task.end = task.sample + tiling->part_samples;
    if (task.end > tiling->samples) task.end = tiling->samples;
    if (task.x >= tiling->width || task.y >= tiling->height) task.end = 0;
    return task;
}

INLINE uint key_of_pixel(__global const Tiling *tiling, uint pixel) {
    return scramble(scramble(pixel + tiling->seed[0]) ^ tiling->seed[1]);
}

// A ray that reaches a depth of one at `origin + ahead`.
typedef struct {
    float3 origin, ahead;
} Sight;

INLINE Sight sight_through(__global const View *view, Sampler sampler, uint x, uint y, uint width,
                           uint height) {
    float across = 2.0f * ((float)x + draw(sampler, 0)) / (float)width - 1.0f;
    float down = 2.0f * ((float)y + draw(sampler, 1)) / (float)height - 1.0f;
    float3 aside = load3(view->right) * across - load3(view->up) * down;
    Sight sight = {load3(view->eye), load3(view->forward)};
    if (view->orthographic) sight.origin = sight.origin + aside;
    else sight.ahead = sight.ahead + aside;
    return sight;
}
