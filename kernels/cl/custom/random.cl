// Counter-based random numbers for owners' kernels: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The
// key is the job's seed, and the counter is the stream and the number of draws so far, so a number depends on
// nothing else.

typedef struct {
    ulong stream, draws;
    uint words[4];
} ig_random;

static inline ig_random ig_random_for(ulong stream) {
    ig_random random = {stream, 0, {0, 0, 0, 0}};
    return random;
}

static inline void ig_refill(ig_random *random) {
    ulong counter = random->draws / 4;
    uint a = (uint)counter, b = (uint)(counter >> 32);
    uint c = (uint)random->stream, d = (uint)(random->stream >> 32);
    uint low = (uint)IG_SEED, high = (uint)(IG_SEED >> 32);
#pragma unroll
    for (int round = 0; round < 10; round++, low += 0x9E3779B9u, high += 0xBB67AE85u) {
        ulong first = (ulong)a * 0xD2511F53u, second = (ulong)c * 0xCD9E8D57u;
        a = (uint)(second >> 32) ^ b ^ low, b = (uint)second;
        c = (uint)(first >> 32) ^ d ^ high, d = (uint)first;
    }
    random->words[0] = a, random->words[1] = b, random->words[2] = c, random->words[3] = d;
}

static inline uint ig_uint(ig_random *random) {
    if (random->draws % 4 == 0) ig_refill(random);
    random->draws++;
    // Shifted rather than indexed, so that the words stay in registers.
    uint word = random->words[0];
    for (int place = 0; place < 3; place++) random->words[place] = random->words[place + 1];
    return word;
}

static inline ulong ig_ulong(ig_random *random) {
    ulong low = ig_uint(random);
    return low | (ulong)ig_uint(random) << 32;
}

static inline float ig_uniform(ig_random *random) { return (float)(ig_uint(random) >> 8) * 0x1p-24f; }

static inline float ig_normal(ig_random *random) {
    // Box-Muller. The radius uses all 32 bits, so that the tails reach 6.7 standard deviations.
    float radius = sqrt(-2.0f * log(((float)ig_uint(random) + 0.5f) * 0x1p-32f));
    return radius * cospi(2.0f * ig_uniform(random));
}

#if IG_DOUBLES
static inline double ig_uniform_double(ig_random *random) {
    return (double)(ig_ulong(random) >> 11) * 0x1p-53;
}

static inline double ig_normal_double(ig_random *random) {
    double radius = sqrt(-2.0 * log(1.0 - ig_uniform_double(random)));
    return radius * cospi(2.0 * ig_uniform_double(random));
}
#endif
