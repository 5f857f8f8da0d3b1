// Low-discrepancy samples: an extensible rank-1 lattice, shifted at random for each pixel. A value
// depends on seed, pixel, sample and dimension alone, and costs one multiplication.

// The first two dimensions are the position in the pixel. Each bounce then takes BOUNCE_DIMENSIONS more, at
// the offsets FOR_*.
#define PIXEL_DIMENSIONS 2
#define FOR_LIGHT 0
#define FOR_DIRECTION 2
#define FOR_ROULETTE 4
#define BOUNCE_DIMENSIONS 5

// The lattice's generating vector, found by tools/lattice.py. Later dimensions get independent random
// numbers.
#define LATTICE_DIMENSIONS 32
__constant uint LATTICE[LATTICE_DIMENSIONS] = {
    1,      760621, 242969, 351587,  919919, 459381, 23537,  839187, 135743, 720481, 890423,
    805461, 335421, 394363, 1039953, 262093, 361561, 751383, 446043, 24407,  537909, 691265,
    166213, 551543, 73971,  823785,  37659,  672653, 482843, 988067, 733959, 304489};

typedef struct {
    vuint pixel_key;
    vuint reversed_sample;
} Sampler;

INLINE vuint hash32(vuint x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

INLINE vuint reverse_bits(vuint x) {
    x = (x & 0x55555555u) << 1 | (x >> 1 & 0x55555555u);
    x = (x & 0x33333333u) << 2 | (x >> 2 & 0x33333333u);
    x = (x & 0x0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0fu);
    return x << 24 | (x & 0xff00u) << 8 | (x >> 8 & 0xff00u) | x >> 24;
}

// A number from 0 up to, but not including, 1.
INLINE vfloat sample_1d(Sampler sampler, uint dimension) {
    vuint shift = hash32(sampler.pixel_key + dimension * 0x9e3779b9u);
    vuint bits = dimension < LATTICE_DIMENSIONS ? shift + sampler.reversed_sample * LATTICE[dimension]
                                                : hash32(shift ^ sampler.reversed_sample);
    return to_float(bits >> 8) * (1.0f / 16777216);
}

// Russian roulette keeps a path's throughput near this level.
#define ROULETTE_LEVEL 0.35f
// From this bounce on, even a path at full throughput may end. Otherwise a closed white room would never
// finish.
#define LONG_PATH 16

// The probability that a path survives Russian roulette. `strength` is its throughput's largest channel.
INLINE vfloat survival_of(vfloat strength, uint bounce) {
    return min1(strength * (1.0f / ROULETTE_LEVEL), bounce < LONG_PATH ? 1.0f : 0.97f);
}
