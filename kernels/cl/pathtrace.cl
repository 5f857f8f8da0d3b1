// The path tracer for Lambertian scenes: unbiased, with next-event estimation, multiple importance sampling
// and Russian roulette. A work-item sums a fixed run of samples of one pixel.

#include "pathtrace/vector.cl"
#include "pathtrace/layout.cl"
#include "pathtrace/scene.cl"
#include "pathtrace/sampler.cl"
#include "pathtrace/camera.cl"
#include "pathtrace/surface.cl"
#include "pathtrace/trace.cl"
#include "pathtrace/lights.cl"

typedef struct {
    Sampler sampler;
    uint bounce;
    float3 origin, direction;
    float limit;
    float3 throughput, radiance;
    // The shading normal and the density with which `direction` was sampled, for the MIS weight of what it
    // hits.
    float3 normal;
    float density;
} Path;

INLINE void start_path(Path *path, __global const Params *params, uint x, uint y, uint sample) {
    __global const View *view = &params->view;
    path->sampler.reversed_sample = reverse_bits(sample);
    CameraRay ray = camera_ray(view, path->sampler, x, y, params->tiling.width, params->tiling.height);
    float length = sqrt1(dot3(ray.ahead, ray.ahead));
    path->origin = ray.origin + ray.ahead * view->znear;
    path->direction = path->normal = ray.ahead * (1.0f / length);
    path->limit = min1((view->zfar - view->znear) * length, FAR);
    path->throughput = vec3(1.0f, 1.0f, 1.0f);
    path->radiance = vec3(0.0f, 0.0f, 0.0f);
    path->density = 0.0f;
    path->bounce = 0;
}

INLINE void add_emission(const Scene *scene, Path *path, Hit hit, const Surface *surface) {
    float3 emission = load3(surface->material->emission);
    if (!(largest3(emission) > 0.0f) || !(surface->front || surface->material->double_sided)) return;
    float weight = 1.0f;
    if (path->bounce > 0) {
        uint emitter = scene->details[hit.triangle].emitter;
        weight = mis_weight(path->density, emitter_density(scene, emitter, path->origin, path->normal,
                                                           path->direction, hit.t));
    }
    path->radiance = path->radiance + path->throughput * emission * weight;
}

// Next-event estimation: one shadow ray for the emitters and one for the punctual lights. They share a loop
// so that `trace` is inlined only once.
INLINE void add_direct_light(const Scene *scene, Path *path, const Surface *surface, uint dimension) {
    float u = sample_1d(path->sampler, dimension), v = sample_1d(path->sampler, dimension + 1);
    uint last = scene->punctual_count ? 1 : 0;
    for (uint kind = scene->emitter_count ? 0 : 1; kind <= last; kind++) {
        LightSample sample = kind == 0 ? sample_emitters(scene, path->origin, surface->shading, u, v)
                                       : sample_punctual_lights(scene, path->origin, surface->shading, u, v);
        float density = dot3(surface->shading, sample.incoming) * (1.0f / PI);
        if (!(density > 0.0f && dot3(surface->normal, sample.incoming) > 0.0f)) continue;
        if (trace(scene, path->origin, sample.to_light, sample.limit, SHADOW_RAY, 0).triangle != NONE)
            continue;
        path->radiance = path->radiance +
                         path->throughput * sample.light * (density * mis_weight(sample.density, density));
    }
}

// Extends the path to its next surface. Returns whether the path continues.
INLINE bool extend_path(const Scene *scene, Path *path) {
    Hit hit =
        trace(scene, path->origin, path->direction, path->limit, path->bounce ? BOUNCED_RAY : CAMERA_RAY, 0);
    if (hit.triangle == NONE) {
        path->radiance = path->radiance + path->throughput * sky(&scene->header->sky, path->direction);
        return false;
    }
    Surface surface = surface_at(scene, hit, path->direction);
    add_emission(scene, path, hit, &surface);

    path->throughput = path->throughput * load3(surface.material->albedo);
    float strength = largest3(path->throughput);
    if (!(strength > 0.0f)) return false;
    uint dimension = PIXEL_DIMENSIONS + path->bounce * BOUNCE_DIMENSIONS;
    path->origin = surface.point + surface.normal * surface.margin;
    // The bounce is sampled first, so that a CPU can overlap it with the latency of the light sample.
    float u = sample_1d(path->sampler, dimension + FOR_DIRECTION), cosine = sqrt1(1.0f - u);
    path->direction = direction_around(surface.shading, sqrt1(u), cosine,
                                       sample_1d(path->sampler, dimension + FOR_DIRECTION + 1));
    add_direct_light(scene, path, &surface, dimension + FOR_LIGHT);

    float survival = survival_of(strength, path->bounce);
    if (path->bounce > 0) {
        if (!(sample_1d(path->sampler, dimension + FOR_ROULETTE) < survival)) return false;
        path->throughput = path->throughput * (1.0f / survival);
    }

    path->normal = surface.shading;
    path->density = cosine * (1.0f / PI);
    path->limit = FAR;
    path->bounce++;
    return dot3(path->direction, surface.normal) > 0.0f;
}

// For each row of work-items, `parts` holds a block and the number of a part of it. A block is one tile in
// one pass, and blocks are ordered by pass, then by tile.
__kernel void pathtrace(__global const Params *params, __global const uint *parts, __global float *out,
                        __global const Header *header) {
    uint item = (uint)get_global_id(0), row = (uint)get_global_id(1);
    uint block = parts[2 * row], part = parts[2 * row + 1];
    if (block == IDLE) return;
    __global const ImageTiling *tiling = &params->tiling;
    uint across = tiles_across(tiling), tiles = across * tiles_down(tiling), tile = block % tiles;
    SampleRange range = sample_range_of(tiling, tile % across, tile / across, item, block / tiles, part);
    uint x = range.x, y = range.y, sample = range.sample;

    Scene scene = load_scene(header);
    Path path;
    path.sampler.pixel_key = key_of_pixel(tiling, y * tiling->width + x);
    float3 sum = vec3(0.0f, 0.0f, 0.0f);
    // One flat loop, so that on a GPU a short path does not wait for its neighbours' long ones.
    start_path(&path, params, x, y, sample);
    while (sample < range.end) {
        if (extend_path(&scene, &path)) continue;
        // A sliver of a triangle can give NaN, which must not spoil the pixel.
        if (path.radiance.x + path.radiance.y + path.radiance.z < FAR) sum = sum + path.radiance;
        start_path(&path, params, x, y, ++sample);
    }
    out += 3 * ((size_t)row * TILE * TILE + item);
    out[0] = sum.x, out[1] = sum.y, out[2] = sum.z;
}
