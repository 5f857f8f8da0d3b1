// A vector of `real`, for kernels that are built once in floats and once, with DOUBLES, in doubles.
// native/real.h gives the same names to C++.

#ifdef DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
typedef double4 realv;
#define LANES 4
#define storev(v, p) vstore4((v), 0, (p))
#ifdef X86_RUNTIME
#if __has_builtin(__builtin_ia32_vfmaddpd256)
#define fmav(a, b, c) __builtin_ia32_vfmaddpd256((a), (b), (c))
#else
#define fmav(a, b, c) fma((a), (b), (c))
#endif
#define lanesv(test) ((uint)__builtin_ia32_movmskpd256(as_double4(test)))
#else
// Every device that has doubles fuses them in hardware.
#define fmav(a, b, c) fma((a), (b), (c))
#define lanesv(test) lanes8((int8)(convert_int4(test), (int4)(0)))
#endif
#else
typedef float real;
typedef float8 realv;
#define LANES 8
#define storev store8
#define fmav fma8
#define lanesv lanes8
#endif

#define splatv(x) ((realv)(x))
#define loadv(p) (*(__global const realv *)(p))
