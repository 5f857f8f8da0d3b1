//! The quirks that change a kernel's source on its way to the compiler.

use crate::has;

/// Makes square roots up to 2.5 ulp off, where OpenCL allows 3. Makes divisors up to 1 ulp off,
/// which keeps quotients within the 2.5 ulp allowed. Each error is derived from a hash of the
/// value.
const ROUNDING: &str = r#"
#define PORTABLE_FLOAT8
#define OVERLOAD static inline __attribute__((overloadable))
#define ERROR(bits, most) ((((bits) * 0x9e3779b9u >> 16) % (2 * (most) + 1)) - (most))
#define IS_ORDINARY(x) (fabs(x) > 1e-30f && fabs(x) < 1e29f)
OVERLOAD float off(float x, uint most) {
    return IS_ORDINARY(x) ? as_float(as_uint(x) + ERROR(as_uint(x), most)) : x;
}
OVERLOAD float8 off(float8 x, uint most) {
    return select(x, as_float8(as_uint8(x) + ERROR(as_uint8(x), most)), IS_ORDINARY(x));
}
OVERLOAD double off(double x, uint most) { return x; }
OVERLOAD int off(int x, uint most) { return x; }
OVERLOAD uint off(uint x, uint most) { return x; }
OVERLOAD long off(long x, uint most) { return x; }
OVERLOAD ulong off(ulong x, uint most) { return x; }
OVERLOAD float true_sqrt(float x) { return sqrt(x); }
OVERLOAD float8 true_sqrt(float8 x) { return sqrt(x); }
OVERLOAD double true_sqrt(double x) { return sqrt(x); }
#undef sqrt
#define sqrt(x) off(true_sqrt(x), 2u)
#undef mad
#define mad(a, b, c) ((a) * (b) + (c))
"#;

/// The line at which the single kernel starts its work.
const SINGLE_KERNELS_WORK: &str = "Sums sums = sum_samples(params, part, item, header, frames);";
/// Grey with noise, whose level differs from block to block, so that adaptive sampling stops at many different
/// points. The small launches of a self-test are computed.
const MADE_UP_PIXEL: &str = "
if (get_global_size(1) > 16) {
    float level = (float)(hash32(part[0]) >> 24) * (1.0f / 255);
    float noise = (float)(hash32(hash32(part[0] * 64 + item) + part[1]) >> 24) * (1.0f / 255) - 0.5f;
    store3(splat3(8.0f + 4.0f * level * level * noise), out + 3 * ((size_t)row * TILE * TILE + item));
    return;
}";

pub fn rewritten(mut source: String) -> String {
    if has("rounding") {
        let lines: Vec<_> = source.lines().map(with_inexact_divisors).collect();
        source = ROUNDING.to_owned() + &lines.join("\n");
    }
    if has("contracting") {
        source = source.replace("FP_CONTRACT OFF", "FP_CONTRACT ON");
    }
    if has("black") {
        source = source.replace("store3(sums.radiance, out);", "store3(splat3(0.0f), out);");
    }
    // The made-up times of the two GPUs are those of the single kernel.
    if has("unstaged") || has("slow_gpu") || has("fast_gpu") {
        source = source.replace("#define STAGED", "#error this driver has no staged form");
    }
    if has("fast_gpu") {
        source =
            source.replace(SINGLE_KERNELS_WORK, &format!("{MADE_UP_PIXEL}{SINGLE_KERNELS_WORK}"));
    }
    if has("slow_single") {
        let delay = "for (volatile int turn = 0; turn < 200000; turn++) {}";
        source = source.replace(SINGLE_KERNELS_WORK, &format!("{delay}{SINGLE_KERNELS_WORK}"));
    }
    if has("hanging") {
        let spin =
            "for (volatile int spin = 1; spin;) {}\n uint x = block % params->across * TILE_WIDTH";
        source = source.replace("uint x = block % params->across * TILE_WIDTH", spin);
    }
    source
}

/// Turns `a / b` into `a / off(b, 1)`.
fn with_inexact_divisors(line: &str) -> String {
    let (code, _comment) = line.split_once("//").unwrap_or((line, ""));
    match code.split_once(" / ").filter(|_| !code.starts_with('#')) {
        Some((before, after)) if operand_length(after) > 0 => {
            let (divisor, rest) = after.split_at(operand_length(after));
            format!("{before} / off({divisor}, 1u){}", with_inexact_divisors(rest))
        }
        _ => code.to_owned(),
    }
}

/// The length of the operand with which `code` starts, or 0 if it goes on in the next line.
fn operand_length(code: &str) -> usize {
    let mut depth = 0;
    for (at, character) in code.char_indices() {
        match character {
            '(' | '[' => depth += 1,
            ')' | ']' | '}' | ' ' | ',' | ';' if depth == 0 => return at,
            ')' | ']' => depth -= 1,
            _ => {}
        }
    }
    if depth == 0 { code.len() } else { 0 }
}
