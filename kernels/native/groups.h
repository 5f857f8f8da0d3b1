// Copies between structs of single values and a struct of varying values, which has one of them in each lane.
// Both have the same fields, each of one word.
#pragma once

constexpr uint GROUP_PATHS = 8;

#ifdef HAS_WIDE_SHADING
template <typename Wide, typename Single> INLINE void load_group(Wide *to, Single *const *from) {
    static_assert(sizeof(Wide) == GROUP_PATHS * sizeof(Single));
    wide::load_lanes(reinterpret_cast<wide::vuint *>(to), reinterpret_cast<const uint *const *>(from),
                     WORDS_IN(Single));
}

template <typename Wide, typename Single> INLINE void store_group(Single *const *to, const Wide *from) {
    static_assert(sizeof(Wide) == GROUP_PATHS * sizeof(Single));
    wide::store_lanes(reinterpret_cast<uint *const *>(to), reinterpret_cast<const wide::vuint *>(from),
                      WORDS_IN(Single));
}

template <typename Wide, typename Single> INLINE void store_in_row(Single *first, const Wide *from) {
    Single *to[GROUP_PATHS];
    for (uint lane = 0; lane < GROUP_PATHS; lane++) to[lane] = first + lane;
    store_group(to, from);
}
#endif
