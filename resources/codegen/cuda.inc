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
