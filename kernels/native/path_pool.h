// Takes a pool of paths through the stages together. Their rays are traced in batches. Paths that have hit
// the same material are then shaded as a group, one in each lane of the CPU's vectors.
#pragma once

constexpr uint POOL_PATHS = 512;
// A smaller group is quicker to shade one path at a time.
constexpr uint FEWEST_IN_VECTORS = 3;
// The most groups that are filling up at once.
constexpr uint OPEN_GROUPS = 32;

class PathPool {
  public:
    // The rays that have been traced, without shadow rays.
    uint rays = 0;

    PathPool(const Scene *of_scene, const Params *of_job)
        : scene(of_scene), params(of_job), tracer(of_scene), shadows(&tracer) {}

    // Adds the paths of a pixel. They have all been added to `sums` after the next call of `finish`.
    void add(SampleRange range, Sums *sums) {
        for (uint sample = range.sample; sample < range.end; sample += GROUP_PATHS) {
            if (count + GROUP_PATHS > POOL_PATHS) finish();
            uint added = range.end - sample < GROUP_PATHS ? range.end - sample : GROUP_PATHS;
#ifdef HAS_WIDE_SHADING
            wide::Path group = {};
            wide::generate(scene->frame, params, &group, range.x, range.y, wide::lane_numbers() + sample);
            store_in_row(paths + count, &group);
#else
            for (uint at = 0; at < added; at++) {
                generate(scene->frame, params, paths + count + at, range.x, range.y, sample + at);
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
            for (uint first = 0; first < left; first += BATCH_RAYS) {
                uint size = left - first < BATCH_RAYS ? left - first : BATCH_RAYS;
                trace_batch(active + first, size);
                for (uint at = 0; at < size; at++) add_to_group(active[first + at]);
            }
            shade_all_groups();
            shadows.flush();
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
    Aovs aovs[POOL_PATHS];
    Sample samples[POOL_PATHS];
    Path *active[POOL_PATHS];
    Group groups[OPEN_GROUPS] = {};
    Tracer tracer;
    ShadowQueue shadows;

    // The trace stage.
    NOT_INLINED void trace_batch(Path *const *batch, uint size) {
        RayQuery queries[BATCH_RAYS];
        for (uint at = 0; at < size; at++) {
            queries[at].ray = &batch[at]->ray;
            queries[at].kind = ray_kind_of(batch[at]);
            // A build without cut-outs never reads it.
            if (built_for(CUTOUTS)) queries[at].alpha_test = alpha_test_of(batch[at]);
        }
        // A pixel's camera rays take the same branches, so they are quicker one after the other.
        if (batch[0]->step == 0) SerialTracer(scene).trace<false>(queries, size);
        else tracer.trace<false>(queries, size);
        for (uint at = 0; at < size; at++) batch[at]->hit = queries[at].hit;
    }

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
        for (uint index = 0; index < shaded.shadow_ray_count; index++) shadows.add(path, shadow_rays[index]);
        if (shaded.goes_on) active[survivors++] = path;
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
        uint in_use = (1u << group.size) - 1;
        for (uint index = 0; index < shaded.shadow_ray_count; index++) {
            uint lanes = in_use & wide::lane_mask(shadow_rays[index].ray.limit > 0.0f);
            shadows.add_group(group.paths, shadow_rays[index], lanes);
        }
        for (uint lanes = in_use & wide::lane_mask(shaded.goes_on); lanes; lanes &= lanes - 1) {
            active[survivors++] = group.paths[lowest_bit(lanes)];
        }
        group.size = 0;
    }
#endif
};
