// What every traversal has in common: the kinds of ray, and which of two hits is the nearer.
//
// A ray's nearest hit does not depend on the order in which triangles are tested, so all traversals agree.

// The builder limits the top-level BVH, and each mesh's, to this many levels.
#define MAX_LEVELS 12

// A box is skipped only if it starts beyond this multiple of the nearest hit's distance. A triangle in the
// same plane as that hit is then always tested.
#define CULLING_FACTOR 1.0001f

// The distance to a back face is multiplied by this. Of two faces that lie back to back, a ray then hits the
// one that faces it, whatever the rounding.
#define BACK_FACE_BIAS 1.00002f

// The kinds of ray. A camera ray ignores the backs of one-sided faces. A shadow ray ends at any hit that
// stops it, and an OPAQUE_SHADOW_RAY is one that does not pass through thin sheets.
#define CAMERA_RAY 0u
#define BOUNCED_RAY 1u
#define SHADOW_RAY 2u
#define OPAQUE_SHADOW_RAY 3u

INLINE bool is_shadow(uint kind) { return kind >= SHADOW_RAY; }

INLINE Hit no_hit(float limit) {
    Hit hit = {limit, {0.0f, 0.0f}, NONE, NONE};
    return hit;
}

// A ray in the coordinates of an instance's mesh. Distances along it stay the same.
INLINE Ray ray_in(__global const Instance *instance, Ray ray) {
    uint cells[12];
    gather_words(cells, WORDS(instance->to_object), 0, 12);
    return map_ray(cells, ray);
}

// Makes `found` the ray's hit, if the ray stops there and it is the nearest so far. Returns whether it did.
// `material` is the triangle's, with its flags.
INLINE bool accept_hit(const Scene *scene, Hit *nearest, Hit found, uint material, bool is_back, uint kind,
                       AlphaTest *alpha_test) {
    if (!is_shadow(kind)) {
        found.t *= as_float(as_uint(1.0f) + (is_back ? as_uint(BACK_FACE_BIAS) - as_uint(1.0f) : 0));
        if (kind == CAMERA_RAY && is_back && (material & ONE_SIDED)) return false;
        bool wins_tie = found.triangle != nearest->triangle ? found.triangle < nearest->triangle
                                                            : found.instance < nearest->instance;
        if (!(found.t < nearest->t) && !(found.t == nearest->t && wins_tie)) return false;
    }
    uint flags = material & tested_flags(kind == SHADOW_RAY);
    if (flags && !stops_ray(scene, alpha_test, found, flags)) return false;
    *nearest = found;
    return true;
}
