// Defines for C++ the names of cl/pathtrace/varying.cl: in `single` for one path, and with AVX2 in `wide` for
// eight. Both do the same arithmetic, so a path has the same bits in either.
#pragma once

#include <type_traits>

#define FOR_LANES(lane, condition) \
    for (uint lanes_left = lane_mask(condition), lane = 0; \
         lanes_left && (lane = lowest_bit(lanes_left), true); lanes_left &= lanes_left - 1)

namespace {

namespace single {

constexpr uint PATH_LANES = 1;

using vfloat = float;
using vfloat3 = float3;
using vuint = uint;
using vbool = bool;

template <typename T> INLINE T where(bool condition, T a, T b) { return condition ? a : b; }
INLINE bool any_lane(bool condition) { return condition; }
INLINE uint first_lane(uint value) { return value; }
INLINE uint lane_mask(bool condition) { return condition; }
template <typename T> INLINE T lane_of(T value, uint) { return value; }
template <typename T> INLINE void set_lane(T *variable, uint, T value) { *variable = value; }

INLINE float to_float(uint whole) { return static_cast<float>(static_cast<int>(whole)); }
INLINE uint to_whole(float a) { return static_cast<uint>(static_cast<int>(a)); }
INLINE float min1(float a, float b) { return a < b ? a : b; }
INLINE float max1(float a, float b) { return a > b ? a : b; }
INLINE float abs1(float a) { return fabsf(a); }
INLINE float flip1(float a, float b) { return as_float(as_uint(a) ^ (as_uint(b) & 0x80000000u)); }

INLINE void gather_words(uint *to, const uint *words, uint index, uint count) {
    memcpy(to, words + index, count * sizeof *to);
}

INLINE void transpose_rows(float *to, const float *rows) { memcpy(to, rows, 8 * sizeof *to); }

} // namespace single

#if defined(__AVX2__)
#define HAS_WIDE_SHADING

namespace wide {

constexpr uint PATH_LANES = 8;

// A plain value converts to a varying one only of its own type, so that no call is ambiguous.
template <typename T, typename... Allowed>
using IfOneOf = std::enable_if_t<(std::is_same_v<T, Allowed> || ...), bool>;

struct vfloat {
    __m256 v;
    vfloat() = default;
    MEMBER vfloat(__m256 lanes) : v(lanes) {}
    template <typename T, IfOneOf<T, float> = true> MEMBER vfloat(T a) : v(_mm256_set1_ps(a)) {}
};

struct vuint {
    __m256i v;
    vuint() = default;
    MEMBER vuint(__m256i lanes) : v(lanes) {}
    template <typename T, IfOneOf<T, uint, int> = true>
    MEMBER vuint(T a) : v(_mm256_set1_epi32(static_cast<int>(a))) {}
};

// A lane has all of its bits set, or none.
struct vbool {
    __m256 v;
    vbool() = default;
    MEMBER explicit vbool(__m256 lanes) : v(lanes) {}
    MEMBER explicit vbool(__m256i lanes) : v(_mm256_castsi256_ps(lanes)) {}
    template <typename T, IfOneOf<T, bool> = true>
    MEMBER vbool(T a) : vbool(_mm256_set1_epi32(-static_cast<int>(a))) {}
};

struct vfloat3 {
    vfloat x, y, z;
};

#define FLOAT_FUNCTION(name, x86) \
    INLINE vfloat name(vfloat a, vfloat b) { return _mm256_##x86##_ps(a.v, b.v); }
#define FLOAT_COMPARISON(op, predicate) \
    INLINE vbool operator op(vfloat a, vfloat b) { return vbool(_mm256_cmp_ps(a.v, b.v, predicate)); }
#define UINT_OPERATOR(op, x86) \
    INLINE vuint operator op(vuint a, vuint b) { return _mm256_##x86(a.v, b.v); }
#define ASSIGNMENT(type, op) \
    INLINE void operator op## = (type & a, type b) { a = a op b; }

FLOAT_FUNCTION(operator+, add)
FLOAT_FUNCTION(operator-, sub)
FLOAT_FUNCTION(operator*, mul)
FLOAT_FUNCTION(operator/, div)
FLOAT_FUNCTION(min1, min)
FLOAT_FUNCTION(max1, max)
FLOAT_COMPARISON(<, _CMP_LT_OQ)
FLOAT_COMPARISON(<=, _CMP_LE_OQ)
FLOAT_COMPARISON(>, _CMP_GT_OQ)
FLOAT_COMPARISON(>=, _CMP_GE_OQ)
FLOAT_COMPARISON(==, _CMP_EQ_OQ)
UINT_OPERATOR(+, add_epi32)
UINT_OPERATOR(-, sub_epi32)
UINT_OPERATOR(*, mullo_epi32)
UINT_OPERATOR(&, and_si256)
UINT_OPERATOR(|, or_si256)
UINT_OPERATOR(^, xor_si256)
ASSIGNMENT(vfloat, +)
ASSIGNMENT(vfloat, -)
ASSIGNMENT(vfloat, *)
ASSIGNMENT(vfloat, /)
ASSIGNMENT(vuint, +)

INLINE vuint operator<<(vuint a, int bits) { return _mm256_slli_epi32(a.v, bits); }
INLINE vuint operator>>(vuint a, int bits) { return _mm256_srli_epi32(a.v, bits); }
INLINE vuint operator~(vuint a) { return a ^ ~0u; }

INLINE vbool operator&&(vbool a, vbool b) { return vbool(_mm256_and_ps(a.v, b.v)); }
INLINE vbool operator||(vbool a, vbool b) { return vbool(_mm256_or_ps(a.v, b.v)); }
INLINE vbool operator!(vbool a) { return vbool(_mm256_xor_ps(a.v, vbool(true).v)); }
INLINE vbool operator==(vuint a, vuint b) { return vbool(_mm256_cmpeq_epi32(a.v, b.v)); }
INLINE vbool operator!=(vuint a, vuint b) { return !(a == b); }
INLINE vbool operator>=(vuint a, vuint b) { return a == _mm256_max_epu32(a.v, b.v); }
INLINE vbool operator<(vuint a, vuint b) { return !(a >= b); }

INLINE vuint as_uint(vfloat a) { return _mm256_castps_si256(a.v); }
INLINE vfloat as_float(vuint a) { return _mm256_castsi256_ps(a.v); }
INLINE vfloat to_float(vuint whole) { return _mm256_cvtepi32_ps(whole.v); }
INLINE vuint to_whole(vfloat a) { return _mm256_cvttps_epi32(a.v); }
INLINE vfloat sqrt1(vfloat a) { return _mm256_sqrt_ps(a.v); }
INLINE vfloat abs1(vfloat a) { return as_float(as_uint(a) & 0x7fffffffu); }
INLINE vfloat flip1(vfloat a, vfloat b) { return as_float(as_uint(a) ^ (as_uint(b) & 0x80000000u)); }
INLINE vfloat operator-(vfloat a) { return flip1(a, -1.0f); }

INLINE vfloat3 vec3(vfloat x, vfloat y, vfloat z) { return {x, y, z}; }
INLINE vfloat3 operator+(vfloat3 a, vfloat3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE vfloat3 operator-(vfloat3 a, vfloat3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
INLINE vfloat3 operator*(vfloat3 a, vfloat3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
INLINE vfloat3 operator*(vfloat3 a, vfloat b) { return {a.x * b, a.y * b, a.z * b}; }
INLINE vfloat3 operator-(vfloat3 a) { return {-a.x, -a.y, -a.z}; }

INLINE vfloat where(vbool condition, vfloat a, vfloat b) { return _mm256_blendv_ps(b.v, a.v, condition.v); }
INLINE vuint where(vbool condition, vuint a, vuint b) {
    return as_uint(where(condition, as_float(a), as_float(b)));
}
INLINE vfloat3 where(vbool condition, vfloat3 a, vfloat3 b) {
    return {where(condition, a.x, b.x), where(condition, a.y, b.y), where(condition, a.z, b.z)};
}

INLINE uint lane_mask(vbool condition) { return static_cast<uint>(_mm256_movemask_ps(condition.v)); }
INLINE bool any_lane(vbool condition) { return lane_mask(condition) != 0; }
INLINE uint first_lane(vuint value) {
    return static_cast<uint>(_mm_cvtsi128_si32(_mm256_castsi256_si128(value.v)));
}

INLINE uint lane_of(const vuint &value, uint lane) { return reinterpret_cast<const uint *>(&value)[lane]; }
INLINE float lane_of(const vfloat &value, uint lane) { return reinterpret_cast<const float *>(&value)[lane]; }
INLINE float3 lane_of(const vfloat3 &a, uint lane) {
    return {lane_of(a.x, lane), lane_of(a.y, lane), lane_of(a.z, lane)};
}
INLINE void set_lane(vuint *variable, uint lane, uint value) {
    reinterpret_cast<uint *>(variable)[lane] = value;
}
INLINE void set_lane(vfloat *variable, uint lane, float value) {
    reinterpret_cast<float *>(variable)[lane] = value;
}
INLINE void set_lane(vfloat3 *variable, uint lane, float3 value) {
    set_lane(&variable->x, lane, value.x);
    set_lane(&variable->y, lane, value.y);
    set_lane(&variable->z, lane, value.z);
}

// Transposes four rows of four words, in each half of the registers.
INLINE void transpose4(__m256 *rows) {
    __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 c = _mm256_unpacklo_ps(rows[2], rows[3]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    rows[0] = _mm256_shuffle_ps(a, c, 0x44), rows[1] = _mm256_shuffle_ps(a, c, 0xee);
    rows[2] = _mm256_shuffle_ps(b, d, 0x44), rows[3] = _mm256_shuffle_ps(b, d, 0xee);
}

// Reads `count` words for each lane, from that lane's address. The CPU's own gather instruction is slower.
INLINE void load_lanes(vuint *to, const uint *const *from, uint count) {
    for (uint at = 0; count < 4 && at < count; at++) {
        auto word = [&](uint lane) { return static_cast<int>(from[lane][at]); };
        to[at] = _mm256_setr_epi32(word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7));
    }
    for (uint next = 0; count >= 4 && next < count; next += 4) {
        // The last four words may overlap those before.
        uint at = next + 4 <= count ? next : count - 4;
        auto four = [&](uint lane) { return _mm_loadu_ps(reinterpret_cast<const float *>(from[lane] + at)); };
        __m256 rows[4];
        for (uint row = 0; row < 4; row++)
            rows[row] = _mm256_insertf128_ps(_mm256_castps128_ps256(four(row)), four(row + 4), 1);
        transpose4(rows);
        for (uint row = 0; row < 4; row++) to[at + row] = as_uint(rows[row]);
    }
}

// The reverse of load_lanes, for four words or more.
INLINE void store_lanes(uint *const *to, const vuint *from, uint count) {
    for (uint next = 0; next < count; next += 4) {
        uint at = next + 4 <= count ? next : count - 4;
        __m256 rows[4];
        for (uint row = 0; row < 4; row++) rows[row] = as_float(from[at + row]).v;
        transpose4(rows);
        for (uint row = 0; row < 4; row++) {
            _mm_storeu_ps(reinterpret_cast<float *>(to[row] + at), _mm256_castps256_ps128(rows[row]));
            _mm_storeu_ps(reinterpret_cast<float *>(to[row + 4] + at), _mm256_extractf128_ps(rows[row], 1));
        }
    }
}

INLINE void gather_words(vuint *to, const uint *words, vuint index, uint count) {
    const uint *from[PATH_LANES];
    for (uint lane = 0; lane < PATH_LANES; lane++) from[lane] = words + lane_of(index, lane);
    load_lanes(to, from, count);
}

INLINE void transpose_rows(vfloat *to, const float *rows) {
    const uint *from[PATH_LANES];
    for (uint lane = 0; lane < PATH_LANES; lane++)
        from[lane] = reinterpret_cast<const uint *>(rows) + 8 * lane;
    load_lanes(reinterpret_cast<vuint *>(to), from, 8);
}

} // namespace wide
#endif

} // namespace
