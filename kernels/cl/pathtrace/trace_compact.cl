// Traversal for a GPU, which has many threads but few registers and little memory for each. It tests one box
// or triangle at a time, in compressed nodes, and its stack has one entry for each level.

// One more entry than there are levels, for the step into an instance.
#define STACK_SIZE (2 * MAX_LEVELS + 1)

// The children of a node that are still to be visited, first in the lowest bits. Each has four bits: its
// lane, and this one.
#define IS_LISTED 8u

// Where a ray enters and leaves the boxes of a node, along one axis. A plane is `offset + scale * code` away.
typedef struct {
    float scale, enter_offset, leave_offset;
    ulong enter_codes, leave_codes; // a byte for each lane
} Slabs;

INLINE Slabs slabs_of(__global const Node *node, uint axis, float origin, float reciprocal) {
    Slabs slabs;
    slabs.scale = as_float((node->exponents_and_count >> 8 * axis & 255) << 23) * reciprocal;
    float offset = (node->origin[axis] - origin) * reciprocal;
    float slack = (abs1(offset) + 255.0f * abs1(slabs.scale)) * BOX_SLACK;
    slabs.enter_offset = offset - slack, slabs.leave_offset = offset + slack;
    uint row = 2 * axis + (as_uint(reciprocal) >> 31);
    slabs.enter_codes = node->bounds[row], slabs.leave_codes = node->bounds[row ^ 1];
    return slabs;
}

#define PLANE(slabs, side) \
    fma1((float)((uint)(slabs.side##_codes >> 8 * lane) & 255), slabs.scale, slabs.side##_offset)

// Lists the children that a ray enters within `reach`: the nearest first, if they are to be sorted.
INLINE uint children_hit(__global const Node *node, const PreparedRay *ray, float reach, bool sorts) {
    Slabs x = slabs_of(node, 0, ray->origin.x, ray->reciprocal.x);
    Slabs y = slabs_of(node, 1, ray->origin.y, ray->reciprocal.y);
    Slabs z = slabs_of(node, 2, ray->origin.z, ray->reciprocal.z);
    // A key is a child's distance, with the child's four bits in place of the last ones.
    uint keys[8] = {NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE}, list = 0;
#pragma unroll 1
    for (uint lane = node->exponents_and_count >> 24; lane-- > 0;) {
        float enter = max1(max1(PLANE(x, enter), PLANE(y, enter)), max1(PLANE(z, enter), 0.0f));
        float leave = min1(min1(PLANE(x, leave), PLANE(y, leave)), min1(PLANE(z, leave), reach));
        if (!(enter <= leave)) continue;
        uint key = (as_uint(enter) & ~15u) | IS_LISTED | lane;
        if (!sorts) list = list << 4 | (key & 15);
        // An insertion sort whose indices are constants, so that the keys stay in registers.
#pragma unroll
        for (uint at = 0; at < 8; at++) {
            uint greater = max(keys[at], key);
            keys[at] = min(keys[at], key), key = greater;
        }
    }
#pragma unroll
    for (uint at = 8; at-- > 0;) list = sorts && keys[at] != NONE ? list << 4 | (keys[at] & 15) : list;
    return list;
}

// A triangle's corner in the ray's frame. Its axes are rotated by selection, which needs no registers for
// indices.
INLINE float3 corner_in(const PreparedRay *ray, __global const float *corner) {
    float3 a = load3(corner) - ray->origin;
    uint axis = ray->frame.axis[2];
    float3 turned = axis == 0 ? a.yzx : axis == 1 ? a.zxy : a;
    return vec3(fma1(turned.z, ray->frame.shear[0], turned.x), fma1(turned.z, ray->frame.shear[1], turned.y),
                turned.z);
}

// Offers each triangle of a packet that the ray hits to accept_hit, with the same arithmetic as
// trace_wide.cl. Returns whether any was accepted.
INLINE bool hit_triangles(const Scene *scene, Hit *nearest, uint packet, uint instance,
                          const PreparedRay *ray, uint kind, AlphaTest *alpha_test) {
    bool has_accepted = false;
#pragma unroll 1
    for (uint lane = 0; lane < 8; lane++) {
        __global const Triangle *triangle = packet_at(scene, packet)->triangle + lane;
        float3 a = corner_in(ray, triangle->corner[0]), b = corner_in(ray, triangle->corner[1]),
               c = corner_in(ray, triangle->corner[2]);
        // The unused lanes come last, and have NaN.
        if (isnan(a.z)) break;
        float u = c.x * b.y - c.y * b.x, v = a.x * c.y - a.y * c.x, w = b.x * a.y - b.y * a.x;
        if (!(0.0f <= min1(u, min1(v, w)) || max1(u, max1(v, w)) <= 0.0f)) continue;
        float inverse = 1.0f / (u + v + w);
        float t = fma1(u, a.z, fma1(v, b.z, w * c.z)) * ray->frame.shear[2] * inverse;
        if (!(0.0f < t && t <= nearest->t)) continue;
        Hit found = {t, {v * inverse, w * inverse}, 8 * packet + lane, instance};
        has_accepted |= accept_hit(scene, nearest, found, triangle->material,
                                   inverse * ray->frame.shear[2] < 0.0f, kind, alpha_test);
        if (has_accepted && is_shadow(kind)) break;
    }
    return has_accepted;
}

// Returns a ray's nearest hit, or any hit of a shadow ray. `alpha_test` decides about triangles that the ray
// may pass through.
INLINE Hit trace(const Scene *scene, __global const Ray *world, uint kind, AlphaTest *alpha_test) {
    Hit hit = no_hit(world->limit);
    PreparedRay ray;
    // A node, and the list of its children that are still to be visited.
    uint2 stack[STACK_SIZE], current = (uint2)(0u, 0u);
    uint top = 0, next = scene->root, instance = NONE, instance_base = 0;
    // A frame's moving geometry has its own BVH, which comes before the static one, whose root is node 0.
    bool is_static_left = next != 0, is_prepared = false;
    for (;;) {
        // The ray is read again whenever it enters or leaves an instance, so that only one copy takes
        // registers.
        if (!is_prepared)
            prepare_ray(&ray, instance == NONE ? *world : ray_in(instance_at(scene, instance), *world));
        is_prepared = true;
        if (next <= INDEX_BITS) {
            uint list = children_hit(node_at(scene, next), &ray, hit.t * CULLING_FACTOR, !is_shadow(kind));
            if (list && current.y) stack[top++] = current;
            if (list) current = (uint2)(next, list);
        } else if (hit_triangles(scene, &hit, next & INDEX_BITS, instance, &ray, kind, alpha_test) &&
                   is_shadow(kind)) {
            return hit;
        }

        while (!current.y && top > 0) {
            if (top == instance_base) instance = NONE, instance_base = 0, is_prepared = false;
            current = stack[--top];
        }
        if (!current.y && !is_static_left) return hit;
        if (!current.y) {
            next = 0, is_static_left = false;
            continue;
        }
        next = node_at(scene, current.x)->child[current.y & 7];
        current.y >>= 4;
        if (next & TAG_INSTANCE) {
            stack[top++] = current, current.y = 0;
            instance = next & INDEX_BITS, instance_base = top, is_prepared = false;
            next = instance_at(scene, instance)->root;
        }
    }
}
