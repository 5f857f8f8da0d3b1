// Small maths functions, written out so that OpenCL and the native build do the same cheap arithmetic.

INLINE vfloat3 load3(__global const float *p) { return vec3(p[0], p[1], p[2]); }
INLINE vfloat3 floats_of(const vuint *words) {
    return vec3(as_float(words[0]), as_float(words[1]), as_float(words[2]));
}

INLINE vuint gather_word(__global const uint *words, vuint index) {
    vuint word;
    gather_words(&word, words, index, 1);
    return word;
}

INLINE vfloat gather_float(__global const uint *words, vuint index) {
    return as_float(gather_word(words, index));
}

INLINE vfloat3 splat3(vfloat a) { return vec3(a, a, a); }
INLINE vfloat sum3(vfloat3 a) { return a.x + a.y + a.z; }
INLINE vfloat dot3(vfloat3 a, vfloat3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
INLINE vfloat largest3(vfloat3 a) { return max1(a.x, max1(a.y, a.z)); }
INLINE vfloat3 abs3(vfloat3 a) { return vec3(abs1(a.x), abs1(a.y), abs1(a.z)); }
INLINE vfloat3 unit3(vfloat3 a) { return a * (1.0f / sqrt1(dot3(a, a))); }
INLINE vfloat3 mix3(vfloat3 a, vfloat3 b, vfloat share) { return a + (b - a) * share; }
INLINE vfloat3 at_most3(vfloat3 a, vfloat b) { return vec3(min1(a.x, b), min1(a.y, b), min1(a.z, b)); }

INLINE vfloat3 cross3(vfloat3 a, vfloat3 b) {
    return vec3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

typedef struct {
    vfloat3 column[3];
} Matrix;

INLINE Matrix gather_matrix(__global const uint *words, vuint index) {
    vuint cells[9];
    gather_words(cells, words, index, 9);
    Matrix m = {{floats_of(cells), floats_of(cells + 3), floats_of(cells + 6)}};
    return m;
}

INLINE vfloat3 map_vector(Matrix m, vfloat3 a) {
    return m.column[0] * a.x + m.column[1] * a.y + m.column[2] * a.z;
}

// Maps a normal, given the inverse of the matrix that maps points.
INLINE vfloat3 map_normal(Matrix inverse, vfloat3 a) {
    return vec3(dot3(inverse.column[0], a), dot3(inverse.column[1], a), dot3(inverse.column[2], a));
}

// sin(2 pi turns) for turns from -1/4 to 1/4, by its Taylor series; the error is under 4e-6.
INLINE vfloat sine_of_turns(vfloat turns) {
    vfloat x = 2.0f * PI * turns, xx = x * x;
    return x * (1.0f + xx * (-1.0f / 6 + xx * (1.0f / 120 + xx * (-1.0f / 5040 + xx * (1.0f / 362880)))));
}

// The direction whose angle from `axis` has this sine and cosine, at an azimuth of `turns` (0 to 1).
INLINE vfloat3 direction_around(vfloat3 axis, vfloat sine, vfloat cosine, vfloat turns) {
    vfloat half_turns = turns - 0.5f;
    vfloat x = sine * sine_of_turns(0.25f - abs1(half_turns));
    vfloat y = sine * flip1(sine_of_turns(0.25f - abs1(0.25f - abs1(half_turns))), half_turns);
    // Reflect the z axis onto `axis`, starting from the farther pole so as not to divide by zero.
    vfloat pole = flip1(1.0f, axis.z);
    vfloat3 mirror = vec3(axis.x, axis.y, axis.z + pole);
    vfloat3 local_direction = vec3(x, y, -pole * cosine);
    return local_direction - mirror * (dot3(mirror, local_direction) / (1.0f + abs1(axis.z)));
}

// Decodes an octahedral direction from two 16-bit coordinates.
INLINE vfloat3 unpack_direction(vuint bits) {
    vfloat x = to_float(bits & 0xffffu) * (1.0f / 32767) - 1.0f,
           y = to_float(bits >> 16) * (1.0f / 32767) - 1.0f;
    vfloat z = 1.0f - abs1(x) - abs1(y), fold = max1(-z, 0.0f);
    return unit3(vec3(x - flip1(fold, x), y - flip1(fold, y), z));
}
