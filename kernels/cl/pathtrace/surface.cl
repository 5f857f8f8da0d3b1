// The geometry at the point that a ray hit.

// A new ray starts this far off its triangle, relative to the largest coordinate that the point was computed
// from. That covers the rounding of both the point and the next triangle test.
#define MARGIN 2e-6f

typedef struct {
    vfloat t;
    vfloat weight[2]; // barycentric, of the second and third corner
    vuint triangle;   // 8 * packet + lane, or NONE
    vuint instance;   // or NONE
} Hit;

// A point on a triangle, with what is needed to look up its attributes. The lanes have the same material and
// geometry. If one is in an instance, all are in instances of the same input.
typedef struct {
    __global const Header *header;
    __global const Geometry *geometry;
    __global const Material *material;
    uint flags;
    vuint entry; // the triangle's index in the arrays of its geometry
    vfloat weight[3];
    __global const Instance *instances; // null unless it is in one
    vuint instance_word;                // where that starts among their words
} HitPoint;

INLINE HitPoint hit_point_at(const Scene *scene, Hit hit) {
    uint triangle = first_lane(hit.triangle), instance = first_lane(hit.instance);
    HitPoint at;
    at.header = scene->header;
    at.geometry = geometry_of(scene, triangle / 8);
    at.flags = material_of(scene, triangle);
    at.material = scene->materials + (at.flags & MATERIAL_BITS);
    at.entry = hit.triangle & ~(8 * IN_FRAME);
    at.weight[0] = 1.0f - hit.weight[0] - hit.weight[1], at.weight[1] = hit.weight[0],
    at.weight[2] = hit.weight[1];
    at.instances = instance == NONE ? 0 : instance_at(scene, instance & IN_FRAME);
    at.instance_word = (hit.instance & ~IN_FRAME) * WORDS_IN(Instance);
    return at;
}

// Interpolates three packed directions, one for each corner.
INLINE vfloat3 direction_at(const HitPoint *at, const vuint *codes) {
    return unpack_direction(codes[0]) * at->weight[0] + unpack_direction(codes[1]) * at->weight[1] +
           unpack_direction(codes[2]) * at->weight[2];
}

typedef struct {
    vfloat3 point;
    vfloat3 normal;  // of the triangle, on the side that was hit
    vfloat3 shading; // interpolated, on the same side
    vfloat margin;
    vbool front;
} Surface;

INLINE vfloat3 corner_of(__global const uint *packets, vuint first_word, uint corner) {
    packets += 3 * corner * TRIANGLE_STRIDE;
    return vec3(gather_float(packets, first_word), gather_float(packets + TRIANGLE_STRIDE, first_word),
                gather_float(packets + 2 * TRIANGLE_STRIDE, first_word));
}

INLINE Surface surface_at(const HitPoint *at, vfloat3 direction) {
    __global const uint *packets = SECTION(uint, at->geometry, at->geometry->packets);
    vuint first_word = FIRST_WORD_OF(at->entry);
    vfloat3 a = corner_of(packets, first_word, 0), b = corner_of(packets, first_word, 1),
            c = corner_of(packets, first_word, 2);
    vfloat3 point = a + ((b - a) * at->weight[1] + (c - a) * at->weight[2]), normal = cross3(b - a, c - a);
    vfloat magnitude = max1(largest3(abs3(a)), max1(largest3(abs3(b)), largest3(abs3(c))));
    vbool is_smooth = (gather_word(packets + 9 * TRIANGLE_STRIDE, first_word) & SMOOTH) != 0u;
    vfloat3 shading = normal;
    if (any_lane(is_smooth)) {
        vuint detail[WORDS_IN(Detail)];
        gather_words(detail, SECTION(uint, at->geometry, at->geometry->details), at->entry * WORDS_IN(Detail),
                     WORDS_IN(Detail));
        shading = direction_at(at, detail);
    }
    if (at->instances) {
        // The translation, and then the stretch.
        vuint rest[4];
        gather_words(rest, WORDS(at->instances->to_world + 9), at->instance_word, 4);
        point = map_vector(gather_matrix(WORDS(at->instances->to_world), at->instance_word), point) +
                floats_of(rest);
        magnitude = magnitude * as_float(rest[3]) + largest3(abs3(floats_of(rest)));
        Matrix to_object = gather_matrix(WORDS(at->instances->to_object), at->instance_word);
        normal = map_normal(to_object, normal), shading = map_normal(to_object, shading);
    }

    // Rescale the normal first: its squared length grows with the fourth power of the triangle's size, and
    // could overflow.
    normal = normal * (1.0f / largest3(abs3(normal)));

    Surface surface;
    vfloat facing = -dot3(normal, direction);
    surface.point = point;
    surface.front = facing > 0.0f;
    surface.normal = surface.shading = normal * flip1(1.0f / sqrt1(dot3(normal, normal)), facing);
    surface.margin = magnitude * MARGIN;
    if (any_lane(is_smooth)) {
        shading = unit3(shading);
        vfloat agreement = dot3(shading, surface.normal);
        // Normals that cancel out, or lie in the triangle's plane, are no use.
        surface.shading =
            where(is_smooth && abs1(agreement) > 0.01f, shading * flip1(1.0f, agreement), surface.normal);
    }
    return surface;
}
