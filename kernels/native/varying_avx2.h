// Eight lanes in one AVX2 register. varying.h includes this within its namespace `wide`.
#pragma once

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

#define FLOAT_FUNCTION(name, x86) \
    INLINE vfloat name(vfloat a, vfloat b) { return _mm256_##x86##_ps(a.v, b.v); }
#define FLOAT_COMPARISON(op, predicate) \
    INLINE vbool operator op(vfloat a, vfloat b) { return vbool(_mm256_cmp_ps(a.v, b.v, predicate)); }
#define UINT_OPERATOR(op, x86) \
    INLINE vuint operator op(vuint a, vuint b) { return _mm256_##x86(a.v, b.v); }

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

INLINE vuint operator<<(vuint a, int bits) { return _mm256_slli_epi32(a.v, bits); }
INLINE vuint operator>>(vuint a, int bits) { return _mm256_srli_epi32(a.v, bits); }

INLINE vbool operator&&(vbool a, vbool b) { return vbool(_mm256_and_ps(a.v, b.v)); }
INLINE vbool operator||(vbool a, vbool b) { return vbool(_mm256_or_ps(a.v, b.v)); }
INLINE vbool operator!(vbool a) { return vbool(_mm256_xor_ps(a.v, vbool(true).v)); }
INLINE vbool operator==(vuint a, vuint b) { return vbool(_mm256_cmpeq_epi32(a.v, b.v)); }
INLINE vbool operator>=(vuint a, vuint b) { return a == _mm256_max_epu32(a.v, b.v); }

INLINE vuint as_uint(vfloat a) { return _mm256_castps_si256(a.v); }
INLINE vfloat as_float(vuint a) { return _mm256_castsi256_ps(a.v); }
INLINE vfloat to_float(vuint whole) { return _mm256_cvtepi32_ps(whole.v); }
INLINE vuint to_whole(vfloat a) { return _mm256_cvttps_epi32(a.v); }
INLINE vfloat sqrt1(vfloat a) { return _mm256_sqrt_ps(a.v); }
INLINE vfloat abs1(vfloat a) { return as_float(as_uint(a) & 0x7fffffffu); }
INLINE vfloat operator-(vfloat a) { return as_float(as_uint(a) ^ 0x80000000u); }

INLINE vfloat where(vbool condition, vfloat a, vfloat b) { return _mm256_blendv_ps(b.v, a.v, condition.v); }

INLINE uint lane_mask(vbool condition) { return static_cast<uint>(_mm256_movemask_ps(condition.v)); }
INLINE bool any_lane(vbool condition) { return lane_mask(condition) != 0; }
INLINE uint first_lane(vuint value) {
    return static_cast<uint>(_mm_cvtsi128_si32(_mm256_castsi256_si128(value.v)));
}
INLINE vuint lane_numbers() { return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7); }

// Transposes four rows of four words, in each half of the registers.
INLINE void transpose4(__m256 *rows) {
    __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 c = _mm256_unpacklo_ps(rows[2], rows[3]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    rows[0] = _mm256_shuffle_ps(a, c, 0x44), rows[1] = _mm256_shuffle_ps(a, c, 0xee);
    rows[2] = _mm256_shuffle_ps(b, d, 0x44), rows[3] = _mm256_shuffle_ps(b, d, 0xee);
}

// Reads the word `at` of each lane's address. The CPU's own gather instruction is slower.
INLINE vuint load_word(const uint *const *from, uint at) {
    auto word = [&](uint lane) { return static_cast<int>(from[lane][at]); };
    return _mm256_setr_epi32(word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7));
}

// Reads the four words from `at` on, of each lane's address.
INLINE void load_four_words(vuint *to, const uint *const *from, uint at) {
    auto four = [&](uint lane) { return _mm_loadu_ps(reinterpret_cast<const float *>(from[lane] + at)); };
    __m256 rows[4];
    for (uint row = 0; row < 4; row++)
        rows[row] = _mm256_insertf128_ps(_mm256_castps128_ps256(four(row)), four(row + 4), 1);
    transpose4(rows);
    for (uint row = 0; row < 4; row++) to[row] = as_uint(rows[row]);
}

INLINE void store_four_words(uint *const *to, uint at, const vuint *from) {
    __m256 rows[4];
    for (uint row = 0; row < 4; row++) rows[row] = as_float(from[row]).v;
    transpose4(rows);
    for (uint row = 0; row < 4; row++) {
        _mm_storeu_ps(reinterpret_cast<float *>(to[row] + at), _mm256_castps256_ps128(rows[row]));
        _mm_storeu_ps(reinterpret_cast<float *>(to[row + 4] + at), _mm256_extractf128_ps(rows[row], 1));
    }
}
