// The shade stage: adds the light at a path's hit, and samples its shadow rays and its next ray.

// BSDF sampling cannot hit a punctual light. So after a rough bounce, those lights see every surface with an
// alpha of up to this much (path regularisation). Their caustics are then soft, and not fireflies or missing.
#define CAUSTIC_ALPHA 0.25f
// An unlit surface is visible only to paths whose `spread` is below this, so it lights nothing.
#define UNLIT_SPREAD 0.02f

// The light sampling strategies, as bits. FROM_BEHIND gives those for the far side of a transmissive surface.
#define FROM_PANORAMA 1u
#define FROM_EMITTERS 2u
#define FROM_PUNCTUAL 4u
#define FROM_BEHIND(strategies) ((strategies) << 2)

// What shading a path gives, besides its changes to the path.
typedef struct {
    vbool goes_on; // whether the path has a next ray
    uint shadow_ray_count;
} Shaded;

INLINE vfloat3 attenuated(vfloat3 light, vfloat3 absorption, vfloat distance) {
    vbool absorbs = largest3(absorption) > 0.0f;
    if (!built_for(TRANSMISSION) || !any_lane(absorbs)) return light;
    absorption = absorption * -distance;
    return where(absorbs,
                 light *
                     vec3(power_of_two(absorption.x), power_of_two(absorption.y), power_of_two(absorption.z)),
                 light);
}

// The absorption that a ray meets if it leaves a surface on this `side`: 1 for the side that was hit, or -1.
INLINE vfloat3 absorption_on(vfloat side, PATH_SPACE const Path *path, const HitPoint *at,
                             const Surface *surface) {
    if (!at->material->solid) return path->absorption;
    return where(side > 0.0f, path->absorption,
                 where(surface->front, load3(at->material->absorption), splat3(0.0f)));
}

// Adds light that the path's own ray has found, in the lanes where it `counts`.
INLINE void add_light(PATH_SPACE Path *path, __global const Params *params, vbool counts, vfloat3 light) {
    light = clamped(light * path->throughput, clamp_after(params, path->bounce));
    path->radiance = where(counts, path->radiance + light, path->radiance);
}

INLINE void add_emission(const Scene *scene, __global const Params *params, PATH_SPACE Path *path,
                         const HitPoint *at, vbool front) {
    vfloat3 emission = load3(at->material->emission);
    vbool emits = largest3(emission) > 0.0f && (front || at->material->double_sided != 0);
    if (!built_for(EMITTERS) || !any_lane(emits)) return;
    emission = emission * read_map(at, EMISSION_MAP).rgb;
    __global const Detail *details = SECTION(Detail, at->geometry, at->geometry->details);
    vuint emitter = gather_word(&details->emitter, at->entry * WORDS_IN(Detail));
    vfloat density = 0.0f;
    FOR_LANES(lane, emits && scene->emitter_count != 0 && path->density < FAR && emitter != NONE &&
                        largest3(emission) > 0.0f) {
        set_lane(&density, lane,
                 emitter_density(scene, lane_of(emitter, lane), lane_of(path->source, lane),
                                 lane_of(path->normal, lane), lane_of(path->ray.direction, lane),
                                 lane_of(path->travelled, lane)));
    }
    add_light(path, params, emits, emission * mis_weight(path->density, density));
}

// Next-event estimation: one shadow ray for each strategy. Returns how many it has written.
INLINE uint sample_lights(const Scene *scene, __global const Params *params, PATH_SPACE Path *path,
                          vbool may_bounce, const HitPoint *at, const Surface *surface, const Bsdf *bsdf,
                          PATH_SPACE ShadowRay *shadow_rays) {
    uint step = first_lane(path->step), dimension = PIXEL_DIMENSIONS + step * BOUNCE_DIMENSIONS + FOR_LIGHT;
    uint strategies =
        (scene->punctual_count ? FROM_PUNCTUAL : 0) | (scene->emitter_count ? FROM_EMITTERS : 0);
    vbool transmits = false;
    if (built_for(TRANSMISSION)) {
        transmits = has_lobe(bsdf, GLASS_LOBE) || (has_lobe(bsdf, THIN_LOBE) && !bsdf->pass_through);
        if (any_lane(transmits)) strategies |= FROM_BEHIND(strategies);
    }
    if (scene->panorama_sampled) strategies |= FROM_PANORAMA;
    vfloat u = sample_1d(path->sampler, dimension), v = sample_1d(path->sampler, dimension + 1);
    uint count = 0;
    for (; strategies; strategies &= strategies - 1) {
        uint strategy = strategies & (0u - strategies);
        bool is_punctual = (strategy & (FROM_PUNCTUAL | FROM_BEHIND(FROM_PUNCTUAL))) != 0,
             is_behind = strategy > FROM_PUNCTUAL;
        vbool wanted = may_bounce && (is_punctual || !is_sharp(bsdf)) && (!is_behind || transmits);
        if (!any_lane(wanted)) continue;
        vfloat side = is_behind ? -1.0f : 1.0f, min_alpha = 0.0f;
        vfloat3 origin = surface->point + surface->normal * (side * surface->margin);
        LightSample sample;
        if (built_for(PANORAMA) && strategy == FROM_PANORAMA) {
            sample = sample_panorama(scene, u, v);
            side = flip1(1.0f, dot3(sample.incoming, surface->normal));
            origin = surface->point + surface->normal * (side * surface->margin);
        } else if (built_for(EMITTERS) && !is_punctual) {
            sample = sample_emitters(scene, wanted, origin, bsdf->normal * side, u, v);
        } else {
            sample = sample_punctual_lights(scene, origin, bsdf->normal * side, u, v);
            min_alpha = max1(path->spread, scene->frame->punctual_alpha);
        }
        wanted = wanted && sample.density > 0.0f && side * dot3(sample.incoming, surface->normal) > 0.0f;
        if (!any_lane(wanted)) continue;
        Scattering share = scattering(bsdf, sample.incoming, min_alpha);
        vfloat3 light = sample.light * share.value * mis_weight(sample.density, share.density);
        wanted = wanted && largest3(light) > 0.0f;
        if (!any_lane(wanted)) continue;
        if (built_for(SHADOWS) && step == 0)
            path->unshadowed += where(wanted && is_from_catcher(path), sum3(light), 0.0f);
        if (built_for(TRANSMISSION)) {
            vfloat3 absorption =
                where(sample.limit < FAR, absorption_on(side, path, at, surface), splat3(0.0f));
            light = attenuated(light, absorption, dot3(sample.to_light, sample.incoming));
        }
        PATH_SPACE ShadowRay *shadow = shadow_rays + count++;
        shadow->ray.origin = origin, shadow->ray.direction = sample.to_light;
        shadow->ray.limit = where(wanted, sample.limit, 0.0f);
        shadow->light = light * path->throughput;
        shadow->salt = 32 * step + strategy;
        shadow->clamp = clamp_after(params, path->bounce + 1u);
    }
    return count;
}

// Samples the path's next direction, and applies Russian roulette. Returns whether the path continues.
INLINE vbool scatter(PATH_SPACE Path *path, vbool may_bounce, const HitPoint *at, const Surface *surface,
                     const Bsdf *bsdf) {
    uint step = first_lane(path->step), dimension = PIXEL_DIMENSIONS + step * BOUNCE_DIMENSIONS;
    vfloat pick = sample_1d(path->sampler, dimension + FOR_ROULETTE), side = -1.0f;
    vuint lobe = choose_lobe(bsdf, &pick);
    vbool turns = true, goes_on = false;
    if (built_for(TRANSMISSION) && any_lane(bsdf->pass_through)) {
        // Shadow rays pass through here too, so such a path keeps the MIS state of its last real bounce.
        goes_on = lobe == THIN_LOBE && bsdf->pass_through, turns = !goes_on;
        path->throughput =
            where(turns, path->throughput, path->throughput * bsdf->thin * (1.0f / bsdf->chance[THIN_LOBE]));
    }
    if (any_lane(turns && may_bounce)) {
        vfloat u = sample_1d(path->sampler, dimension + FOR_DIRECTION),
               v = sample_1d(path->sampler, dimension + FOR_DIRECTION + 1);
        vfloat3 direction;
        vbool is_valid = sample_lobe(bsdf, lobe, u, v, &pick, &direction);
        Scattering share = scattering(bsdf, direction, 0.0f);
        goes_on = goes_on || (turns && may_bounce && is_valid && share.density > 0.0f);
        vfloat3 weight = built_for(SPECULAR) ? share.value * (1.0f / share.density) : bsdf->diffuse;
        path->throughput = where(turns, path->throughput * weight, path->throughput);
        path->ray.direction = where(turns, direction, path->ray.direction);
        side = where(turns, flip1(1.0f, dot3(direction, surface->normal)), side);
        if (built_for(TRANSMISSION))
            path->absorption = where(turns, absorption_on(side, path, at, surface), path->absorption);
        path->density = where(turns, where(is_sharp(bsdf), FAR, share.density), path->density);
        if (built_for(SPECULAR)) {
            path->spread = where(turns, max1(path->spread, CAUSTIC_ALPHA / sqrt1(max1(path->density, 1.0f))),
                                 path->spread);
        }
        path->normal = where(turns, bsdf->normal * side, path->normal);
        path->travelled = where(turns, 0.0f, path->travelled);
        path->bounce += where(turns, 1u, 0u);
    }
    path->ray.origin = surface->point + surface->normal * (side * surface->margin), path->ray.limit = FAR;
    path->source = where(turns, path->ray.origin, path->source);
    path->step = step + 1;
    if (step == 0) return goes_on;

    vfloat survival = survival_of(largest3(path->throughput), step);
    path->throughput = path->throughput * (1.0f / survival);
    return goes_on && pick < survival;
}

// The light that the path's ray finds if it hits nothing, with its MIS weight.
INLINE vfloat3 weighted_environment(const Scene *scene, PATH_SPACE const Path *path,
                                    EnvironmentLight environment) {
    return scene->panorama_sampled ? environment.radiance * mis_weight(path->density, environment.density)
                                   : environment.radiance;
}

INLINE bool has_aovs(PATH_SPACE const Path *path) {
    return built_for(TRANSPARENT | LAYERS | SHADOWS) && first_lane(path->step) == 0;
}

// Shades a path whose ray has been traced. It fills in `aovs` if has_aovs held before.
INLINE Shaded shade(const Scene *scene, __global const Params *params, PATH_SPACE Path *path,
                    PATH_SPACE Aovs *aovs, PATH_SPACE ShadowRay *shadow_rays) {
    Shaded shaded = {false, 0};
    Hit hit = path->hit;
    bool is_first = has_aovs(path);
    if (is_first) {
        aovs->albedo = aovs->normal = aovs->behind = splat3(0.0f);
        aovs->coverage = 0.0f, aovs->depth = NO_DEPTH;
    }
    if (first_lane(hit.triangle) == NONE) {
        if (is_first && (params->features & TRANSPARENT)) return shaded;
        EnvironmentLight environment = environment_light(scene, path->ray.direction);
        if (is_first) aovs->albedo = at_most3(environment.radiance, 1.0f);
        add_light(path, params, true, weighted_environment(scene, path, environment));
        return shaded;
    }
    HitPoint at = hit_point_at(scene, hit);
    Surface surface = surface_at(&at, path->ray.direction);
    path->throughput = attenuated(path->throughput, path->absorption, hit.t), path->travelled += hit.t;
    add_emission(scene, params, path, &at, surface.front);

    Bsdf bsdf;
    vbool scatters = make_bsdf(&bsdf, &at, &surface, -path->ray.direction);
    bool catches = built_for(SHADOWS) && is_first && at.material->shading == SHADOW_CATCHER;
    if (is_first) aovs->normal = bsdf.normal, aovs->albedo = at_most3(bsdf.albedo, 1.0f);
    if (catches) {
        path->unshadowed = 0.0f;
        aovs->behind = environment_light(scene, path->ray.direction).radiance;
    } else if (is_first) {
        __global const View *view = &scene->frame->view;
        aovs->coverage = 1.0f,
        aovs->depth = view->znear + hit.t * dot3(path->ray.direction, load3(view->forward));
    }
    if (built_for(SPECULAR) && at.material->shading == UNLIT) {
        add_light(path, params, path->spread < UNLIT_SPREAD, bsdf.tint);
        return shaded;
    }
    if (!any_lane(scatters)) return shaded;
    vbool may_bounce = scatters && path->bounce < params->bounces;
    shaded.shadow_ray_count =
        sample_lights(scene, params, path, may_bounce, &at, &surface, &bsdf, shadow_rays);
    shaded.goes_on = scatter(path, may_bounce, &at, &surface, &bsdf) && scatters;
    if (catches) {
        vfloat3 light = weighted_environment(scene, path, environment_light(scene, path->ray.direction));
        path->unshadowed += where(shaded.goes_on, sum3(light * path->throughput), 0.0f);
    }
    return shaded;
}
