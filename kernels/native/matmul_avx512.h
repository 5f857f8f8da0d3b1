// cl/matmul.cl for AVX-512, with the same arithmetic in the same order, and so the same bits.
//
// A row of a strip fits one register here, and six sums are too few to hide the latency of a fused
// multiply-add. So a work-item computes two of its partial sums at once.
#pragma once

#ifdef DOUBLES
using StripRow = __m512d;
#define AVX512(operation) _mm512_##operation##_pd
#else
using StripRow = __m512;
#define AVX512(operation) _mm512_##operation##_ps
#endif

constexpr size_t STRIP_WIDTH = 2 * LANES;
static_assert(sizeof(StripRow) == STRIP_WIDTH * sizeof(real));

// Adds COUNT consecutive partial sums to `out`, each of `terms` terms. `a` and `b` point at the first term.
template <size_t COUNT>
INLINE void add_partial_sums(real *out, const real *a, const real *b, size_t depth, size_t terms) {
    StripRow sums[COUNT][ROWS];
    for (size_t sum = 0; sum < COUNT; sum++) {
        for (size_t row = 0; row < ROWS; row++) sums[sum][row] = AVX512(setzero)();
    }
    for (size_t term = 0; term < terms; term++) {
        for (size_t sum = 0; sum < COUNT; sum++) {
            size_t step = sum * PARTIAL_SUM_TERMS + term;
            StripRow right = AVX512(loadu)(b + step * STRIP_WIDTH);
            for (size_t row = 0; row < ROWS; row++) {
                sums[sum][row] = AVX512(fmadd)(AVX512(set1)(a[row * depth + step]), right, sums[sum][row]);
            }
        }
    }
    for (size_t row = 0; row < ROWS; row++) {
        StripRow total = AVX512(loadu)(out + row * STRIP_WIDTH);
        for (size_t sum = 0; sum < COUNT; sum++) total = AVX512(add)(total, sums[sum][row]);
        AVX512(storeu)(out + row * STRIP_WIDTH, total);
    }
}

static void matmul_avx512(const Params *params, const uint *part, real *out, const real *a, const real *b) {
    size_t item = get_global_id(0), depth = params->depth;
    a += (size_t{part[2]} * params->items + item) * depth * ROWS;
    b += (size_t{part[3]} * params->parts + part[1]) * depth * STRIP_WIDTH;
    out += item * ROWS * STRIP_WIDTH;

    memset(out, 0, ROWS * sizeof(StripRow));
    size_t step = 0;
    for (; step + 2 * PARTIAL_SUM_TERMS <= depth; step += 2 * PARTIAL_SUM_TERMS) {
        add_partial_sums<2>(out, a + step, b + step * STRIP_WIDTH, depth, PARTIAL_SUM_TERMS);
    }
    for (; step < depth; step += PARTIAL_SUM_TERMS) {
        size_t terms = depth - step < PARTIAL_SUM_TERMS ? depth - step : PARTIAL_SUM_TERMS;
        add_partial_sums<1>(out, a + step, b + step * STRIP_WIDTH, depth, terms);
    }
}
