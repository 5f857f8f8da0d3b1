// The layout of the kernel's arguments. src/pathtrace.rs has the same structs, and says what each
// field means.

#define TILE 8
#define TAG_LEAF 0x80000000u
#define TAG_INSTANCE 0x40000000u
#define INDEX_BITS 0x3fffffffu
#define NONE 0xffffffffu
#define SMOOTH 0x80000000u

typedef struct {
    uint width, height, samples, part_samples, block_samples, seed[2], orthographic;
    float eye[3], forward[3], right[3], up[3], znear, zfar;
} Params;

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
    float albedo[3], emission[3];
    uint double_sided;
} Material;

typedef struct {
    float centre[3][8], extent[3][8], radius[8], axis[3][8], thickness[8], spread[8], back[8], power[8];
    uint child[8];
} EmitterNode;

typedef struct {
    float corner[3], edge[2][3], normal[3], radiance[3], area, margin;
    uint two_sided, trail;
} Emitter;

typedef struct {
    float place[3], axis[3], colour[3], cone_scale, cone_offset, range_squared, blur;
    uint directional;
} Lamp;

typedef struct {
    uint nodes, packets, details, instances, materials, emitter_nodes, emitters, lamps;
    uint emitter_count, lamp_count;
    float zenith[3], horizon[3], ground[3];
} Header;

typedef struct {
    __global const Header *header;
    __global const Node *nodes;
    __global const Packet *packets;
    __global const Detail *details;
    __global const Instance *instances;
    __global const Material *materials;
    __global const EmitterNode *emitter_nodes;
    __global const Emitter *emitters;
    __global const Lamp *lamps;
} Scene;

#define SECTION(type, name) (__global const type *)((__global const uint *)header + (size_t)header->name * 16)

INLINE Scene open_scene(__global const Header *header) {
    Scene scene;
    scene.header = header;
    scene.nodes = SECTION(Node, nodes);
    scene.packets = SECTION(Packet, packets);
    scene.details = SECTION(Detail, details);
    scene.instances = SECTION(Instance, instances);
    scene.materials = SECTION(Material, materials);
    scene.emitter_nodes = SECTION(EmitterNode, emitter_nodes);
    scene.emitters = SECTION(Emitter, emitters);
    scene.lamps = SECTION(Lamp, lamps);
    return scene;
}
