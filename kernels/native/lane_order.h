// Reorders the eight lanes of an AVX2 register without branches.
#pragma once

namespace wide {

INLINE vuint load_words(const void *from) { return _mm256_loadu_si256(static_cast<const __m256i *>(from)); }
INLINE void store_words(void *to, vuint words) { _mm256_storeu_si256(static_cast<__m256i *>(to), words.v); }

// A bit for each lane whose highest bit is set.
INLINE uint sign_bits(vuint words) { return lane_mask(vbool(words.v)); }
INLINE uint count_bits(uint bits) { return static_cast<uint>(_mm_popcnt_u32(bits)); }

// Each lane of the result is the lane of `words` that the three lowest bits of `order` name.
INLINE vuint permute(vuint words, vuint order) { return _mm256_permutevar8x32_epi32(words.v, order.v); }

// For each mask, the numbers of its lanes.
struct LaneLists {
    uint8_t of_mask[256][8];
};

// The lists are in ascending order, except that `lowest_last` moves the first number to the end.
constexpr LaneLists lane_lists(bool lowest_last) {
    LaneLists lists = {};
    for (uint mask = 0; mask < 256; mask++) {
        uint count = 0;
        uint early = lowest_last ? mask & (mask - 1) : mask;
        for (uint8_t lane = 0; lane < 8; lane++) {
            if (early >> lane & 1) lists.of_mask[mask][count++] = lane;
        }
        for (uint8_t lane = 0; lane < 8; lane++) {
            if ((mask ^ early) >> lane & 1) lists.of_mask[mask][count++] = lane;
        }
    }
    return lists;
}

constexpr LaneLists ASCENDING = lane_lists(false);
constexpr LaneLists LOWEST_LAST = lane_lists(true);

// The order for `permute` that moves the lanes of a mask to the front.
INLINE vuint packing_order(const LaneLists &lists, uint mask) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i *>(lists.of_mask[mask])));
}

// One layer of a sorting network. The lanes in SMALLER take the smaller of their two values.
template <int SMALLER> INLINE __m256i compare_exchange(__m256i values, __m256i partners) {
    return _mm256_blend_epi32(_mm256_max_epi32(values, partners), _mm256_min_epi32(values, partners),
                              SMALLER);
}

// Sorts the lanes as signed numbers, greatest first, with a bitonic network.
INLINE vuint sort_descending(vuint words) {
    __m256i a = words.v;
    a = compare_exchange<0xaa>(a, _mm256_shuffle_epi32(a, _MM_SHUFFLE(2, 3, 0, 1)));
    a = compare_exchange<0xcc>(a, _mm256_shuffle_epi32(a, _MM_SHUFFLE(0, 1, 2, 3)));
    a = compare_exchange<0xaa>(a, _mm256_shuffle_epi32(a, _MM_SHUFFLE(2, 3, 0, 1)));
    a = compare_exchange<0xf0>(a, permute(a, 7u - lane_numbers()).v);
    a = compare_exchange<0xcc>(a, _mm256_shuffle_epi32(a, _MM_SHUFFLE(1, 0, 3, 2)));
    return compare_exchange<0xaa>(a, _mm256_shuffle_epi32(a, _MM_SHUFFLE(2, 3, 0, 1)));
}

} // namespace wide
