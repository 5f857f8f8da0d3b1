// Finds the arrays of a scene, which are in the shared input or in the frame's own.

typedef struct {
    __global const Header *header;
    __global const Frame *frame;
    __global const Node *nodes;
    __global const Packet *packets;
    __global const Material *materials;
    __global const EmitterNode *emitter_nodes;
    __global const Emitter *emitters;
    __global const uint *emitter_triangles;
    __global const PunctualLight *punctual_lights;
    uint root, emitter_count, punctual_count, panorama_sampled;
} Scene;

INLINE Scene load_scene(__global const Header *header, __global const Frame *frame) {
    Scene scene;
    scene.header = header, scene.frame = frame;
    scene.nodes = SECTION(Node, header, header->geometry.nodes);
    scene.packets = SECTION(Packet, header, header->geometry.packets);
    scene.root = built_for(MOTION) ? frame->root : 0;
    scene.materials = SECTION(Material, header, header->materials);

    bool own = built_for(MOTION) && frame->emitters.count != 0;
    __global const Geometry *base = own ? &frame->geometry : &header->geometry;
    __global const Emitters *emitters = own ? &frame->emitters : &header->emitters;
    scene.emitter_nodes = SECTION(EmitterNode, base, emitters->nodes);
    scene.emitters = SECTION(Emitter, base, emitters->emitters);
    scene.emitter_triangles = SECTION(uint, base, emitters->triangles);
    scene.emitter_count = built_for(EMITTERS) ? emitters->count : 0;
    scene.punctual_lights = SECTION(PunctualLight, frame, frame->punctual_lights),
    scene.punctual_count = frame->punctual_count;
    scene.panorama_sampled = built_for(PANORAMA) ? header->panorama.sampled : 0;
    return scene;
}

INLINE bool is_in_frame(uint index) { return built_for(MOTION) && (index & IN_FRAME) != 0; }

INLINE __global const Node *node_at(const Scene *scene, uint index) {
    return is_in_frame(index) ? SECTION(Node, scene->frame, scene->frame->geometry.nodes) + (index - IN_FRAME)
                              : scene->nodes + index;
}

INLINE __global const Packet *packet_at(const Scene *scene, uint index) {
    return is_in_frame(index)
               ? SECTION(Packet, scene->frame, scene->frame->geometry.packets) + (index - IN_FRAME)
               : scene->packets + index;
}

// The geometry that holds a packet or an instance. It is the first field of both inputs, so its address is
// also the base of their sections.
INLINE __global const Geometry *geometry_of(const Scene *scene, uint index) {
    return is_in_frame(index) ? &scene->frame->geometry : &scene->header->geometry;
}

INLINE __global const Instance *instance_at(const Scene *scene, uint index) {
    __global const Geometry *geometry = geometry_of(scene, index);
    return SECTION(Instance, geometry, geometry->instances) + (index & ~IN_FRAME);
}

// A triangle's material index, with its flags.
INLINE uint material_of(const Scene *scene, uint triangle) {
    return WORDS(packet_at(scene, triangle / 8))[FIRST_WORD_OF(triangle % 8) + 9 * TRIANGLE_STRIDE];
}
