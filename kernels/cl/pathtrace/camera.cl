// The generate stage: starts a path at the camera.

// Starts the path of one of a pixel's samples. `x` and `y` are in the rendered region.
INLINE void generate(__global const Frame *frame, __global const Params *params, PATH_SPACE Path *path,
                     uint x, uint y, vuint sample) {
    __global const View *view = &frame->view;
    x += params->corner[0], y += params->corner[1];
    uint pixel = y * params->full_size[0] + x;
    Sampler sampler = {hash32(hash32(pixel + params->tiling.seed[0]) ^ params->tiling.seed[1]),
                       reverse_bits(sample)};
    vfloat across = 2.0f * ((float)x + sample_1d(sampler, 0)) / (float)params->full_size[0] - 1.0f;
    vfloat down = 2.0f * ((float)y + sample_1d(sampler, 1)) / (float)params->full_size[1] - 1.0f;
    vfloat3 aside = load3(view->right) * across - load3(view->up) * down;
    // The point `origin + ahead` is at a depth of 1.
    vfloat3 origin = load3(view->eye), ahead = load3(view->forward);
    if (view->orthographic) origin = origin + aside;
    else ahead = ahead + aside;
    if (frame->lens_radius > 0.0f) {
        // The lens reuses two lattice dimensions of a late bounce, with random shifts of its own.
        Sampler lens = {~sampler.pixel_key, sampler.reversed_sample};
        vfloat radius = frame->lens_radius * sqrt1(sample_1d(lens, LATTICE_DIMENSIONS - 3));
        vfloat3 shift =
            direction_around(load3(view->forward), radius, 0.0f, sample_1d(lens, LATTICE_DIMENSIONS - 2));
        origin = origin + shift, ahead = ahead - shift * (1.0f / frame->focus);
    }
    vfloat length = sqrt1(dot3(ahead, ahead));
    path->sampler = sampler;
    path->ray.origin = path->source = origin + ahead * view->znear;
    path->ray.direction = path->normal = ahead * (1.0f / length);
    path->ray.limit = min1((view->zfar - view->znear) * length, FAR);
    path->throughput = splat3(1.0f), path->radiance = path->absorption = splat3(0.0f);
    path->density = FAR, path->spread = path->travelled = 0.0f;
    path->step = path->bounce = 0u;
    path->unshadowed = -1.0f;
}
