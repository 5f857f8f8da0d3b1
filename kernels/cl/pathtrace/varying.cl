// Shading code is written for a group of paths, one in each lane. A value that differs between the lanes is
// "varying", as ISPC calls it, and has a type that starts with v. OpenCL has one path in a work-item, so here
// those are the plain types. native/varying.h defines the same names for C++, with up to eight lanes.
//
// All paths of a group have hit the same material, at the same step, so an `if` may test those. For a varying
// condition, use `where`, and `if (any_lane(...))` to skip work.

#define PATH_LANES 1

typedef float vfloat;
typedef float3 vfloat3;
typedef uint vuint;
typedef bool vbool;

#define where(condition, a, b) ((condition) ? (a) : (b))
#define any_lane(condition) (condition)
#define first_lane(value) (value)

// For work that each lane must do alone: a loop over the lanes in which a condition holds.
#define FOR_LANES(lane, condition) for (uint lane = 0; lane < 1 && (condition); lane++)
#define lane_of(value, lane) (value)
#define set_lane(variable, lane, value) (*(variable) = (value))

// Conversions for whole numbers that fit an int. The second rounds towards zero.
INLINE float to_float(uint whole) { return (float)(int)whole; }
INLINE uint to_whole(float a) { return (uint)(int)a; }

// These two give `b` if either is NaN.
INLINE float min1(float a, float b) { return a < b ? a : b; }
INLINE float max1(float a, float b) { return a > b ? a : b; }

#ifdef X86_RUNTIME
INLINE float abs1(float a) { return __builtin_fabsf(a); }
#else
INLINE float abs1(float a) { return as_float(as_uint(a) & 0x7fffffffu); }
#endif

// `a`, negated if `b` has its sign bit set.
INLINE float flip1(float a, float b) { return as_float(as_uint(a) ^ (as_uint(b) & 0x80000000u)); }

// Reads `count` words from `words + index` on.
INLINE void gather_words(uint *to, __global const uint *words, uint index, uint count) {
    for (uint at = 0; at < count; at++) to[at] = (words + index)[at];
}

// Turns a row of eight numbers for each lane into eight varying ones.
INLINE void transpose_rows(float *to, const float *rows) {
    for (uint at = 0; at < 8; at++) to[at] = rows[at];
}
