// The Lambertian path tracer's arguments; see src/pathtrace.rs.

typedef struct {
    ImageTiling tiling;
    View view;
} Params;

typedef struct {
    float albedo[3], emission[3];
    uint double_sided;
} Material;

typedef struct {
    uint nodes, packets, details, instances, materials, emitter_nodes, emitters, punctual_lights;
    uint emitter_count, punctual_count;
    Sky sky;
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
    __global const PunctualLight *punctual_lights;
    uint root, emitter_count, punctual_count;
} Scene;

INLINE Scene load_scene(__global const Header *header) {
    Scene scene;
    scene.header = header;
    scene.nodes = SECTION(Node, header, header->nodes);
    scene.packets = SECTION(Packet, header, header->packets);
    scene.details = SECTION(Detail, header, header->details);
    scene.instances = SECTION(Instance, header, header->instances);
    scene.materials = SECTION(Material, header, header->materials);
    scene.emitter_nodes = SECTION(EmitterNode, header, header->emitter_nodes);
    scene.emitters = SECTION(Emitter, header, header->emitters);
    scene.punctual_lights = SECTION(PunctualLight, header, header->punctual_lights);
    scene.root = 0, scene.emitter_count = header->emitter_count,
    scene.punctual_count = header->punctual_count;
    return scene;
}

#define node_at(scene, index) ((scene)->nodes + (index))
#define packet_at(scene, index) ((scene)->packets + (index))
#define detail_at(scene, triangle) ((scene)->details + (triangle))
#define instance_at(scene, index) ((scene)->instances + (index))

// This kernel has no alpha test: every triangle stops every ray.
typedef int AlphaTest;
#define needs_alpha_test(packet, lanes, any) false
#define run_alpha_test(scene, alpha_test, packet, instance, lanes, vs, ws, any) \
    ((void)(alpha_test), (void)(instance), 0u)
