// The geometry at the point that a ray hit.

// A new ray starts this far off its triangle, relative to the largest coordinate that the point was computed
// from. That covers the rounding of both the point and the next triangle test.
#define MARGIN 2e-6f

typedef struct {
    float t;
    float weight[2]; // barycentric, of the second and third corner
    uint triangle;   // 8 * packet + lane, or NONE
    uint instance;   // or NONE
} Hit;

typedef struct {
    float3 point;
    float3 normal;  // of the triangle, on the side that was hit
    float3 shading; // interpolated, on the same side
    float margin;
    bool front;
    __global const Material *material;
} Surface;

INLINE float3 corner_of(__global const Packet *packet, uint c, uint lane) {
    return vec3(packet->corner[c][0][lane], packet->corner[c][1][lane], packet->corner[c][2][lane]);
}

INLINE Surface surface_at(const Scene *scene, Hit hit, float3 direction) {
    __global const Packet *packet = packet_at(scene, hit.triangle / 8);
    uint lane = hit.triangle % 8, material = packet->material[lane];
    float3 a = corner_of(packet, 0, lane), b = corner_of(packet, 1, lane), c = corner_of(packet, 2, lane);
    float3 point = a + ((b - a) * hit.weight[0] + (c - a) * hit.weight[1]), normal = cross3(b - a, c - a);
    float magnitude = max1(largest3(abs3(a)), max1(largest3(abs3(b)), largest3(abs3(c))));
    if (hit.instance != NONE) {
        __global const Instance *placement = instance_at(scene, hit.instance);
        point = map_point(placement->to_world, point);
        normal = map_normal(placement->to_object, normal);
        magnitude = magnitude * placement->stretch + largest3(abs3(load3(placement->to_world + 9)));
    }

    // Rescale the normal first: its squared length grows with the fourth power of the triangle's size, and
    // could overflow.
    normal = normal * (1.0f / largest3(abs3(normal)));

    Surface surface;
    float facing = -dot3(normal, direction);
    surface.point = point;
    surface.front = facing > 0.0f;
    surface.normal = surface.shading = normal * flip1(1.0f / sqrt1(dot3(normal, normal)), facing);
    surface.margin = magnitude * MARGIN;
    surface.material = scene->materials + (material & MATERIAL_BITS);
    if (material & SMOOTH) {
        __global const uint *normals = detail_at(scene, hit.triangle)->normal;
        float3 shading = unit3(unpack_direction(normals[0])) * (1.0f - hit.weight[0] - hit.weight[1]) +
                         unit3(unpack_direction(normals[1])) * hit.weight[0] +
                         unit3(unpack_direction(normals[2])) * hit.weight[1];
        if (hit.instance != NONE) shading = map_normal(instance_at(scene, hit.instance)->to_object, shading);
        shading = unit3(shading);
        float agreement = dot3(shading, surface.normal);
        // Normals that cancel out, or lie in the triangle's plane, are no use.
        if (abs1(agreement) > 0.01f) surface.shading = shading * flip1(1.0f, agreement);
    }
    return surface;
}
