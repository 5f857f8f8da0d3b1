// Takes a pool of paths through the stages together. Each ray is traced alone. Paths that have hit the same
// material are then shaded as a group, one in each lane of the CPU's vectors.
#pragma once

using namespace single;

constexpr uint POOL_PATHS = 512;
constexpr uint GROUP_PATHS = 8;
// A smaller group is quicker to shade one path at a time.
constexpr uint FEWEST_IN_VECTORS = 3;
// The most groups that are filling up at once.
constexpr uint OPEN_GROUPS = 32;

// The trace and shadow stages, for rays that have been prepared while they were shaded.
OUTLINE void trace_alone(const Scene *scene, Path *path, const PreparedRay *prepared) {
    AlphaTest alpha_test = alpha_test_of(path);
    path->hit = trace_prepared(scene, &path->ray, prepared, ray_kind_of(path), &alpha_test);
}

OUTLINE void add_unless_shadowed(const Scene *scene, Path *path, const ShadowRay *shadow,
                                 const PreparedRay *prepared) {
    AlphaTest alpha_test = alpha_test_for(path->sampler, shadow->salt, shadow->ray.direction);
    if (trace_prepared(scene, &shadow->ray, prepared, SHADOW_RAY, &alpha_test).triangle == NONE) {
        add_shadow_ray(path, shadow, &alpha_test);
    }
}

#ifdef HAS_WIDE_SHADING
// A struct of varying values has the same fields as that of a single path, each of one word. These copy
// between the two, for a pointer in each lane.
template <typename Wide, typename Single> INLINE void load_group(Wide *to, Single *const *from) {
    static_assert(sizeof(Wide) == GROUP_PATHS * sizeof(Single));
    wide::load_lanes(reinterpret_cast<wide::vuint *>(to), reinterpret_cast<const uint *const *>(from),
                     WORDS_IN(Single));
}

template <typename Wide, typename Single> INLINE void store_group(Single *const *to, const Wide *from) {
    static_assert(sizeof(Wide) == GROUP_PATHS * sizeof(Single));
    wide::store_lanes(reinterpret_cast<uint *const *>(to), reinterpret_cast<const wide::vuint *>(from),
                      WORDS_IN(Single));
}

template <typename Wide, typename Single> INLINE void store_in_row(Single *first, const Wide *from) {
    Single *to[GROUP_PATHS];
    for (uint lane = 0; lane < GROUP_PATHS; lane++) to[lane] = first + lane;
    store_group(to, from);
}
#endif

class PathPool {
  public:
    // The rays that have been traced, without shadow rays.
    uint rays = 0;

    PathPool(const Scene *of_scene, const Params *of_job) : scene(of_scene), params(of_job) {}

    // Adds the paths of a pixel. They have all been added to `sums` after the next call of `finish`.
    void add(SampleRange range, Sums *sums) {
        for (uint sample = range.sample; sample < range.end; sample += GROUP_PATHS) {
            if (count + GROUP_PATHS > POOL_PATHS) finish();
            uint added = range.end - sample < GROUP_PATHS ? range.end - sample : GROUP_PATHS;
#ifdef HAS_WIDE_SHADING
            wide::Path group = {};
            wide::generate(scene->frame, params, &group, range.x, range.y, wide::lane_numbers() + sample);
            store_in_row(paths + count, &group);
            wide::PreparedRay first_rays;
            wide::prepare_ray(&first_rays, group.ray);
            store_in_row(prepared + count, &first_rays);
#else
            for (uint at = 0; at < added; at++) {
                generate(scene->frame, params, paths + count + at, range.x, range.y, sample + at);
                prepare_ray(prepared + count + at, paths[count + at].ray);
            }
#endif
            for (uint at = 0; at < added; at++) samples[count++] = {sums, sample + at};
        }
    }

    // Follows all paths to their ends, and empties the pool.
    void finish() {
        for (uint index = 0; index < count; index++) active[index] = paths + index;
        for (uint left = count; left > 0; left = survivors) {
            rays += left;
            // A path that goes on is put back in a place that has been read.
            survivors = 0;
            for (uint index = 0; index < left; index++) {
                Path *path = active[index];
                trace_alone(scene, path, prepared + (path - paths));
                add_to_group(path);
            }
            shade_all_groups();
        }
        for (uint index = 0; index < count; index++) {
            add_sample(samples[index].sums, params, paths + index, aovs + index, samples[index].number);
        }
        count = 0;
    }

  private:
    struct Sample {
        Sums *sums;
        uint number;
    };
    struct Group {
        uint64_t key;
        uint size;
        Path *paths[GROUP_PATHS];
    };

    const Scene *scene;
    const Params *params;
    uint count = 0, survivors = 0;
    Path paths[POOL_PATHS];
    PreparedRay prepared[POOL_PATHS];
    Aovs aovs[POOL_PATHS];
    Sample samples[POOL_PATHS];
    Path *active[POOL_PATHS];
    Group groups[OPEN_GROUPS] = {};

    // Hits may be shaded together if they have the same key; see HitPoint.
    uint64_t key_of(const Hit &hit) const {
        if (hit.triangle == NONE) return 0;
        uint places =
            (hit.instance == NONE ? 1 : 2 + is_in_frame(hit.instance)) + 4 * is_in_frame(hit.triangle / 8);
        return static_cast<uint64_t>(material_of(scene, hit.triangle) & ~SMOOTH) << 3 | places;
    }

    void add_to_group(Path *path) {
#ifdef HAS_WIDE_SHADING
        uint64_t key = key_of(path->hit);
        // Keys that share a group take turns in it.
        Group &group = groups[((key >> 3) * 2 + (key & 7)) % OPEN_GROUPS];
        if (group.key != key && group.size > 0) shade_group(group);
        group.key = key;
        group.paths[group.size++] = path;
        if (group.size == GROUP_PATHS) shade_group(group);
#else
        shade_alone(path);
#endif
    }

    void shade_all_groups() {
        for (Group &group : groups) {
            if (group.size > 0) shade_group(group);
        }
    }

    void shade_group(Group &group) {
#ifdef HAS_WIDE_SHADING
        if (group.size >= FEWEST_IN_VECTORS) return shade_in_vectors(group);
#endif
        for (uint at = 0; at < group.size; at++) shade_alone(group.paths[at]);
        group.size = 0;
    }

    NOT_INLINED void shade_alone(Path *path) {
        ShadowRay shadow_rays[MAX_SHADOW_RAYS];
        Shaded shaded = shade(scene, params, path, aovs + (path - paths), shadow_rays);
        for (uint index = 0; index < shaded.shadow_ray_count; index++) {
            PreparedRay shadow;
            prepare_ray(&shadow, shadow_rays[index].ray);
            add_unless_shadowed(scene, path, shadow_rays + index, &shadow);
        }
        if (!shaded.goes_on) return;
        prepare_ray(prepared + (path - paths), path->ray);
        active[survivors++] = path;
    }

#ifdef HAS_WIDE_SHADING
    // Stores each lane in its path's entry of an array.
    template <typename Wide, typename Single>
    MEMBER void store_for_group(Single *array, const Group &group, const Wide *from) {
        Single *to[GROUP_PATHS];
        for (uint lane = 0; lane < GROUP_PATHS; lane++) to[lane] = array + (group.paths[lane] - paths);
        store_group(to, from);
    }

    NOT_INLINED void shade_in_vectors(Group &group) {
        // Spare lanes repeat the first path, and so write the same back.
        for (uint lane = group.size; lane < GROUP_PATHS; lane++) group.paths[lane] = group.paths[0];
        wide::Path path;
        load_group(&path, group.paths);
        bool has_aovs = wide::has_aovs(&path);
        wide::Aovs first_hits;
        wide::ShadowRay shadow_rays[MAX_SHADOW_RAYS];
        wide::Shaded shaded = wide::shade(scene, params, &path, &first_hits, shadow_rays);
        store_group(group.paths, &path);
        if (has_aovs) store_for_group(aovs, group, &first_hits);
        wide::PreparedRay next_rays;
        if (wide::any_lane(shaded.goes_on)) {
            wide::prepare_ray(&next_rays, path.ray);
            store_for_group(prepared, group, &next_rays);
        }
        uint in_use = (1u << group.size) - 1;
        for (uint index = 0; index < shaded.shadow_ray_count; index++) {
            ShadowRay each[GROUP_PATHS];
            store_in_row(each, shadow_rays + index);
            PreparedRay each_prepared[GROUP_PATHS];
            wide::prepare_ray(&next_rays, shadow_rays[index].ray);
            store_in_row(each_prepared, &next_rays);
            for (uint lanes = in_use & wide::lane_mask(shadow_rays[index].ray.limit > 0.0f); lanes;
                 lanes &= lanes - 1) {
                uint lane = lowest_bit(lanes);
                add_unless_shadowed(scene, group.paths[lane], each + lane, each_prepared + lane);
            }
        }
        for (uint lanes = in_use & wide::lane_mask(shaded.goes_on); lanes; lanes &= lanes - 1) {
            active[survivors++] = group.paths[lowest_bit(lanes)];
        }
        group.size = 0;
    }
#endif
};
