// Portable versions of the maths functions that each driver would round differently.

INLINE float3 splat3(float a) { return vec3(a, a, a); }
INLINE float sum3(float3 a) { return a.x + a.y + a.z; }
INLINE float3 mix3(float3 a, float3 b, float share) { return a + (b - a) * share; }
INLINE float3 at_most3(float3 a, float b) { return vec3(min1(a.x, b), min1(a.y, b), min1(a.z, b)); }

// NaN becomes `low`, so the result is safe to use as an index.
INLINE float clamp1(float a, float low, float high) { return min1(max1(a, low), high); }

// Floor, for values that fit an int.
INLINE int floor1(float a) {
    int whole = (int)a;
    return whole - (int)(a < (float)whole);
}

// 2 to the power of `x`, for `x` up to 0. The relative error is under 2e-6.
INLINE float power_of_two(float x) {
    x = clamp1(x, -120.0f, 0.0f);
    int whole = floor1(x + 0.5f);
    float y = (x - (float)whole) * 0.69314718f;
    float series =
        1.0f +
        y * (1.0f + y * (1.0f / 2 + y * (1.0f / 6 + y * (1.0f / 24 + y * (1.0f / 120 + y * (1.0f / 720))))));
    return series * as_float((uint)(whole + 127) << 23);
}

// The binary logarithm of a positive number, by the series of artanh around the nearest power of two.
INLINE float log_of(float x) {
    uint exponent = (as_uint(x) + 0x004afb0du) >> 23;
    float rest = as_float(as_uint(x) - ((exponent - 127) << 23)), y = (rest - 1.0f) / (rest + 1.0f),
          yy = y * y;
    return (float)((int)exponent - 127) +
           2.88539008f * y * (1.0f + yy * (1.0f / 3 + yy * (1.0f / 5 + yy * (1.0f / 7))));
}

// atan2(y, x) in turns, from -1/2 to 1/2, to within 2e-6. The polynomial is Hastings's.
INLINE float turns_of(float x, float y) {
    float ax = abs1(x), ay = abs1(y), t = min1(ax, ay) / max1(max1(ax, ay), 1e-30f), tt = t * t;
    float turns =
        t * (0.5f / PI) *
        (0.9998660f + tt * (-0.3302995f + tt * (0.1801410f + tt * (-0.0851330f + tt * 0.0208351f))));
    turns = ay > ax ? 0.25f - turns : turns;
    return flip1(x < 0.0f ? 0.5f - turns : turns, y);
}

// Cosine and sine, for turns from -1/2 to 1/2.
INLINE float cosine_of_turns(float turns) { return sine_of_turns(0.25f - abs1(turns)); }
INLINE float wide_sine_of_turns(float turns) { return flip1(cosine_of_turns(0.25f - abs1(turns)), turns); }
