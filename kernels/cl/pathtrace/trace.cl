// Finds what a ray hits, in a BVH with eight boxes to a node and eight triangles to a leaf.

// The builder limits the top-level BVH and each mesh's to 12 levels, and each level stacks at most 7 entries.
#define STACK_SIZE (2 * 12 * 7 + 2)

// Boxes are widened by this much, relatively, so that rounding never lets a ray slip past one.
#define BOX_SLACK 1e-6f

// The distance to a back face is multiplied by this. Of two faces that lie back to back, a ray then hits the
// one that faces it, whatever the rounding.
#define BACK_FACE_BIAS 1.00002f

// The kinds of ray. A shadow ray stops at any hit, and a camera ray ignores the backs of one-sided faces.
#define SHADOW_RAY 0u
#define CAMERA_RAY 1u
#define BOUNCED_RAY 2u

// A ray, with the values that the box and triangle tests precompute.
typedef struct {
    float enter_scale[3], enter_offset[3], leave_scale[3], leave_offset[3];
    uint enter_row[3];
    // The triangle test works in a frame whose third axis is the ray's longest.
    uint axis[3];
    float origin[3], shear[3];
} PreparedRay;

INLINE void prepare_axis(PreparedRay *ray, uint k, float origin, float inverse) {
    float offset = -origin * inverse, slack = abs1(offset) * BOX_SLACK;
    ray->enter_scale[k] = inverse * (1.0f - BOX_SLACK);
    ray->leave_scale[k] = inverse * (1.0f + BOX_SLACK);
    ray->enter_offset[k] = offset * (1.0f - BOX_SLACK) - slack;
    ray->leave_offset[k] = offset * (1.0f + BOX_SLACK) + slack;
    ray->enter_row[k] = 2 * k + (as_uint(inverse) >> 31);
}

INLINE void prepare_ray(PreparedRay *ray, float3 origin, float3 direction) {
    float3 size = abs3(direction);
    float least = largest3(size) * 1e-12f;
    float o[3] = {origin.x, origin.y, origin.z}, d[3] = {direction.x, direction.y, direction.z};
    float inverse[3] = {flip1(1.0f / max1(size.x, least), d[0]), flip1(1.0f / max1(size.y, least), d[1]),
                        flip1(1.0f / max1(size.z, least), d[2])};
    prepare_axis(ray, 0, o[0], inverse[0]);
    prepare_axis(ray, 1, o[1], inverse[1]);
    prepare_axis(ray, 2, o[2], inverse[2]);

    // Bit tricks in place of branches, which would be mispredicted half of the time.
    uint z_longest = size.z > max1(size.x, size.y);
    uint kz = z_longest << 1 | ((uint)(size.y > size.x) & ~z_longest);
    uint kx = 0x9u >> 2 * kz & 3, ky = 3 - kx - kz;
    ray->axis[0] = kx, ray->axis[1] = ky, ray->axis[2] = kz;
    ray->origin[0] = o[kx], ray->origin[1] = o[ky], ray->origin[2] = o[kz];
    ray->shear[0] = -d[kx] * inverse[kz], ray->shear[1] = -d[ky] * inverse[kz], ray->shear[2] = inverse[kz];
}

#define ENTER(k) \
    fma8(load8(node->bounds[ray->enter_row[k]]), splat8(ray->enter_scale[k]), splat8(ray->enter_offset[k]))
#define LEAVE(k) \
    fma8(load8(node->bounds[ray->enter_row[k] ^ 1]), splat8(ray->leave_scale[k]), \
         splat8(ray->leave_offset[k]))

// Returns a bit for each child that the ray enters before `limit`, and stores the entry distances.
INLINE uint hit_boxes(__global const Node *node, const PreparedRay *ray, float limit, float *entries) {
    float8 enter = max8(max8(ENTER(0), ENTER(1)), max8(ENTER(2), splat8(0.0f)));
    float8 leave = min8(min8(LEAVE(0), LEAVE(1)), min8(LEAVE(2), splat8(limit)));
    store8(enter, entries);
    return lanes8(enter <= leave);
}

#define RELATIVE(c, k) (load8(packet->corner[c][ray->axis[k]]) - splat8(ray->origin[k]))
#define SHEARED(c, k, depth) fma8(depth, splat8(ray->shear[k]), RELATIVE(c, k))

// The watertight test of Woop, Benthin and Wald. Two triangles compute their shared edge from the
// same two products, and zero counts as inside for both, so no ray passes between them.
INLINE bool hit_triangles(const Scene *scene, uint index, uint instance, const PreparedRay *ray, uint kind,
                          AlphaTest *alpha_test, Hit *hit, uint *lane) {
    __global const Packet *packet = packet_at(scene, index);
    float8 az = RELATIVE(0, 2), bz = RELATIVE(1, 2), cz = RELATIVE(2, 2);
    float8 ax = SHEARED(0, 0, az), bx = SHEARED(1, 0, bz), cx = SHEARED(2, 0, cz);
    float8 ay = SHEARED(0, 1, az), by = SHEARED(1, 1, bz), cy = SHEARED(2, 1, cz);
    float8 u = cx * by - cy * bx, v = ax * cy - ay * cx, w = bx * ay - by * ax, zero = splat8(0.0f);
    uint lanes = lanes8(zero <= min8(u, min8(v, w))) | lanes8(max8(u, max8(v, w)) <= zero);
    if (!lanes) return false;

    float8 inverse = splat8(1.0f) / (u + v + w);
    float8 t = fma8(u, az, fma8(v, bz, w * cz)) * splat8(ray->shear[2]) * inverse;
    lanes &= lanes8(zero < t) & lanes8(t < splat8(hit->t));
    if (!lanes) return false;
    bool any = kind == SHADOW_RAY, is_alpha_tested = needs_alpha_test(packet, lanes, any);
    if (any && !is_alpha_tested) return true;

    float ts[8], vs[8], ws[8];
    store8(t, ts), store8(v * inverse, vs), store8(w * inverse, ws);
    uint backs = any ? 0 : lanes & lanes8(inverse * splat8(ray->shear[2]) < zero);
    for (; backs; backs &= backs - 1) {
        uint back = lowest_bit(backs);
        ts[back] *= BACK_FACE_BIAS;
        bool is_unseen = kind == CAMERA_RAY && (packet->material[back] & ONE_SIDED);
        if (is_unseen || !(ts[back] < hit->t)) lanes ^= 1u << back;
    }
    if (!lanes) return false;
    if (is_alpha_tested) {
        lanes = run_alpha_test(scene, alpha_test, index, instance, lanes, vs, ws, any);
        if (!lanes || any) return lanes != 0;
    }
    uint best = lowest_bit(lanes);
    for (lanes &= lanes - 1; lanes; lanes &= lanes - 1) {
        uint other = lowest_bit(lanes);
        best = ts[other] < ts[best] ? other : best;
    }
    hit->t = ts[best], hit->weight[0] = vs[best], hit->weight[1] = ws[best];
    *lane = best;
    return true;
}

// Returns the nearest hit before `limit`. For a shadow ray it returns any hit, of which only `triangle` is
// valid. `alpha_test` decides about triangles that a ray may pass through.
INLINE Hit trace(const Scene *scene, float3 origin, float3 direction, float limit, uint kind,
                 AlphaTest *alpha_test) {
    bool any = kind == SHADOW_RAY;
    Hit hit = {limit, {0.0f, 0.0f}, NONE, NONE};
    PreparedRay rays[2];
    PreparedRay *ray = rays;
    prepare_ray(ray, origin, direction);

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
            uint lanes = hit_boxes(node, ray, hit.t, entries);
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
            uint packet = next & INDEX_BITS, lane = 0;
            if (hit_triangles(scene, packet, instance, ray, kind, alpha_test, &hit, &lane)) {
                hit.triangle = 8 * packet + lane, hit.instance = instance;
                if (any) return hit;
            }
        } else {
            instance = next & INDEX_BITS, instance_base = top;
            __global const Instance *placement = instance_at(scene, instance);
            ray = rays + 1;
            prepare_ray(ray, map_point(placement->to_object, origin),
                        map_vector(placement->to_object, direction));
            next = placement->root;
            continue;
        }

        do {
            if (top == 0) return hit;
            next = stack[--top];
        } while (!any && stack_entry[top] > hit.t);
        if (top < instance_base) ray = rays, instance = NONE, instance_base = 0;
    }
}
