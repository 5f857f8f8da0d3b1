// Small maths functions, written out so that OpenCL and the native build do the same cheap arithmetic.

#define PI 3.14159265f
#define FAR 1e30f
#define ALMOST_ONE 0.99999994f

INLINE float min1(float a, float b) { return a < b ? a : b; }
INLINE float max1(float a, float b) { return a > b ? a : b; }
INLINE float abs1(float a) { return as_float(as_uint(a) & 0x7fffffffu); }

// `a`, negated if `b` has its sign bit set.
INLINE float flip1(float a, float b) { return as_float(as_uint(a) ^ (as_uint(b) & 0x80000000u)); }

INLINE float3 load3(__global const float *p) { return vec3(p[0], p[1], p[2]); }
INLINE float dot3(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
INLINE float largest3(float3 a) { return max1(a.x, max1(a.y, a.z)); }
INLINE float3 abs3(float3 a) { return vec3(abs1(a.x), abs1(a.y), abs1(a.z)); }
INLINE float3 unit3(float3 a) { return a * (1.0f / sqrt1(dot3(a, a))); }

INLINE float3 cross3(float3 a, float3 b) {
    return vec3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

// A matrix is four columns of three floats, and the last column is the translation.
INLINE float3 map_vector(__global const float *m, float3 a) {
    return load3(m) * a.x + load3(m + 3) * a.y + load3(m + 6) * a.z;
}

INLINE float3 map_point(__global const float *m, float3 a) { return map_vector(m, a) + load3(m + 9); }

// Maps a normal, given the inverse of the matrix that maps points.
INLINE float3 map_normal(__global const float *inverse, float3 a) {
    return vec3(dot3(load3(inverse), a), dot3(load3(inverse + 3), a), dot3(load3(inverse + 6), a));
}

// sin(2 pi turns) for turns from -1/4 to 1/4, by its Taylor series; the error is under 4e-6.
INLINE float sine_of_turns(float turns) {
    float x = 2.0f * PI * turns, xx = x * x;
    return x * (1.0f + xx * (-1.0f / 6 + xx * (1.0f / 120 + xx * (-1.0f / 5040 + xx * (1.0f / 362880)))));
}

// The direction whose angle from `axis` has this sine and cosine, at an azimuth of `turns` (0 to 1).
INLINE float3 direction_around(float3 axis, float sine, float cosine, float turns) {
    float half_turns = turns - 0.5f;
    float x = sine * sine_of_turns(0.25f - abs1(half_turns));
    float y = sine * flip1(sine_of_turns(0.25f - abs1(0.25f - abs1(half_turns))), half_turns);
    // Reflect the z axis onto `axis`, starting from the farther pole so as not to divide by zero.
    float pole = flip1(1.0f, axis.z);
    float3 mirror = vec3(axis.x, axis.y, axis.z + pole);
    float3 local_direction = vec3(x, y, -pole * cosine);
    return local_direction - mirror * (dot3(mirror, local_direction) / (1.0f + abs1(axis.z)));
}

// Decodes an octahedral direction from two 16-bit coordinates. The result is not normalised.
INLINE float3 unpack_direction(uint bits) {
    float x = (float)(bits & 0xffffu) * (1.0f / 32767) - 1.0f,
          y = (float)(bits >> 16) * (1.0f / 32767) - 1.0f;
    float z = 1.0f - abs1(x) - abs1(y), fold = max1(-z, 0.0f);
    return vec3(x - flip1(fold, x), y - flip1(fold, y), z);
}
