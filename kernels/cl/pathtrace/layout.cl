// The path tracer's arguments. src/pathtrace has the same structs, and says what each field means.

#define PI 3.14159265f
#define FAR 1e30f
#define ALMOST_ONE 0.99999994f

#define TILE 8
#define TAG_LEAF 0x80000000u
#define TAG_INSTANCE 0x40000000u
#define INDEX_BITS 0x3fffffffu
#define IN_FRAME 0x10000000u
#define NONE 0xffffffffu
#define SMOOTH 0x80000000u
#define ALPHA_TESTED 0x40000000u
#define PASS_THROUGH 0x20000000u
#define COLOURED 0x10000000u
#define ONE_SIDED 0x08000000u
#define MATERIAL_BITS 0x07ffffffu

#define UNLIT 1u
#define SHADOW_CATCHER 2u

#define BASE_COLOUR_MAP 0
#define METALLIC_ROUGHNESS_MAP 1
#define NORMAL_MAP 2
#define EMISSION_MAP 3
#define SPECULAR_MAP 4
#define SPECULAR_COLOUR_MAP 5
#define TRANSMISSION_MAP 6
#define CLEARCOAT_MAP 7
#define CLEARCOAT_ROUGHNESS_MAP 8
#define CLEARCOAT_NORMAL_MAP 9
#define SHEEN_COLOUR_MAP 10
#define SHEEN_ROUGHNESS_MAP 11
#define MAPS 12

#define REPEAT 0
#define CLAMP 1
#define MIRROR 2

#define TABLE_SIDE 32
#define GLOSS_TABLE 0
#define SHEEN_TABLE 1

// The array at an offset of `start` 64-byte units from `base`.
#define SECTION(type, base, start) \
    ((__global const type *)((__global const uint *)(base) + (size_t)(start) * 16))

// An array's words, and the number of words in a type.
#define WORDS(array) ((__global const uint *)(array))
#define WORDS_IN(type) ((uint)(sizeof(type) / 4))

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

#ifdef STAGED
// src/pathtrace/compact.rs converts nodes and packets to these layouts.
typedef struct {
    float origin[3];
    uint exponents_and_count;
    ulong bounds[6];
    uint child[8];
} Node;

typedef struct {
    float corner[3][3];
    uint material;
} Triangle;

typedef struct {
    Triangle triangle[8];
} Packet;

// A triangle has ten words: its corners, then its material. These say where it starts among the packets'
// words, and how far apart its own are.
#define FIRST_WORD_OF(entry) ((entry) * 10u)
#define TRIANGLE_STRIDE 1
#else
typedef struct {
    float bounds[6][8];
    uint child[8];
} Node;

typedef struct {
    float corner[3][3][8];
    uint material[8];
} Packet;

#define FIRST_WORD_OF(entry) (((entry) >> 3) * 80u + ((entry) & 7u))
#define TRIANGLE_STRIDE 8
#endif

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

typedef struct {
    ImageTiling tiling;
    uint features, full_size[2], corner[2], frames, frame_units, halving, bounces;
    float clamp, noise;
} Params;

typedef struct {
    uint nodes, packets, details, instances, uvs[2], colours, tangents;
} Geometry;

typedef struct {
    uint nodes, emitters, triangles, count;
} Emitters;

typedef struct {
    uint width, height, texels, row_scales, sums, guides, row_guides, column_guides, sampled;
    float floor;
} Panorama;

typedef struct {
    Geometry geometry;
    Emitters emitters;
    uint materials, textures, texels, curves, tables;
    Panorama panorama;
    Sky sky;
} Header;

typedef struct {
    Geometry geometry;
    Emitters emitters;
    uint root, punctual_lights, punctual_count;
    View view;
    float lens_radius, focus, rotation[2], punctual_alpha;
} Frame;

typedef struct {
    float base_colour[3], opacity, emission[3], metallic, roughness, specular, reflectance[3], transmission;
    uint maps, double_sided, shading, solid;
    float cutoff, ior, absorption[3], normal_scale, clearcoat, clearcoat_roughness, clearcoat_normal_scale;
    float sheen_colour[3], sheen_roughness;
    uint glass_table, texture[MAPS];
} Material;

typedef struct {
    float transform[6];
    uint first_texel, width, height, uv_set, wrap[2], nearest, curve;
} Texture;
