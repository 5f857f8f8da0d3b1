// Eight lanes in two NEON registers. varying.h includes this within its namespace `wide`.
#pragma once

struct vfloat {
    float32x4_t lo, hi;
    vfloat() = default;
    MEMBER vfloat(float32x4_t low, float32x4_t high) : lo(low), hi(high) {}
    template <typename T, IfOneOf<T, float> = true> MEMBER vfloat(T a) : lo(vdupq_n_f32(a)), hi(lo) {}
};

struct vuint {
    uint32x4_t lo, hi;
    vuint() = default;
    MEMBER vuint(uint32x4_t low, uint32x4_t high) : lo(low), hi(high) {}
    template <typename T, IfOneOf<T, uint, int> = true>
    MEMBER vuint(T a) : lo(vdupq_n_u32(static_cast<uint>(a))), hi(lo) {}
};

// A lane has all of its bits set, or none.
struct vbool {
    uint32x4_t lo, hi;
    vbool() = default;
    MEMBER vbool(uint32x4_t low, uint32x4_t high) : lo(low), hi(high) {}
    template <typename T, IfOneOf<T, bool> = true>
    MEMBER vbool(T a) : lo(vdupq_n_u32(0u - static_cast<uint>(a))), hi(lo) {}
};

// These define a function that applies one instruction to both registers.
#define UNARY(result, name, argument, neon) \
    INLINE result name(argument a) { return {neon(a.lo), neon(a.hi)}; }
#define BINARY(result, name, argument, neon) \
    INLINE result name(argument a, argument b) { return {neon(a.lo, b.lo), neon(a.hi, b.hi)}; }

BINARY(vfloat, operator+, vfloat, vaddq_f32)
BINARY(vfloat, operator-, vfloat, vsubq_f32)
BINARY(vfloat, operator*, vfloat, vmulq_f32)
BINARY(vfloat, operator/, vfloat, vdivq_f32)
BINARY(vbool, operator<, vfloat, vcltq_f32)
BINARY(vbool, operator<=, vfloat, vcleq_f32)
BINARY(vbool, operator>, vfloat, vcgtq_f32)
BINARY(vbool, operator>=, vfloat, vcgeq_f32)
BINARY(vbool, operator==, vfloat, vceqq_f32)
BINARY(vuint, operator+, vuint, vaddq_u32)
BINARY(vuint, operator-, vuint, vsubq_u32)
BINARY(vuint, operator*, vuint, vmulq_u32)
BINARY(vuint, operator&, vuint, vandq_u32)
BINARY(vuint, operator|, vuint, vorrq_u32)
BINARY(vuint, operator^, vuint, veorq_u32)
BINARY(vbool, operator==, vuint, vceqq_u32)
BINARY(vbool, operator>=, vuint, vcgeq_u32)
BINARY(vbool, operator&&, vbool, vandq_u32)
BINARY(vbool, operator||, vbool, vorrq_u32)
UNARY(vbool, operator!, vbool, vmvnq_u32)
UNARY(vuint, as_uint, vfloat, vreinterpretq_u32_f32)
UNARY(vfloat, as_float, vuint, vreinterpretq_f32_u32)
UNARY(vfloat, sqrt1, vfloat, vsqrtq_f32)
UNARY(vfloat, abs1, vfloat, vabsq_f32)
UNARY(vfloat, operator-, vfloat, vnegq_f32)

// NEON shifts right by a negative count.
INLINE vuint operator<<(vuint a, int bits) {
    return {vshlq_u32(a.lo, vdupq_n_s32(bits)), vshlq_u32(a.hi, vdupq_n_s32(bits))};
}
INLINE vuint operator>>(vuint a, int bits) { return a << -bits; }

INLINE vfloat to_float(vuint whole) {
    return {vcvtq_f32_s32(vreinterpretq_s32_u32(whole.lo)), vcvtq_f32_s32(vreinterpretq_s32_u32(whole.hi))};
}
INLINE vuint to_whole(vfloat a) {
    return {vreinterpretq_u32_s32(vcvtq_s32_f32(a.lo)), vreinterpretq_u32_s32(vcvtq_s32_f32(a.hi))};
}

INLINE vfloat where(vbool condition, vfloat a, vfloat b) {
    return {vbslq_f32(condition.lo, a.lo, b.lo), vbslq_f32(condition.hi, a.hi, b.hi)};
}

// NEON's own minimum and maximum treat NaN and negative zero differently from x86-64's.
INLINE vfloat min1(vfloat a, vfloat b) { return where(a < b, a, b); }
INLINE vfloat max1(vfloat a, vfloat b) { return where(a > b, a, b); }

INLINE uint lane_mask(vbool condition) { return lane_bits(condition.lo, condition.hi); }
INLINE bool any_lane(vbool condition) { return vmaxvq_u32(vorrq_u32(condition.lo, condition.hi)) != 0; }
INLINE uint first_lane(vuint value) { return vgetq_lane_u32(value.lo, 0); }
INLINE vuint lane_numbers() {
    const uint numbers[PATH_LANES] = {0, 1, 2, 3, 4, 5, 6, 7};
    return {vld1q_u32(numbers), vld1q_u32(numbers + 4)};
}

// Transposes four rows of four words, in each of the two registers.
INLINE void transpose4(vuint *rows) {
    auto zip_low = [](vuint a, vuint b) { return vuint(vzip1q_u32(a.lo, b.lo), vzip1q_u32(a.hi, b.hi)); };
    auto zip_high = [](vuint a, vuint b) { return vuint(vzip2q_u32(a.lo, b.lo), vzip2q_u32(a.hi, b.hi)); };
    vuint a = zip_low(rows[0], rows[2]), b = zip_high(rows[0], rows[2]);
    vuint c = zip_low(rows[1], rows[3]), d = zip_high(rows[1], rows[3]);
    rows[0] = zip_low(a, c), rows[1] = zip_high(a, c);
    rows[2] = zip_low(b, d), rows[3] = zip_high(b, d);
}

// Reads the word `at` of each lane's address.
INLINE vuint load_word(const uint *const *from, uint at) {
    auto four_lanes = [&](uint first) {
        uint32x4_t words = vld1q_dup_u32(from[first] + at);
        words = vld1q_lane_u32(from[first + 1] + at, words, 1);
        words = vld1q_lane_u32(from[first + 2] + at, words, 2);
        return vld1q_lane_u32(from[first + 3] + at, words, 3);
    };
    return {four_lanes(0), four_lanes(4)};
}

// Reads the four words from `at` on, of each lane's address.
INLINE void load_four_words(vuint *to, const uint *const *from, uint at) {
    vuint rows[4];
    for (uint row = 0; row < 4; row++) rows[row] = {vld1q_u32(from[row] + at), vld1q_u32(from[row + 4] + at)};
    transpose4(rows);
    for (uint row = 0; row < 4; row++) to[row] = rows[row];
}

INLINE void store_four_words(uint *const *to, uint at, const vuint *from) {
    vuint rows[4] = {from[0], from[1], from[2], from[3]};
    transpose4(rows);
    for (uint row = 0; row < 4; row++) {
        vst1q_u32(to[row] + at, rows[row].lo);
        vst1q_u32(to[row + 4] + at, rows[row].hi);
    }
}
