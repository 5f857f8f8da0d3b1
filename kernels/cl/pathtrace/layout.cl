// The layouts that both path tracers read. src/pathtrace.rs has the same structs, and says what each
// field means.

#define TILE 8
#define TAG_LEAF 0x80000000u
#define TAG_INSTANCE 0x40000000u
#define INDEX_BITS 0x3fffffffu
#define NONE 0xffffffffu
#define SMOOTH 0x80000000u
#define ONE_SIDED 0x08000000u
#define MATERIAL_BITS 0x07ffffffu

// The array at an offset of `start` 64-byte units from `base`.
#define SECTION(type, base, start) \
    ((__global const type *)((__global const uint *)(base) + (size_t)(start) * 16))

typedef struct {
    uint width, height, samples, part_samples, block_samples, seed[2];
} ImageTiling;

typedef struct {
    uint orthographic;
    float eye[3], forward[3], right[3], up[3], znear, zfar;
} View;

typedef struct {
    float zenith[3], horizon[3], ground[3];
} Sky;

typedef struct {
    float bounds[6][8];
    uint child[8];
} Node;

typedef struct {
    float corner[3][3][8];
    uint material[8];
} Packet;

typedef struct {
    uint normal[3], emitter;
} Detail;

typedef struct {
    float to_object[12], to_world[12], stretch;
    uint root;
} Instance;

typedef struct {
    float centre[3][8], extent[3][8], radius[8], axis[3][8], thickness[8], spread[8], back[8], power[8];
    uint child[8];
} EmitterNode;

typedef struct {
    float corner[3], edge[2][3], normal[3], radiance[3], area, margin;
    uint two_sided, bit_trail;
} Emitter;

typedef struct {
    float place[3], axis[3], colour[3], cone_scale, cone_offset, range_squared, sine_radius;
    uint directional;
} PunctualLight;
