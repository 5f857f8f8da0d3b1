// Traces a batch of rays in turns, with AVX2. It finds the same hits as trace_prepared.
//
// A ray that is traced alone spends most of its time waiting: for memory, and after mispredicted branches.
// Here each ray has its own stack, and waits in a queue for the kind of entry that is on top: a node, a leaf
// or an instance. A loop over one queue has almost no branches, and the CPU works on several rays at once.
#pragma once

#include "lane_order.h"

class InterleavedTracer {
  public:
    explicit InterleavedTracer(const Scene *of_scene) : scene(*of_scene) {}

    template <bool SHADOW_RAYS> void trace(RayQuery *batch, uint count) {
        queries = batch;
        start(count);
        while (nodes.count + leaves.count + instances.count > 0) {
            enter_instances();
            visit_nodes<SHADOW_RAYS>();
            requeue(nodes);
            take_hits<SHADOW_RAYS>(visit_leaves());
            requeue(leaves);
        }
    }

  private:
    // A stack entry is a child of a node. This spare bit of its index marks those within an instance.
    static constexpr uint IN_INSTANCE = IN_FRAME << 1;
    static constexpr uint INDEX = IN_INSTANCE - 1;
    // The entry at the bottom of each stack. No queue takes it.
    static constexpr uint DONE = TAG_LEAF | TAG_INSTANCE;
    // A stack has room for DONE, and for eight entries to be written at its top. It takes an odd number of
    // cache lines, so that the stacks do not all compete for the same few places in the cache.
    static constexpr uint STACK_STRIDE = ((1 + STACK_SIZE + 8 + 15) / 16 | 1) * 16;
    static_assert(BATCH_RAYS * STACK_STRIDE <= UINT16_MAX, "a cursor must hold any index of `stacks`");
    static_assert((BATCH_RAYS & (BATCH_RAYS - 1)) == 0, "one bit must tell a ray's two local rays apart");

    // A ray in the coordinates of the world, or of the instance that it has entered last.
    struct alignas(64) LocalRay {
        PreparedRay prepared;
        float nearest; // the distance of its hit so far
        float reach;   // beyond which boxes are skipped
        uint instance;
    };

    struct Cursor {
        uint16_t top;       // the index in `stacks` of the ray's top entry
        uint16_t local_ray; // the index in `local_rays` for that entry
    };

    // The arrays have room for eight items to be written at their ends.
    struct Queue {
        uint count = 0;
        Cursor cursors[BATCH_RAYS + 8];
        uint entries[BATCH_RAYS + 8]; // a copy of each ray's top entry
    };

    // A leaf in which a ray has hit something.
    struct LeafHit {
        PacketHits hits;
        uint packet;
        uint place; // in `leaves`
    };

    const Scene scene;
    RayQuery *queries = nullptr;
    // First those in the world, then those in instances, both in the order of `queries`.
    LocalRay local_rays[2 * BATCH_RAYS];
    alignas(64) uint stacks[BATCH_RAYS * STACK_STRIDE];
    // For each entry of `stacks`, the bits of the distance at which the ray enters its box. They are ordered
    // as the distances are, but the lowest three are arbitrary. Shadow rays have none.
    alignas(64) uint distances[BATCH_RAYS * STACK_STRIDE];
    Queue nodes, leaves, instances;
    LeafHit leaf_hits[BATCH_RAYS];

    static MEMBER Cursor cursor_at(uint top, uint local_ray) {
        return {static_cast<uint16_t>(top), static_cast<uint16_t>(local_ray)};
    }

    MEMBER void set_top(Queue &queue, size_t place, size_t top) {
        queue.cursors[place].top = static_cast<uint16_t>(top);
        queue.entries[place] = stacks[top];
    }

    // Puts every ray in `nodes`, at the root.
    NOT_INLINED void start(uint count) {
        for (uint first = 0; first < count; first += GROUP_PATHS) {
            PreparedRay *to[GROUP_PATHS];
            for (uint lane = 0; lane < GROUP_PATHS; lane++) to[lane] = &local_rays[first + lane].prepared;
            wide::PreparedRay prepared;
            wide::prepare_ray(&prepared, load_rays(queries + first, count - first));
            store_group(to, &prepared);
        }
        for (uint ray = 0; ray < count; ray++) {
            float limit = queries[ray].ray->limit;
            // Copying the result of no_hit would stall, because GCC builds it in memory first.
            Hit &hit = queries[ray].hit;
            hit.t = limit, hit.weight[0] = hit.weight[1] = 0.0f, hit.triangle = hit.instance = NONE;
            local_rays[ray].nearest = local_rays[ray].reach = limit;
            local_rays[ray].instance = NONE;
            uint top = ray * STACK_STRIDE;
            stacks[top++] = DONE;
            // A frame's moving geometry has its own BVH, which comes before the static root, node 0.
            if (built_for(MOTION) && scene.root != 0) {
                stacks[top] = 0;
                distances[top++] = 0;
            }
            nodes.cursors[ray] = cursor_at(top, ray);
            nodes.entries[ray] = scene.root;
        }
        nodes.count = count;
    }

    // Adds the lanes of the mask `lanes` to a queue that has `count` rays.
    static MEMBER void append(Queue &queue, uint &count, wide::vuint cursors, wide::vuint entries,
                              uint lanes) {
        wide::vuint order = wide::packing_order(wide::ASCENDING, lanes);
        wide::store_words(queue.cursors + count, wide::permute(cursors, order));
        wide::store_words(queue.entries + count, wide::permute(entries, order));
        count += wide::count_bits(lanes);
    }

    // Moves each ray of a queue to the queue for its top entry, which may be the same one.
    NOT_INLINED void requeue(Queue &queue) {
        uint count = queue.count;
        queue.count = 0;
        wide::store_words(queue.entries + count, DONE);
        // Local copies stay in registers.
        uint node_count = nodes.count, leaf_count = leaves.count, instance_count = instances.count;
        for (uint first = 0; first < count; first += 8) {
            wide::vuint entries = wide::load_words(queue.entries + first);
            // Choose between the ray's two local rays. Their index is the high half of a cursor.
            constexpr uint SECOND = BATCH_RAYS << 16;
            wide::vuint cursors = wide::load_words(queue.cursors + first) & ~SECOND;
            cursors = wide::where((entries & IN_INSTANCE) == 0u, cursors, cursors | SECOND);
            uint leaf_tags = wide::sign_bits(entries), instance_tags = wide::sign_bits(entries << 1);
            append(nodes, node_count, cursors, entries, 0xff & ~(leaf_tags | instance_tags));
            append(leaves, leaf_count, cursors, entries, leaf_tags & ~instance_tags);
            append(instances, instance_count, cursors, entries, instance_tags & ~leaf_tags);
        }
        nodes.count = node_count, leaves.count = leaf_count, instances.count = instance_count;
    }

    // Moves the rays of `instances` to the roots of their meshes.
    NOT_INLINED void enter_instances() {
        uint count = instances.count;
        instances.count = 0;
        for (uint place = 0; place < count; place++) {
            uint ray = instances.cursors[place].local_ray;
            LocalRay &local = local_rays[BATCH_RAYS + ray];
            local.nearest = local_rays[ray].nearest, local.reach = local_rays[ray].reach;
            local.instance = instances.entries[place] & INDEX;
            nodes.cursors[nodes.count] = cursor_at(instances.cursors[place].top, BATCH_RAYS + ray);
            nodes.entries[nodes.count++] = instance_at(&scene, local.instance)->root | IN_INSTANCE;
        }
        for (uint first = 0; first < count; first += GROUP_PATHS) {
            const Ray *in_world[GROUP_PATHS];
            const uint *matrices[GROUP_PATHS];
            PreparedRay *to[GROUP_PATHS];
            for (uint lane = 0; lane < GROUP_PATHS; lane++) {
                // Spare lanes repeat the last ray.
                uint place = first + lane < count ? first + lane : count - 1;
                uint ray = instances.cursors[place].local_ray;
                in_world[lane] = queries[ray].ray;
                matrices[lane] = WORDS(instance_at(&scene, instances.entries[place] & INDEX)->to_object);
                to[lane] = &local_rays[BATCH_RAYS + ray].prepared;
            }
            wide::Ray rays;
            load_group(&rays, in_world);
            wide::vuint cells[12];
            wide::load_lanes(cells, matrices, 12);
            wide::PreparedRay prepared;
            wide::prepare_ray(&prepared, wide::map_ray(cells, rays));
            store_group(to, &prepared);
        }
    }

    // Replaces the top entry of each ray of `nodes` with the children that the ray enters.
    template <bool SHADOW_RAYS> NOT_INLINED void visit_nodes() {
        for (size_t place = 0, count = nodes.count; place < count; place++) {
            const Node *node = node_at(&scene, nodes.entries[place] & INDEX);
            const LocalRay &ray = local_rays[nodes.cursors[place].local_ray];
            size_t top = nodes.cursors[place].top;
            Spans spans = cross_boxes(node, &ray.prepared, ray.reach);
            wide::vbool enters = wide::vfloat(spans.enter.v) <= wide::vfloat(spans.leave.v);
            uint lanes = wide::lane_mask(enters);
            wide::vuint order;
            if (SHADOW_RAYS) {
                // This is trace_prepared's order, so that the light through several sheets rounds alike.
                order = wide::packing_order(wide::LOWEST_LAST, lanes);
            } else {
                // The nearest child goes on top. The keys of those that are missed are negative.
                wide::vuint keys = (wide::as_uint(spans.enter.v) & ~7u) | wide::lane_numbers();
                order = wide::sort_descending(keys | wide::as_uint((!enters).v));
                wide::store_words(distances + top, order);
            }
            wide::vuint children = wide::permute(wide::load_words(node->child), order);
            wide::store_words(stacks + top, children | (wide::vuint(nodes.entries[place]) & IN_INSTANCE));
            set_top(nodes, place, top + wide::count_bits(lanes) - 1);
        }
    }

    // Pops the top entry of each ray of `leaves`, and tests its triangles. Returns the number of `leaf_hits`.
    NOT_INLINED size_t visit_leaves() {
        // A large scene's packets are seldom in the cache, and this fetches many at once.
        for (size_t place = 0, count = leaves.count; place < count; place++) {
            auto packet = reinterpret_cast<const char *>(packet_at(&scene, leaves.entries[place] & INDEX));
            for (size_t at = 0; at < sizeof(Packet); at += 64) _mm_prefetch(packet + at, _MM_HINT_T0);
        }
        size_t hit_count = 0;
        for (size_t place = 0, count = leaves.count; place < count; place++) {
            const LocalRay &ray = local_rays[leaves.cursors[place].local_ray];
            uint packet = leaves.entries[place] & INDEX;
            Crossings crossings;
            cross_triangles(&crossings, packet_at(&scene, packet), &ray.prepared.frame);
            // The next leaf overwrites this if nothing is hit.
            LeafHit &found = leaf_hits[hit_count];
            measure_hits(&found.hits, &crossings, &ray.prepared.frame, ray.nearest);
            found.packet = packet, found.place = static_cast<uint>(place);
            hit_count += found.hits.lanes != 0;
            set_top(leaves, place, leaves.cursors[place].top - 1u);
        }
        return hit_count;
    }

    // Offers `leaf_hits` to their rays. A shadow ray that accepts one is done, and any other is shortened.
    template <bool SHADOW_RAYS> NOT_INLINED void take_hits(size_t hit_count) {
        for (const LeafHit *found = leaf_hits; found < leaf_hits + hit_count; found++) {
            Cursor cursor = leaves.cursors[found->place];
            uint ray = cursor.local_ray % BATCH_RAYS;
            RayQuery &query = queries[ray];
            if (!accept_hits(&scene, &query.hit, &found->hits, found->packet,
                             local_rays[cursor.local_ray].instance, kind_of<SHADOW_RAYS>(query),
                             &query.alpha_test)) {
                continue;
            }
            if (SHADOW_RAYS) {
                leaves.entries[found->place] = DONE;
                continue;
            }
            float nearest = query.hit.t, reach = nearest * CULLING_FACTOR;
            local_rays[ray].nearest = local_rays[BATCH_RAYS + ray].nearest = nearest;
            local_rays[ray].reach = local_rays[BATCH_RAYS + ray].reach = reach;
            set_top(leaves, found->place, cull(ray * STACK_STRIDE + 1, cursor.top, reach));
        }
    }

    // Removes the stack entries from `first` to `top` that start beyond `reach`. Returns the new top.
    MEMBER uint cull(uint first, uint top, float reach) {
        uint end = first;
        wide::vuint farthest = as_uint(reach) | 7u;
        do {
            wide::vuint entries = wide::load_words(stacks + first);
            wide::vuint starts = wide::load_words(distances + first);
            uint kept = _bzhi_u32(wide::lane_mask(farthest >= starts), top + 1 - first);
            wide::vuint order = wide::packing_order(wide::ASCENDING, kept);
            wide::store_words(stacks + end, wide::permute(entries, order));
            wide::store_words(distances + end, wide::permute(starts, order));
            end += wide::count_bits(kept);
            first += 8;
        } while (first <= top);
        return end - 1;
    }
};
