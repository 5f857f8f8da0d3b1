// Eight floats at once: one AVX register, two SSE or NEON registers, or a loop for the compiler to vectorise.
// A comparison gives one bit for each lane.
#pragma once

namespace {

#if defined(__AVX2__)

struct float8 {
    __m256 v;
};

#define ARITHMETIC(name, x86, neon, plain) \
    INLINE float8 name(float8 a, float8 b) { return {_mm256_##x86##_ps(a.v, b.v)}; }
#define COMPARISON(op, avx, sse, neon) \
    INLINE uint operator op(float8 a, float8 b) { \
        return static_cast<uint>(_mm256_movemask_ps(_mm256_cmp_ps(a.v, b.v, avx))); \
    }

INLINE float8 splat8(float a) { return {_mm256_set1_ps(a)}; }
INLINE float8 load8(const float *p) { return {_mm256_loadu_ps(p)}; }
INLINE void store8(float8 a, float *p) { _mm256_storeu_ps(p, a.v); }
INLINE float8 sqrt8(float8 a) { return {_mm256_sqrt_ps(a.v)}; }

#elif (defined(__x86_64__) || defined(_M_X64)) && !defined(PORTABLE_FLOAT8)

struct float8 {
    __m128 lo, hi;
};

#define ARITHMETIC(name, x86, neon, plain) \
    INLINE float8 name(float8 a, float8 b) { \
        return {_mm_##x86##_ps(a.lo, b.lo), _mm_##x86##_ps(a.hi, b.hi)}; \
    }
#define COMPARISON(op, avx, sse, neon) \
    INLINE uint operator op(float8 a, float8 b) { \
        return static_cast<uint>(_mm_movemask_ps(sse(a.lo, b.lo)) | _mm_movemask_ps(sse(a.hi, b.hi)) << 4); \
    }

INLINE float8 splat8(float a) { return {_mm_set1_ps(a), _mm_set1_ps(a)}; }
INLINE float8 load8(const float *p) { return {_mm_loadu_ps(p), _mm_loadu_ps(p + 4)}; }
INLINE void store8(float8 a, float *p) {
    _mm_storeu_ps(p, a.lo);
    _mm_storeu_ps(p + 4, a.hi);
}
INLINE float8 sqrt8(float8 a) { return {_mm_sqrt_ps(a.lo), _mm_sqrt_ps(a.hi)}; }

#elif defined(NEON)

struct float8 {
    float32x4_t lo, hi;
};

// NEON has no instruction that gathers a bit from each lane, so each lane keeps its own bit and they are
// added.
INLINE uint lane_bits(uint32x4_t lo, uint32x4_t hi) {
    const uint16_t bits[8] = {1, 2, 4, 8, 16, 32, 64, 128};
    uint16x8_t lanes = vuzp1q_u16(vreinterpretq_u16_u32(lo), vreinterpretq_u16_u32(hi));
    return vaddvq_u16(vandq_u16(lanes, vld1q_u16(bits)));
}

#define ARITHMETIC(name, x86, neon, plain) \
    INLINE float8 name(float8 a, float8 b) { return {neon(a.lo, b.lo), neon(a.hi, b.hi)}; }
#define COMPARISON(op, avx, sse, neon) \
    INLINE uint operator op(float8 a, float8 b) { return lane_bits(neon(a.lo, b.lo), neon(a.hi, b.hi)); }

INLINE float8 splat8(float a) { return {vdupq_n_f32(a), vdupq_n_f32(a)}; }
INLINE float8 load8(const float *p) { return {vld1q_f32(p), vld1q_f32(p + 4)}; }
INLINE void store8(float8 a, float *p) {
    vst1q_f32(p, a.lo);
    vst1q_f32(p + 4, a.hi);
}
INLINE float8 sqrt8(float8 a) { return {vsqrtq_f32(a.lo), vsqrtq_f32(a.hi)}; }

#else

struct float8 {
    float v[8];
};

#define EACH_LANE(value) \
    float8 result; \
    for (int i = 0; i < 8; i++) result.v[i] = (value); \
    return result;
#define ARITHMETIC(name, x86, neon, plain) \
    INLINE float8 name(float8 a, float8 b) { EACH_LANE(plain) }
#define COMPARISON(op, avx, sse, neon) \
    INLINE uint operator op(float8 a, float8 b) { \
        uint bits = 0; \
        for (int i = 0; i < 8; i++) bits |= static_cast<uint>(a.v[i] op b.v[i]) << i; \
        return bits; \
    }

INLINE float8 splat8(float a){EACH_LANE(a)} INLINE float8 load8(const float *p){EACH_LANE(p[i])} INLINE
    void store8(float8 a, float *p) {
    memcpy(p, a.v, sizeof a.v);
}
INLINE float8 sqrt8(float8 a){EACH_LANE(sqrtf(a.v[i]))}

#endif

ARITHMETIC(operator+, add, vaddq_f32, a.v[i] + b.v[i])
ARITHMETIC(operator-, sub, vsubq_f32, a.v[i] - b.v[i])
ARITHMETIC(operator*, mul, vmulq_f32, a.v[i] * b.v[i])
ARITHMETIC(operator/, div, vdivq_f32, a.v[i] / b.v[i])
ARITHMETIC(min8, min, vminnmq_f32, a.v[i] < b.v[i] ? a.v[i] : b.v[i])
ARITHMETIC(max8, max, vmaxnmq_f32, a.v[i] > b.v[i] ? a.v[i] : b.v[i])
COMPARISON(<, _CMP_LT_OQ, _mm_cmplt_ps, vcltq_f32)
COMPARISON(<=, _CMP_LE_OQ, _mm_cmple_ps, vcleq_f32)

INLINE uint lanes8(uint test) { return test; }

INLINE float8 fma8(float8 a, float8 b, float8 c) {
#if defined(__AVX2__)
    return {_mm256_fmadd_ps(a.v, b.v, c.v)};
#elif defined(NEON)
    return {vfmaq_f32(c.lo, a.lo, b.lo), vfmaq_f32(c.hi, a.hi, b.hi)};
#else
    return a * b + c;
#endif
}

} // namespace
