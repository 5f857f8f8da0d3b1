// The features that a job can use. A build has only those in FEATURES, and the others are compiled out.

#define TEXTURES 1u
#define CUTOUTS 2u
#define TRANSMISSION 4u
#define CLEARCOAT 8u
#define SHEEN 16u
#define EMITTERS 32u
#define PANORAMA 64u
#define MOTION 128u
#define TRANSPARENT 256u
#define LAYERS 512u
#define SHADOWS 1024u
#define SPECULAR 2048u

#ifndef FEATURES
#define FEATURES 0xffffffffu
#endif
INLINE bool built_for(uint feature) { return (FEATURES & feature) != 0; }
