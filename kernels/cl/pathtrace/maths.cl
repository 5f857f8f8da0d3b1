// Portable versions of the maths functions that each driver would round differently.

// NaN becomes `low`, so the result is safe to use as an index.
INLINE vfloat clamp1(vfloat a, vfloat low, vfloat high) { return min1(max1(a, low), high); }

// Floor, for values that fit an int.
INLINE vfloat floor1(vfloat a) {
#ifdef X86_RUNTIME
    return __builtin_floorf(a);
#else
    vfloat whole = to_float(to_whole(a));
    return whole - where(a < whole, 1.0f, 0.0f);
#endif
}

// 2 to the power of `x`, for `x` up to 0. The relative error is under 2e-6.
INLINE vfloat power_of_two(vfloat x) {
    x = clamp1(x, -120.0f, 0.0f);
    vfloat whole = floor1(x + 0.5f);
    vfloat y = (x - whole) * 0.69314718f;
    vfloat series =
        1.0f +
        y * (1.0f + y * (1.0f / 2 + y * (1.0f / 6 + y * (1.0f / 24 + y * (1.0f / 120 + y * (1.0f / 720))))));
    return series * as_float((to_whole(whole) + 127) << 23);
}

// The binary logarithm of a positive number, by the series of artanh around the nearest power of two.
INLINE vfloat log_of(vfloat x) {
    vuint exponent = (as_uint(x) + 0x004afb0du) >> 23;
    vfloat rest = as_float(as_uint(x) - ((exponent - 127) << 23)), y = (rest - 1.0f) / (rest + 1.0f),
           yy = y * y;
    return to_float(exponent - 127) +
           2.88539008f * y * (1.0f + yy * (1.0f / 3 + yy * (1.0f / 5 + yy * (1.0f / 7))));
}

// atan2(y, x) in turns, from -1/2 to 1/2, to within 2e-6. The polynomial is Hastings's.
INLINE vfloat turns_of(vfloat x, vfloat y) {
    vfloat ax = abs1(x), ay = abs1(y), t = min1(ax, ay) / max1(max1(ax, ay), 1e-30f), tt = t * t;
    vfloat turns =
        t * (0.5f / PI) *
        (0.9998660f + tt * (-0.3302995f + tt * (0.1801410f + tt * (-0.0851330f + tt * 0.0208351f))));
    turns = where(ay > ax, 0.25f - turns, turns);
    return flip1(where(x < 0.0f, 0.5f - turns, turns), y);
}

// Cosine and sine, for turns from -1/2 to 1/2.
INLINE vfloat cosine_of_turns(vfloat turns) { return sine_of_turns(0.25f - abs1(turns)); }
INLINE vfloat wide_sine_of_turns(vfloat turns) { return flip1(cosine_of_turns(0.25f - abs1(turns)), turns); }
