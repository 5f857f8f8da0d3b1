// The state of one path, which each stage takes up where the last one left it.

// A kernel that keeps its paths in a buffer defines this as __global.
#ifndef PATH_SPACE
#define PATH_SPACE
#endif

// A ray ends at `origin + direction * limit`.
typedef struct {
    vfloat3 origin, direction;
    vfloat limit;
} Ray;

// Maps a ray by the twelve words of an affine transform: three columns, then the translation.
INLINE Ray map_ray(const vuint *cells, Ray ray) {
    Matrix linear = {{floats_of(cells), floats_of(cells + 3), floats_of(cells + 6)}};
    ray.origin = map_vector(linear, ray.origin) + floats_of(cells + 9);
    ray.direction = map_vector(linear, ray.direction);
    return ray;
}

// A ray towards a light, and the light that reaches the camera if nothing is in its way. In a lane that has
// no such ray, its limit is 0.
typedef struct {
    Ray ray;
    vfloat3 light;
    vuint salt;   // for its alpha test
    vfloat clamp; // the limit on `light`
} ShadowRay;

// There is one for punctual lights, one for emitters and one for the panorama. A transmissive surface samples
// the first two from behind too.
#define MAX_SHADOW_RAYS \
    (((FEATURES & EMITTERS) ? 2 : 1) * ((FEATURES & TRANSMISSION) ? 2 : 1) + ((FEATURES & PANORAMA) ? 1 : 0))

// The depth of a pixel that shows nothing.
#define NO_DEPTH 1e10f

// The auxiliary outputs (AOVs): what the camera ray hit.
typedef struct {
    vfloat3 albedo, normal;
    vfloat coverage, depth;
    vfloat3 behind; // what a shadow catcher hides from the camera
} Aovs;

typedef struct {
    Sampler sampler;
    vuint step;   // surfaces hit so far
    vuint bounce; // surfaces at which the path changed direction
    Ray ray;
    Hit hit;
    vfloat3 throughput, radiance;
    vfloat3 absorption; // of the solid that the path is in, as halvings for each unit of length
    // How much rough bounces have blurred the path, as a GGX alpha.
    vfloat spread;
    // Where and with what density the ray was sampled, and the distance since, for the MIS weight of what
    // it hits.
    vfloat3 source, normal;
    vfloat density, travelled;
    // If the camera ray hit a shadow catcher, the light that this path would find with nothing in its way.
    // Otherwise it is negative.
    vfloat unshadowed;
} Path;

INLINE vbool is_from_catcher(PATH_SPACE const Path *path) {
    if (!built_for(SHADOWS)) return false;
    return path->unshadowed >= 0.0f;
}

// The limit on light that reaches the camera after `bounces` bounces. Only indirect light is clamped.
INLINE vfloat clamp_after(__global const Params *params, vuint bounces) {
    return where(bounces >= 2u, params->clamp, FAR);
}

INLINE vfloat3 clamped(vfloat3 light, vfloat limit) {
    vfloat strength = largest3(light);
    return any_lane(strength > limit) ? where(strength > limit, light * (limit / strength), light) : light;
}
