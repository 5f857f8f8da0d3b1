// Built-in kernels are written in a subset of OpenCL C that also compiles as C++. This file defines its
// macros for OpenCL, and native/prelude.h defines the same names for C++.

// Watertight intersection needs products to be rounded as written, so only explicit calls such as fma8 fuse.
#pragma OPENCL FP_CONTRACT OFF

// Oclgrind cannot run what LLVM's inliner leaves behind, and is given -DINLINE=static.
#ifndef INLINE
#define INLINE static inline __attribute__((always_inline))
#endif

// In place of a block number, this marks a row of work-items that only pads a launch.
#define IDLE 0xFFFFFFFFu

// Never write (float3)(a, b, c): in C++ that is a comma expression.
#define vec3(x, y, z) ((float3)((x), (y), (z)))
#define splat8(x) ((float8)(x))
#define load8(p) (*(__global const float8 *)(p))
#define store8(v, p) vstore8((v), 0, (p))

#if defined(__AVX2__) && defined(__FMA__) && defined(__has_builtin) && !defined(PORTABLE_FLOAT8)
#if __has_builtin(__builtin_ia32_minps256) && __has_builtin(__builtin_ia32_movmskps256)
#define X86_RUNTIME
#endif
#endif

// For large functions that need not be inlined. A CPU runtime would inline them all, and run slower for the
// size of the code.
#ifdef X86_RUNTIME
#define OUTLINE static __attribute__((noinline))
#else
#define OUTLINE static
#endif

// The agent defines IG_HAS_FMA for a device that fuses in hardware. On any other, `fma` is very slow.
#if defined(IG_HAS_FMA) || defined(X86_RUNTIME)
#define fma1(a, b, c) fma((a), (b), (c))
#else
#define fma1(a, b, c) mad((a), (b), (c))
#endif

#ifdef X86_RUNTIME
// A CPU runtime's library versions of these functions are not inlined, or handle cases that cannot arise
// here. Which built-ins exist depends on the version of Clang.
#if __has_builtin(__builtin_ia32_vfmaddps256)
#define fma8(a, b, c) __builtin_ia32_vfmaddps256((a), (b), (c))
#else
#define fma8(a, b, c) fma((a), (b), (c))
#endif
#if __has_builtin(__builtin_ia32_sqrtps256)
#define sqrt8(a) __builtin_ia32_sqrtps256(a)
#else
#define sqrt8(a) sqrt(a)
#endif
#define min8(a, b) __builtin_ia32_minps256((a), (b))
#define max8(a, b) __builtin_ia32_maxps256((a), (b))
#define sqrt1(a) __builtin_sqrtf(a)
#define lanes8(test) ((uint)__builtin_ia32_movmskps256(as_float8(test)))
#define lowest_bit(bits) ((uint)__builtin_ctz(bits))
#else
#define fma8 fma1
#define min8(a, b) fmin((a), (b))
#define max8(a, b) fmax((a), (b))
#define sqrt8(a) sqrt(a)
#define sqrt1(a) sqrt(a)

// One bit for each lane in which a comparison holds.
INLINE uint lanes8(int8 test) {
    int8 bits = test & (int8)(1, 2, 4, 8, 16, 32, 64, 128);
    int4 four = bits.lo | bits.hi;
    return (uint)(four.x | four.y | four.z | four.w);
}

INLINE uint lowest_bit(uint bits) { return 31 - clz(bits & -bits); }
#endif
