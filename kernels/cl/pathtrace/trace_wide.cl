// Traversal that tests all eight boxes of a node, or all eight triangles of a packet, at once.

// Each level stacks at most 7 entries.
#define STACK_SIZE (2 * MAX_LEVELS * 7 + 2)

#define ENTER(k) \
    fma8(load8(node->bounds[ray->enter_row[k]]), splat8(ray->enter_scale[k]), splat8(ray->enter_offset[k]))
#define LEAVE(k) \
    fma8(load8(node->bounds[ray->enter_row[k] ^ 1]), splat8(ray->leave_scale[k]), \
         splat8(ray->leave_offset[k]))

// The distances between which a ray is inside each child's box. It misses those where enter > leave.
typedef struct {
    float8 enter, leave;
} Spans;

INLINE Spans cross_boxes(__global const Node *node, const PreparedRay *ray, float limit) {
    Spans spans = {max8(max8(ENTER(0), ENTER(1)), max8(ENTER(2), splat8(0.0f))),
                   min8(min8(LEAVE(0), LEAVE(1)), min8(LEAVE(2), splat8(limit)))};
    return spans;
}

// Returns a bit for each child that the ray enters before `limit`, and stores the entry distances.
INLINE uint hit_boxes(__global const Node *node, const PreparedRay *ray, float limit, float *entries) {
    Spans spans = cross_boxes(node, ray, limit);
    store8(spans.enter, entries);
    return lanes8(spans.enter <= spans.leave);
}

// Where a ray crosses the planes of a packet's triangles.
typedef struct {
    float8 u, v, w; // the corners' weights, not yet divided by their sum
    float8 az, bz, cz;
    uint inside; // a bit for each triangle that it crosses within its edges
} Crossings;

#define RELATIVE(c, k) (load8(packet->corner[c][frame->axis[k]]) - splat8(frame->origin[k]))
#define SHEARED(c, k, depth) fma8(depth, splat8(frame->shear[k]), RELATIVE(c, k))

INLINE void cross_triangles(Crossings *c, __global const Packet *packet, const RayFrame *frame) {
    c->az = RELATIVE(0, 2), c->bz = RELATIVE(1, 2), c->cz = RELATIVE(2, 2);
    float8 ax = SHEARED(0, 0, c->az), bx = SHEARED(1, 0, c->bz), cx = SHEARED(2, 0, c->cz);
    float8 ay = SHEARED(0, 1, c->az), by = SHEARED(1, 1, c->bz), cy = SHEARED(2, 1, c->cz);
    float8 zero = splat8(0.0f);
    c->u = cx * by - cy * bx, c->v = ax * cy - ay * cx, c->w = bx * ay - by * ax;
    c->inside = lanes8(zero <= min8(c->u, min8(c->v, c->w))) | lanes8(max8(c->u, max8(c->v, c->w)) <= zero);
}

// The triangles of a packet that a ray hits.
typedef struct {
    uint lanes, backs;
    float t[8], weight[2][8];
} PacketHits;

INLINE void measure_hits(PacketHits *hits, const Crossings *c, const RayFrame *frame, float limit) {
    float8 inverse = splat8(1.0f) / (c->u + c->v + c->w), scale = splat8(frame->shear[2]),
           zero = splat8(0.0f);
    float8 t = fma8(c->u, c->az, fma8(c->v, c->bz, c->w * c->cz)) * scale * inverse;
    hits->lanes = c->inside & lanes8(zero < t) & lanes8(t <= splat8(limit));
    hits->backs = lanes8(inverse * scale < zero);
    store8(t, hits->t), store8(c->v * inverse, hits->weight[0]), store8(c->w * inverse, hits->weight[1]);
}

// Offers each of a packet's hits to accept_hit. Returns whether any was accepted.
INLINE bool accept_hits(const Scene *scene, Hit *nearest, const PacketHits *hits, uint packet, uint instance,
                        uint kind, AlphaTest *alpha_test) {
    bool has_accepted = false;
    for (uint lanes = hits->lanes; lanes; lanes &= lanes - 1) {
        uint lane = lowest_bit(lanes);
        Hit found = {
            hits->t[lane], {hits->weight[0][lane], hits->weight[1][lane]}, 8 * packet + lane, instance};
        has_accepted |= accept_hit(scene, nearest, found, packet_at(scene, packet)->material[lane],
                                   (hits->backs >> lane & 1) != 0, kind, alpha_test);
        if (has_accepted && is_shadow(kind)) break;
    }
    return has_accepted;
}

// Returns a ray's nearest hit, or any hit of a shadow ray. `alpha_test` decides about triangles that the ray
// may pass through.
INLINE Hit trace_prepared(const Scene *scene, const Ray *world, const PreparedRay *in_world, uint kind,
                          AlphaTest *alpha_test) {
    bool any = is_shadow(kind);
    Hit hit = no_hit(world->limit);
    float reach = world->limit;
    PreparedRay in_instance;
    const PreparedRay *ray = in_world;

    uint stack[STACK_SIZE];
    float stack_entry[STACK_SIZE];
    uint top = 0, next = scene->root, instance = NONE, instance_base = 0;
    // A frame's moving geometry has its own BVH. Traverse that first, with the static root, node 0, on the
    // stack.
    if (next != 0) stack[0] = 0, stack_entry[0] = 0.0f, top = 1;
    for (;;) {
        if (next <= INDEX_BITS) {
            __global const Node *node = node_at(scene, next);
            float entries[8];
            uint lanes = hit_boxes(node, ray, reach, entries);
            if (lanes) {
                uint lane = lowest_bit(lanes), first = top;
                float entry = entries[lane];
                next = node->child[lane];
                // Continue with the nearest child, and push the others, farthest first.
                for (lanes &= lanes - 1; lanes; lanes &= lanes - 1) {
                    lane = lowest_bit(lanes);
                    uint other = node->child[lane], slot = top++;
                    if (!any) {
                        uint swap = (other ^ next) & (0u - (uint)(entries[lane] < entry));
                        float other_entry = max1(entries[lane], entry);
                        entry = min1(entries[lane], entry), next ^= swap, other ^= swap;
                        for (; slot > first && stack_entry[slot - 1] < other_entry; slot--) {
                            stack[slot] = stack[slot - 1], stack_entry[slot] = stack_entry[slot - 1];
                        }
                        stack_entry[slot] = other_entry;
                    }
                    stack[slot] = other;
                }
                continue;
            }
        } else if (next & TAG_LEAF) {
            Crossings crossings;
            cross_triangles(&crossings, packet_at(scene, next & INDEX_BITS), &ray->frame);
            if (crossings.inside) {
                PacketHits hits;
                measure_hits(&hits, &crossings, &ray->frame, hit.t);
                if (accept_hits(scene, &hit, &hits, next & INDEX_BITS, instance, kind, alpha_test)) {
                    if (any) return hit;
                    reach = hit.t * CULLING_FACTOR;
                }
            }
        } else {
            instance = next & INDEX_BITS, instance_base = top;
            __global const Instance *placement = instance_at(scene, instance);
            prepare_ray(&in_instance, ray_in(placement, *world));
            ray = &in_instance;
            next = placement->root;
            continue;
        }

        do {
            if (top == 0) return hit;
            next = stack[--top];
        } while (!any && stack_entry[top] > reach);
        if (top < instance_base) ray = in_world, instance = NONE, instance_base = 0;
    }
}

INLINE Hit trace(const Scene *scene, const Ray *ray, uint kind, AlphaTest *alpha_test) {
    PreparedRay prepared;
    prepare_ray(&prepared, *ray);
    return trace_prepared(scene, ray, &prepared, kind, alpha_test);
}
