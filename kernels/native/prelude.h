// Defines for C++ the OpenCL names that built-in kernels use; see cl/prelude.cl.
//
// This is compiled once for each vector width. Everything has internal linkage and calls no inline
// library function, or the linker could hand a baseline build a copy that needs AVX2.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#elif (defined(__aarch64__) || defined(_M_ARM64)) && !defined(PORTABLE_FLOAT8)
#define NEON
#include <arm_neon.h>
#endif

#ifdef _MSC_VER
#include <intrin.h>
#define INLINE static __forceinline
#define OUTLINE static __declspec(noinline)
#define MEMBER __forceinline
#define NOT_INLINED __declspec(noinline)
#else
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define MEMBER inline __attribute__((always_inline))
#define NOT_INLINED __attribute__((noinline))
#endif

#define __kernel static inline
#define __global
#define __constant static const
#define IDLE 0xFFFFFFFFu

// Declares the entry point, which runs a range of one part's work-items. build.rs names ENTRY after the
// kernel and the vector width.
#define DECLARE_ENTRY \
    extern "C" void ENTRY(uint first_item, uint end_item, const uint *params, const uint *part, void *out, \
                          const void *const *inputs)

// Defines an entry point that calls a __kernel function, as a launch with a single row would.
#define DEFINE_ENTRY(call) \
    DECLARE_ENTRY { \
        for (uint item = first_item; item < end_item; item++) { \
            current_item = item; \
            call \
        } \
    }

#define JOIN(a, b) a##b
#define SUFFIXED(name, suffix) JOIN(name, suffix)

namespace {

using uint = uint32_t;

thread_local uint current_item;

INLINE uint get_global_id(int dimension) { return dimension == 0 ? current_item : 0; }

INLINE float sqrt1(float a) { return sqrtf(a); }

INLINE uint as_uint(float a) {
    uint bits;
    memcpy(&bits, &a, sizeof bits);
    return bits;
}

INLINE float as_float(uint bits) {
    float a;
    memcpy(&a, &bits, sizeof a);
    return a;
}

INLINE uint lowest_bit(uint bits) {
#ifdef _MSC_VER
    unsigned long index;
    _BitScanForward(&index, bits);
    return index;
#else
    return static_cast<uint>(__builtin_ctz(bits));
#endif
}

struct float3 {
    float x, y, z;
};

INLINE float3 vec3(float x, float y, float z) { return {x, y, z}; }
INLINE float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
INLINE float3 operator*(float3 a, float3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
INLINE float3 operator*(float3 a, float b) { return {a.x * b, a.y * b, a.z * b}; }
INLINE float3 operator-(float3 a) { return {-a.x, -a.y, -a.z}; }

} // namespace

#include "float8.h"
