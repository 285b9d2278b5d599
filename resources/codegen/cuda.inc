// Functions that generated CUDA may call. They take precedence over those of common.inc.

//: widen f16
HELPER f32 @widen(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

//: widen bf16
HELPER f32 @widen(bf16 x) { return __uint_as_float(u32(x) << 16); }

//: narrow half
HELPER $T @narrow(f32 x) {
  $T result;
  asm("cvt.rn.$T.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

//: narrow_pair half
HELPER u32 @narrow_pair(f32 low, f32 high) {
  u32 result;
  asm("cvt.rn.${T}x2.f32 %0, %2, %1;" : "=r"(result) : "f"(low), "f"(high));
  return result;
}

//: widen e4m3 fp8
HELPER f32 @widen($T x) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(x)));
  return @widen:f16(f16(halves));
}

//: narrow_pair e4m3 fp8
HELPER u32 @narrow_pair(f32 low, f32 high) {
  u16 result;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(result) : "f"(low), "f"(high));
  return result;
}

//: narrow_pair e4m3
HELPER u32 @narrow_pair(f32 low, f32 high) { return @narrow(low) | @narrow(high) << 8; }

//: narrow e4m3 fp8
HELPER $T @narrow(f32 x) { return $T(@narrow_pair(x, x)); }

//: narrow_four e4m3
HELPER u32 @narrow_four(const f32* x) { return @narrow_pair(x[0], x[1]) | @narrow_pair(x[2], x[3]) << 16; }

//: pack_bytes i8
// Saturates two values, and shifts them into `rest`.
HELPER u32 @pack_bytes(i32 low, i32 high, u32 rest) {
  asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(rest) : "r"(low), "r"(high));
  return rest;
}

//: pack_bytes u8
HELPER u32 @pack_bytes(i32 low, i32 high, u32 rest) {
  asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;" : "+r"(rest) : "r"(low), "r"(high));
  return rest;
}

//: narrow_four
HELPER u32 @narrow_four(const f32* x) {
  return @pack_bytes(__float2int_rz(x[0]), __float2int_rz(x[1]), @pack_bytes(__float2int_rz(x[2]), __float2int_rz(x[3]), 0));
}

//: round_four
HELPER u32 @round_four(const f32* x) {
  return @pack_bytes(__float2int_rn(x[0]), __float2int_rn(x[1]), @pack_bytes(__float2int_rn(x[2]), __float2int_rn(x[3]), 0));
}

//: widen_four
// A conversion instruction takes bytes at an eighth of the rate of arithmetic. A byte can instead be put into the low
// bits of 2^23.
HELPER void @widen_four(f32* to, u32 bytes) {
  const u32 biased = $MIN < 0 ? bytes ^ 0x80808080u : bytes;
  for (int i = 0; i < 4; ++i) to[i] = __uint_as_float(__byte_perm(biased, 0x4b000000u, 0x7440 + i)) - (0x1p23f - $MIN);
}

//: extend_four
// From a word, which the compiler will not convert to a float as it would a byte.
HELPER void @extend_four(i32* to, u32 bytes) {
  for (int i = 0; i < 4; ++i) {
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(to[i]) : "r"(bytes), "r"($MIN < 0 ? 0x8880 + 0x1111 * i : 0x4440 + i));
  }
}

//: min f32
HELPER f32 @min(f32 a, f32 b) {
  f32 result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

//: max f32
HELPER f32 @max(f32 a, f32 b) {
  f32 result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

//: within_one f32
HELPER f32 @within_one(f32 x) { return @max(@min(x, 1.0f), -1.0f); }

//: quotient f32
// For a divisor of moderate size.
HELPER f32 @quotient(f32 a, f32 b) {
  f32 inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
  return a * inverse;
}

//: div f32
// Free of branches and within an ulp. The correction makes a whole quotient exact, so that it may be rounded down.
HELPER f32 @div(f32 a, f32 b) {
  const f32 scale = fabsf(b) > 0x1p126f ? 0.25f : fabsf(b) < 0x1p-126f ? 0x1p24f : 1.0f;
  a *= scale;
  b *= scale;
  const f32 inverse = @quotient(1.0f, b);
  const f32 estimate = a * inverse;
  const f32 corrected = fmaf(fmaf(-b, estimate, a), inverse, estimate);
  return fabsf(corrected) > 0.0f ? corrected : estimate;
}

//: tanh f32 short_results
// Within 2^-11 of its value, which is what storing it in 16 bits would cost.
HELPER f32 @tanh(f32 x) {
  f32 result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

//: erf f32 short_results
// The polynomial adds a relative error of at most 6.0e-05.
HELPER f32 @erf(f32 x) {
  const f32 s = fminf(x * x, 16.0f);
  return @tanh(x * ((-0.0016151417f * s + 0.10364077f) * s + 1.1283139f));
}

//: sine_after f32
// sin(x + quarters * pi / 2), for 0 or 1 quarters, within 2e-7. The library's sinf is so long that an epilogue with one
// for each of its registers takes seconds to compile, and runs several times slower.
HELPER f32 @sine_after(f32 x, u32 quarters) {
  // x is some half turns and r.
  const f32 shifted = fmaf(x, 0.318309873f, 0.5f * quarters) + 0x1.8p23f;
  const f32 halves = shifted - 0x1.8p23f - 0.5f * quarters;
  f32 r = fmaf(halves, 3.43024902e-15f, fmaf(halves, 8.74227766e-08f, fmaf(halves, -3.14159274f, x)));
  u32 sign = __float_as_uint(shifted) << 31;
  if (fabsf(x) > 0x1p17f) {
    // Payne and Hanek: only 64 bits of 1 / (2 pi), chosen by the exponent, decide the fraction of a turn.
    const u32 bits = __float_as_uint(x);
    const u32 place = (bits >> 23 & 255) - 86;
    const u64 high = place < 64 ? 0 : place < 128 ? 0x28be60db9391054aull : 0x7f09d5f47d4d3770ull;
    const u64 low = place < 64 ? 0x28be60db9391054aull : place < 128 ? 0x7f09d5f47d4d3770ull : 0x36d8a5664f10e410ull;
    const u64 size = ((bits & 0x7fffff) | 0x800000) * (high << place % 64 | low >> 1 >> (63 - place % 64));
    const u32 turn = u32((x < 0 ? 0 - size : size) >> 32) + (quarters << 30);
    r = i32(turn << 1) * 7.3145906e-10f + (x - x);
    sign = (turn + (1u << 30)) & 0x80000000u;
  }
  const f32 s = r * r;
  const f32 p = (((-2.3812051e-08f * s + 2.75209482e-06f) * s - 0.000198407797f) * s + 0.00833333004f) * s - 0.166666672f;
  return __uint_as_float(__float_as_uint(r * fmaf(p, s, 1.0f)) ^ sign);
}

//: within_half_turn f32
HELPER f32 @within_half_turn(f32 x) {
  const f32 turns = fmaf(x, 0.159154937f, 0x1.8p23f) - 0x1.8p23f;
  return fmaf(turns, 6.86049804e-15f, fmaf(turns, 1.74845553e-07f, fmaf(turns, -6.28318548f, x)));
}

//: sin f32 short_operands
// Within 1e-6 below 2^24, and free of the branch that would have an epilogue finish one element after another.
HELPER f32 @sin(f32 x) { return fabsf(x) < 0x1p-6f ? x : __sinf(@within_half_turn(x)); }

//: cos f32 short_operands
HELPER f32 @cos(f32 x) { return __cosf(@within_half_turn(x)); }

//: sin f32
HELPER f32 @sin(f32 x) { return x == 0.0f ? x : @sine_after(x, 0); }

//: cos f32
HELPER f32 @cos(f32 x) { return @sine_after(x, 1); }
