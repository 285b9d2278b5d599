// Functions that generated code may call, on either target. core/codegen/helpers.h describes this format.

//: as scalar
template <class From>
HELPER $T @as(From value) {
  union {
    From from;
    $T to;
  } bits = {value};
  return bits.to;
}

//: type e4m3 scalar
typedef u8 e4m3;

//: convert scalar
template <class From>
HELPER $T @convert(From x) { return $T(x); }

//: widen e4m3
HELPER $f32 @widen($T x) {
  const $u32 bits = @convert:u32(x);
  const $u32 rest = bits & 0x7fu;
  const $u32 finite = rest < 8u ? @as:u32(@convert:f32(@as:i32(rest)) * 0x1p-9f) : (rest << 20) + 0x3c000000u;
  return @as:f32((bits & 0x80u) << 24 | (rest == 0x7fu ? $u32{} + 0x7fc00000u : finite));
}

//: narrow e4m3
HELPER $T @narrow($f32 x) {
  const $u32 whole = @as:u32(x) & 0x7fffffffu;
  const $u32 size = whole < 0x43e00000u ? whole : $u32{} + 0x43e00000u;
  // Adding 2^14 leaves a subnormal result, rounded, in the low bits of the sum.
  const $u32 subnormal = @as:u32(@as:f32(size) + 0x1p14f) - 0x46800000u;
  const $u32 normal = (size - 0x3c000000u + 0x7ffffu + (size >> 20 & 1u)) >> 20;
  const $u32 rest = whole > 0x7f800000u ? $u32{} + 0x7fu : size < 0x3c800000u ? subnormal : normal;
  return @convert((@as:u32(x) >> 24 & 0x80u) | rest);
}

//: saturate integer scalar
template <class From>
HELPER $T @saturate(From x) {
  return x != x ? $T(0) : x <= From($MIN) ? $MIN : x >= From($MAX) ? $MAX : $T(x);
}

//: div signed scalar
HELPER $T @div($T a, $T b) { return b == 0 ? $T(0) : b == -1 ? $T(-$U(a)) : $T(a / b); }

//: div unsigned scalar
HELPER $T @div($T a, $T b) { return b == 0 ? 0 : a / b; }

//: rem signed scalar
HELPER $T @rem($T a, $T b) { return b == 0 || b == -1 ? 0 : a % b; }

//: rem unsigned scalar
HELPER $T @rem($T a, $T b) { return b == 0 ? 0 : a % b; }

//: floor_div integer scalar
HELPER $T @floor_div($T a, $T b) {
  const $T rest = @rem(a, b);
  return @div(a, b) - (rest != 0 && (rest < 0) != (b < 0));
}

//: floor_mod integer scalar
HELPER $T @floor_mod($T a, $T b) {
  const $T rest = @rem(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

//: shift_left integer scalar
HELPER $T @shift_left($T a, $T count) { return $U(count) < $BITS ? $T($U(a) << count) : $T(0); }

//: shift_right signed scalar
HELPER $T @shift_right($T a, $T count) { return a >> ($U(count) < $BITS ? count : $BITS - 1); }

//: shift_right unsigned
HELPER $T @shift_right($T a, $T count) { return count < $BITS ? a >> count : $T{}; }

//: abs signed
HELPER $T @abs($T x) { return x < 0 ? $T(-$U(x)) : x; }

//: min float
HELPER $T @min($T a, $T b) { return a != a ? a : a < b ? a : b; }

//: max float
HELPER $T @max($T a, $T b) { return a != a ? a : a > b ? a : b; }

//: min
HELPER $T @min($T a, $T b) { return a < b ? a : b; }

//: max
HELPER $T @max($T a, $T b) { return a > b ? a : b; }

//: erf f32
// A minimax rational function, within 8 ulp.
HELPER $T @erf($T x) {
  const $T s = x * x;
  const $T p = ((((2.05008314e-06f * s + 0.000284883194f) * s + 0.00376563775f) * s + 0.0527487881f) * s +
      0.190406948f) * s + 1.12837911f;
  const $T q = ((((3.80916972e-05f * s + 0.00116254052f) * s + 0.0149692586f) * s + 0.114109315f) * s +
      0.502076507f) * s + 1.0f;
  return @within_one(s > 15.36f ? x : @quotient(x * p, q));
}

//: tanh f32
// A minimax rational function, within 8 ulp.
HELPER $T @tanh($T x) {
  const $T s = x * x;
  const $T p = (((1.33190241e-08f * s + 2.05834476e-05f) * s + 0.00349403266f) * s + 0.133797169f) * s + 1.0f;
  const $T q = (((7.76200011e-07f * s + 0.000328308961f) * s + 0.0258710664f) * s + 0.467130303f) * s + 1.0f;
  return @within_one(s > 81.36f ? x : @quotient(x * p, q));
}
