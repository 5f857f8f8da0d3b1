// Defines for C++ the names of cl/real.cl.
#pragma once

#include "prelude.h"

namespace {

#ifndef DOUBLES

using real = float;
using realv = float8;
#define LANES 8
#define splatv splat8
#define loadv load8
#define storev store8
#define fmav fma8

#elif defined(__AVX2__)

using real = double;
struct realv {
    __m256d v;
};
#define LANES 4

INLINE realv splatv(double a) { return {_mm256_set1_pd(a)}; }
INLINE realv loadv(const double *p) { return {_mm256_loadu_pd(p)}; }
INLINE void storev(realv a, double *p) { _mm256_storeu_pd(p, a.v); }
INLINE realv operator+(realv a, realv b) { return {_mm256_add_pd(a.v, b.v)}; }
INLINE realv operator-(realv a, realv b) { return {_mm256_sub_pd(a.v, b.v)}; }
INLINE realv operator*(realv a, realv b) { return {_mm256_mul_pd(a.v, b.v)}; }
INLINE realv fmav(realv a, realv b, realv c) { return {_mm256_fmadd_pd(a.v, b.v, c.v)}; }
INLINE uint operator<=(realv a, realv b) {
    return static_cast<uint>(_mm256_movemask_pd(_mm256_cmp_pd(a.v, b.v, _CMP_LE_OQ)));
}

#elif defined(NEON)

using real = double;
struct realv {
    float64x2_t lo, hi;
};
#define LANES 4

INLINE realv splatv(double a) { return {vdupq_n_f64(a), vdupq_n_f64(a)}; }
INLINE realv loadv(const double *p) { return {vld1q_f64(p), vld1q_f64(p + 2)}; }
INLINE void storev(realv a, double *p) {
    vst1q_f64(p, a.lo);
    vst1q_f64(p + 2, a.hi);
}
INLINE realv operator+(realv a, realv b) { return {vaddq_f64(a.lo, b.lo), vaddq_f64(a.hi, b.hi)}; }
INLINE realv operator-(realv a, realv b) { return {vsubq_f64(a.lo, b.lo), vsubq_f64(a.hi, b.hi)}; }
INLINE realv operator*(realv a, realv b) { return {vmulq_f64(a.lo, b.lo), vmulq_f64(a.hi, b.hi)}; }
INLINE realv fmav(realv a, realv b, realv c) {
    return {vfmaq_f64(c.lo, a.lo, b.lo), vfmaq_f64(c.hi, a.hi, b.hi)};
}
INLINE uint operator<=(realv a, realv b) {
    uint32x4_t lanes = vcombine_u32(vmovn_u64(vcleq_f64(a.lo, b.lo)), vmovn_u64(vcleq_f64(a.hi, b.hi)));
    return lane_bits(lanes, vdupq_n_u32(0));
}

#else

using real = double;
struct realv {
    double x, y, z, w;
};
#define LANES 4

INLINE realv splatv(double a) { return {a, a, a, a}; }
INLINE realv loadv(const double *p) { return {p[0], p[1], p[2], p[3]}; }
INLINE void storev(realv a, double *p) { memcpy(p, &a, sizeof a); }
INLINE realv operator+(realv a, realv b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
INLINE realv operator-(realv a, realv b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
INLINE realv operator*(realv a, realv b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
INLINE realv fmav(realv a, realv b, realv c) { return a * b + c; }
INLINE uint operator<=(realv a, realv b) {
    return (a.x <= b.x ? 1u : 0u) | (a.y <= b.y ? 2u : 0u) | (a.z <= b.z ? 4u : 0u) | (a.w <= b.w ? 8u : 0u);
}

#endif

#define lanesv lanes8

} // namespace
