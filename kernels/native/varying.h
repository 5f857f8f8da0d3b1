// Defines for C++ the names of cl/pathtrace/varying.cl: in `single` for one path, and with AVX2 or NEON in
// `wide` for eight. Both do the same arithmetic, so a path has the same bits in either.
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

#if defined(__AVX2__) || defined(NEON)
#define HAS_WIDE_SHADING

namespace wide {

constexpr uint PATH_LANES = 8;

// A plain value converts to a varying one only of its own type, so that no call is ambiguous.
template <typename T, typename... Allowed>
using IfOneOf = std::enable_if_t<(std::is_same_v<T, Allowed> || ...), bool>;

// Each of these defines vfloat, vuint and vbool, and the operations that are its CPU's own instructions.
#ifdef NEON
#include "varying_neon.h"
#else
#include "varying_avx2.h"
#endif

#define ASSIGNMENT(type, op) \
    INLINE void operator op## = (type & a, type b) { a = a op b; }

ASSIGNMENT(vfloat, +)
ASSIGNMENT(vfloat, -)
ASSIGNMENT(vfloat, *)
ASSIGNMENT(vfloat, /)
ASSIGNMENT(vuint, +)

INLINE vuint operator~(vuint a) { return a ^ ~0u; }
INLINE vbool operator!=(vuint a, vuint b) { return !(a == b); }
INLINE vbool operator<(vuint a, vuint b) { return !(a >= b); }
INLINE vfloat flip1(vfloat a, vfloat b) { return as_float(as_uint(a) ^ (as_uint(b) & 0x80000000u)); }

struct vfloat3 {
    vfloat x, y, z;
};

INLINE vfloat3 vec3(vfloat x, vfloat y, vfloat z) { return {x, y, z}; }
INLINE vfloat3 operator+(vfloat3 a, vfloat3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE vfloat3 operator-(vfloat3 a, vfloat3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
INLINE vfloat3 operator*(vfloat3 a, vfloat3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
INLINE vfloat3 operator*(vfloat3 a, vfloat b) { return {a.x * b, a.y * b, a.z * b}; }
INLINE vfloat3 operator-(vfloat3 a) { return {-a.x, -a.y, -a.z}; }

INLINE vuint where(vbool condition, vuint a, vuint b) {
    return as_uint(where(condition, as_float(a), as_float(b)));
}
INLINE vfloat3 where(vbool condition, vfloat3 a, vfloat3 b) {
    return {where(condition, a.x, b.x), where(condition, a.y, b.y), where(condition, a.z, b.z)};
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

// Reads `count` words for each lane, from that lane's address.
INLINE void load_lanes(vuint *to, const uint *const *from, uint count) {
    for (uint at = 0; count < 4 && at < count; at++) to[at] = load_word(from, at);
    for (uint next = 0; count >= 4 && next < count; next += 4) {
        // The last four words may overlap those before.
        uint at = next + 4 <= count ? next : count - 4;
        load_four_words(to + at, from, at);
    }
}

// The reverse of load_lanes, for four words or more.
INLINE void store_lanes(uint *const *to, const vuint *from, uint count) {
    for (uint next = 0; next < count; next += 4) {
        uint at = next + 4 <= count ? next : count - 4;
        store_four_words(to, at, from + at);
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
