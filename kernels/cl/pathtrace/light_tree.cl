// The parts of sampling emitters that each path must do alone, since each goes its own way down the light
// tree.

// A GPU weighs one child at a time, which takes an eighth of the registers. The arithmetic is the same.
#ifdef STAGED
#define CHILDREN_AT_ONCE 1
typedef float floatn;
#define splatn(a) (a)
#define loadn(p) (*(p))
#define storen(a, p) (*(p) = (a))
#define fman fma1
#define minn min1
#define maxn max1
#define sqrtn sqrt1
#else
#define CHILDREN_AT_ONCE 8
typedef float8 floatn;
#define splatn splat8
#define loadn load8
#define storen store8
#define fman fma8
#define minn min8
#define maxn max8
#define sqrtn sqrt8
#endif

INLINE floatn dotn(floatn x, floatn y, floatn z, float3 a, floatn plus) {
    return fman(x, splatn(a.x), fman(y, splatn(a.y), fman(z, splatn(a.z), plus)));
}

// Estimates how much light a node's children, from the one at `at`, each send to a surface. An estimate is
// zero only if the child lies wholly behind the surface or wholly faces away from it.
INLINE void weigh_from(uint at, __global const EmitterNode *node, float3 point, float3 normal,
                       float *weights) {
    floatn x = loadn(node->centre[0] + at) - splatn(point.x),
           y = loadn(node->centre[1] + at) - splatn(point.y),
           z = loadn(node->centre[2] + at) - splatn(point.z), radius = loadn(node->radius + at),
           zero = splatn(0.0f);
    floatn squared = fman(x, x, fman(y, y, fman(z, z, radius * radius * splatn(0.5f))));
    floatn distance = sqrtn(squared);

    floatn height = dotn(loadn(node->extent[0] + at), loadn(node->extent[1] + at),
                         loadn(node->extent[2] + at), abs3(normal), zero);
    height = dotn(x, y, z, normal, height);
    floatn facing = zero - fman(x, loadn(node->axis[0] + at),
                                fman(y, loadn(node->axis[1] + at), z * loadn(node->axis[2] + at)));
    facing = maxn(facing, facing * loadn(node->back + at)) +
             fman(loadn(node->spread + at), distance + radius, loadn(node->thickness + at));

    floatn cosines = minn(maxn(height, zero), distance) * minn(maxn(facing, zero), distance);
    storen(loadn(node->power + at) * (cosines / squared) / squared, weights + at);
}

INLINE void weigh_children(__global const EmitterNode *node, float3 point, float3 normal, float *weights) {
#ifdef STAGED
#pragma unroll 1
#endif
    for (uint at = 0; at < 8; at += CHILDREN_AT_ONCE) weigh_from(at, node, point, normal, weights);
}

// The density with which sample_emitters would have chosen the direction that hit an emitter.
OUTLINE float emitter_density(const Scene *scene, uint index, float3 point, float3 normal, float3 direction,
                              float t) {
    __global const Emitter *emitter = scene->emitters + index;
    float cosine = -dot3(load3(emitter->normal), direction);
    if (emitter->two_sided) cosine = abs1(cosine);
    if (!(cosine > 0.0f)) return 0.0f;
    float chance = 1.0f;
    for (uint next = 0, bit_trail = emitter->bit_trail; !(next & TAG_LEAF); bit_trail >>= 3) {
        float weights[8], total = 0.0f;
        weigh_children(scene->emitter_nodes + next, point, normal, weights);
        for (uint child = 0; child < 8; child++) total += weights[child];
        if (!(total > 0.0f)) return 0.0f;
        chance *= weights[bit_trail & 7] / total;
        next = scene->emitter_nodes[next].child[bit_trail & 7];
    }
    return chance * t * t / (emitter->area * cosine);
}

// The factor by which an emitter's texture and opacity change its radiance at a point.
OUTLINE float3 emitter_tint(const Scene *scene, uint triangle, float second, float third) {
    Hit hit = {0.0f, {second, third}, triangle, NONE};
    HitPoint at = hit_point_at(scene, hit);
    return read_map(&at, EMISSION_MAP).rgb * opacity_at(&at);
}
