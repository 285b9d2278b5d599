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
