// Functions that generated C++ may call. They take precedence over those of common.inc. Most serve scalars and
// vectors with one text, so that an element's result does not depend on the path that it took.

//: type bool vector
typedef i32 $T __attribute__((vector_size(4 * $LANES)));

//: type vector
typedef $E $T __attribute__((vector_size(sizeof($E) * $LANES)));

//: as vector
template <class From>
HELPER $T @as(From bits) { return ($T)bits; }

//: convert vector
template <class From>
HELPER $T @convert(From x) { return __builtin_convertvector(x, $T); }

//: broadcast bool
HELPER $T @broadcast(bool x) { return $T{} - i32(x); }

//: broadcast
HELPER $T @broadcast($E x) { return x - $T{}; }

//: load bool
HELPER $T @load(const bool* place) { return @convert(@load:u8((const u8*)place) != 0); }

//: load
HELPER $T @load(const $E* place) {
  typedef $T unaligned __attribute__((aligned(1), may_alias));
  return *(const unaligned*)place;
}

//: store bool
HELPER void @store(bool* place, $T x) { @store:u8((u8*)place, @convert:u8(-x)); }

//: store
HELPER void @store($E* place, $T x) {
  typedef $T unaligned __attribute__((aligned(1), may_alias));
  *(unaligned*)place = x;
}

//: accumulate f32 vector x86_v3
// Given the choice, GCC puts the result in a factor's register, and then shuffles and spills a tile's sums.
HELPER $T @accumulate($T sum, $T a, $T b) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

//: widen f16x8 x86_v3
HELPER $f32 @widen($T x) { return __builtin_ia32_vcvtph2ps256(($i16)x); }

//: narrow f16x8 x86_v3
HELPER $T @narrow($f32 x) { return ($T)__builtin_ia32_vcvtps2ph256(x, 0); }

//: widen f16
HELPER $f32 @widen($T x) {
  const $u32 bits = @convert:u32(x);
  const $u32 rest = (bits & 0x7fffu) << 13;
  // Multiplying moves the exponent's bias, and normalises subnormals on the way.
  const $u32 finite = @as:u32(@as:f32(rest) * 0x1p112f);
  return @as:f32((bits & 0x8000u) << 16 | (rest >= 0x0f800000u ? rest | 0x7f800000u : finite));
}

//: narrow f16
HELPER $T @narrow($f32 x) {
  const $u32 size = @as:u32(x) & 0x7fffffffu;
  // Adding one half leaves a subnormal result, rounded, in the low bits of the sum.
  const $u32 subnormal = @as:u32(@as:f32(size) + 0.5f) - 0x3f000000u;
  const $u32 normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
  const $u32 beyond = size > 0x7f800000u ? $u32{} + 0x7e00u : $u32{} + 0x7c00u;
  const $u32 rest = size >= 0x47800000u ? beyond : size < 0x38800000u ? subnormal : normal;
  return @convert((@as:u32(x) >> 16 & 0x8000u) | rest);
}

//: widen bf16
HELPER $f32 @widen($T x) { return @as:f32(@convert:u32(x) << 16); }

//: narrow bf16
HELPER $T @narrow($f32 x) {
  const $u32 bits = @as:u32(x);
  return @convert((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

//: extend i8x16 x86_v4
HELPER $i32 @extend($T x) {
  $i32 result;
  asm("vpmovsxbd %1, %0" : "=v"(result) : "vm"(x));
  return result;
}

//: extend u8x16 x86_v4
HELPER $i32 @extend($T x) {
  $i32 result;
  asm("vpmovzxbd %1, %0" : "=v"(result) : "vm"(x));
  return result;
}

//: extend i8x8 x86_v3
HELPER $i32 @extend($T x) {
  $i32 result;
  asm("vpmovsxbd %1, %0" : "=x"(result) : "xm"(*(const f64*)&x));
  return result;
}

//: extend u8x8 x86_v3
HELPER $i32 @extend($T x) {
  $i32 result;
  asm("vpmovzxbd %1, %0" : "=x"(result) : "xm"(*(const f64*)&x));
  return result;
}

//: extend
HELPER $i32 @extend($T x) { return @convert:i32(@convert:i16(x)); }

//: extend_to_halves i8x8 x86_v3
HELPER $i16 @extend_to_halves($T x) {
  $i16 result;
  asm("vpmovsxbw %1, %0" : "=x"(result) : "xm"(*(const f64*)&x));
  return result;
}

//: extend_to_halves u8x8 x86_v3
HELPER $i16 @extend_to_halves($T x) {
  $i16 result;
  asm("vpmovzxbw %1, %0" : "=x"(result) : "xm"(*(const f64*)&x));
  return result;
}

//: low_bytes x86_v4
HELPER $T @low_bytes($i32 x) { return @convert(x); }

//: low_bytes
// In two steps, each of which compilers know as one instruction.
HELPER $T @low_bytes($i32 x) { return @convert(@convert:i16(x)); }

//: below_limit
// NaN becomes 0, and what is too high for the byte becomes its greatest value.
HELPER $f32 @below_limit($f32 x) { return x == x ? @at_most:f32(x, $f32{} + f32($MAX)) : $f32{}; }

//: pack_bytes i8x16 x86_v4
// Saturates from below.
HELPER $T @pack_bytes($i32 x) {
  $T result;
  asm("vpmovsdb %1, %0" : "=v"(result) : "v"(x));
  return result;
}

//: pack_bytes i8x8 x86_v3
HELPER $T @pack_bytes($i32 x) {
  f64 bytes;  // Clang has no register operand for a vector of 8 bytes.
  asm("vextracti128 %2, %1, %0\n\tvpackssdw %0, %x1, %0\n\tvpacksswb %0, %0, %0" : "=&x"(bytes) : "x"(x), "i"(1));
  return *(const $T*)&bytes;
}

//: pack_bytes u8x8 x86_v3
HELPER $T @pack_bytes($i32 x) {
  f64 bytes;
  asm("vextracti128 %2, %1, %0\n\tvpackssdw %0, %x1, %0\n\tvpackuswb %0, %0, %0" : "=&x"(bytes) : "x"(x), "i"(1));
  return *(const $T*)&bytes;
}

//: pack_bytes
HELPER $T @pack_bytes($i32 x) { return @low_bytes(@max:i32(x, $i32{} + $MIN)); }

//: saturate vector
// To a byte.
HELPER $T @saturate($f32 x) { return @pack_bytes(@convert:i32(@at_least:f32(@below_limit(x), $f32{} + f32($MIN)))); }

//: quantise register x86_v3
// Rounds, then saturates. What is too low for 32 bits becomes their least value.
HELPER $T @quantise($f32 x) {
  $i32 whole;
  asm("vcvtps2dq %1, %0" : "=v"(whole) : "v"(@below_limit(x)));
  return @pack_bytes(whole);
}

//: quantise
// The sum has the rounded value in its low bits.
HELPER $T @quantise($f32 x) {
  return @low_bytes(@as:i32(@at_least:f32(@below_limit(x), $f32{} + f32($MIN)) + 0x1.8p23f));
}

//: round f32x16 x86_v4
HELPER $T @round($T x) {
  asm("vrndscaleps %1, %0, %0" : "+v"(x) : "i"(8));
  return x;
}

//: round f32x8 x86_v3
HELPER $T @round($T x) { return __builtin_ia32_roundps256(x, 8); }

//: round f32 vector
// From 2^23 on, every float is whole.
HELPER $T @round($T x) {
  const $T size = @abs(x);
  return size < 0x1p23f ? @as(@as:u32(size + 0x1p23f - 0x1p23f) | (@as:u32(x) & 0x80000000u)) : x;
}

//: dot_bytes register vnni
HELPER $T @dot_bytes($T sum, $u32 a, $u32 b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

//: dot_pairs
HELPER $T @dot_pairs($u32 a, $u32 b) {
  $T result;
  asm("vpmaddwd %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
  return result;
}

//: dot_bytes register x86_v3
// In 16 bits, since the instruction that multiplies bytes saturates its sums of pairs.
HELPER $T @dot_bytes($T sum, $u32 a, $u32 b) {
  typedef i16 halves __attribute__((vector_size(4 * $LANES)));
  typedef u16 unsigned_halves __attribute__((vector_size(4 * $LANES)));
  const $T even = @dot_pairs(a & 0x00ff00ffu, ($u32)((halves)((unsigned_halves)b << 8) >> 8));
  const $T odd = @dot_pairs(($u32)((unsigned_halves)a >> 8), ($u32)((halves)b >> 8));
  asm("vpaddd %1, %0, %0" : "+v"(sum) : "v"(even + odd));
  return sum;
}

//: dot_bytes
HELPER $T @dot_bytes($T sum, $u32 a, $u32 b) {
  $u32 total = @as:u32(sum);
  for (int shift = 0; shift < 32; shift += 8) total += (a >> shift & 255u) * @as:u32(@as(b << (24 - shift)) >> 24);
  return @as(total);
}

//: dot_halves wide x86_v3
HELPER $T @dot_halves($T sum, $u32 a, $u16 b) {
  $T halves, pairs;
  asm("vpmovsxbw %1, %0" : "=v"(halves) : "vm"(b));  // On Zen, it is much cheaper from memory.
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(halves));
  return sum;
}

//: dot_halves
HELPER $T @dot_halves($T sum, $u32 a, $u16 b) {
  const $u32 bytes = @convert:u32(b);
  const $T low = (@as(a << 16) >> 16) * (@as(bytes << 24) >> 24);
  return @as(@as:u32(sum) + @as:u32(low + (@as(a) >> 16) * (@as(bytes << 16) >> 24)));
}

//: dot_small_bytes register vnni
HELPER $T @dot_small_bytes($T sum, $u32 a, $u32 b) { return @dot_bytes(sum, a, b); }

//: dot_small_bytes register x86_v3
// The caller knows that no sum of a pair saturates.
HELPER $T @dot_small_bytes($T sum, $u32 a, $u32 b) {
  $u32 pairs;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b), "v"($u32{} + 0x10001u));
  return sum;
}

//: dot_small_bytes
HELPER $T @dot_small_bytes($T sum, $u32 a, $u32 b) { return @dot_bytes(sum, a, b); }

//: dot_eight_bytes register x86_v3
// The caller knows that no sum of up to four products leaves 16 bits. The ones stay in memory, to spare a register.
HELPER $T @dot_eight_bytes($T sum, $u32 a, $u32 b, $u32 c, $u32 d) {
  static const $u32 ones = $u32{} + 0x10001u;
  $u32 first, second;
  asm("vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum), "=&v"(first), "=&v"(second) : "v"(a), "v"(b), "v"(c), "v"(d), "m"(ones));
  return sum;
}

//: dot_eight_bytes
HELPER $T @dot_eight_bytes($T sum, $u32 a, $u32 b, $u32 c, $u32 d) { return @dot_bytes(@dot_bytes(sum, a, b), c, d); }

//: abs f32 vector
HELPER $T @abs($T x) { return @as(@as:u32(x) & 0x7fffffffu); }

//: at_least f32
// One instruction, where `max` takes three. The limit is not NaN.
HELPER $T @at_least($T x, $T limit) { return limit > x ? limit : x; }

//: at_most f32
HELPER $T @at_most($T x, $T limit) { return limit < x ? limit : x; }

//: within_one f32
HELPER $T @within_one($T x) { return @at_least(@at_most(x, $T{} + 1.0f), $T{} - 1.0f); }

//: quotient f32
HELPER $T @quotient($T a, $T b) { return a / b; }

//: exp f32
// Within 2 ulp.
HELPER $T @exp($T x) {
  // Masked scores are common, and multiplying their way down to zero is slow on some processors.
  const auto vanishes = x < -104.0f;
  x = vanishes ? $T{} : @at_most(x, $T{} + 89.0f);
  // The sum has x / log(2), rounded, in its low bits.
  const $T shifted = x * 1.44269504f + 0x1.8p23f;
  const $T n = shifted - 0x1.8p23f;
  const $T r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const $T p = (((0.00139007904f * r + 0.00836315285f) * r + 0.0416668579f) * r + 0.166665778f) * r + 0.5f;
  // Two factors reach the subnormals and infinity.
  const $u32 exponents = @as:u32(shifted) - (0x4b400000u - 254u);
  const $u32 first = exponents >> 1;
  const $T result = (p * (r * r) + r + 1.0f) * @as(first << 23) * @as((exponents - first) << 23);
  return vanishes ? $T{} : result;
}

//: log f32
// Within 2 ulp.
HELPER $T @log($T x) {
  const auto subnormal = x < 0x1p-126f;
  // x = (1 + f) * 2^n, with 1 + f between sqrt(1/2) and sqrt(2).
  const $u32 bits = @as:u32(subnormal ? x * 0x1p23f : x) + (0x3f800000u - 0x3f3504f3u);
  const $T f = @as((bits & 0x007fffffu) + 0x3f3504f3u) - 1.0f;
  const $T n = @convert(@as:i32(bits >> 23)) - (subnormal ? $T{} + 150.0f : $T{} + 127.0f);
  const $T s = f / (f + 2.0f);
  const $T z = s * s;
  const $T tail = ((0.295830697f * z + 0.399887025f) * z + 0.666666865f) * z;
  const $T result = n * 0.693359375f + (f - (s * (f - tail) + n * 2.12194440e-4f));
  const $T infinity = $T{} + __builtin_inff();
  return x > 0.0f ? (x < infinity ? result : x) : x == 0.0f ? -infinity : $T{} + __builtin_nanf("");
}

//: any_above f32x16 x86_v4
HELPER bool @any_above($T x, f32 limit) {
  u16 mask;
  asm("vcmpltps %2, %1, %0" : "=k"(mask) : "v"($T{} + limit), "v"(x));
  return mask != 0;
}

//: any_above f32x8 x86_v3
HELPER bool @any_above($T x, f32 limit) { return __builtin_ia32_movmskps256(($T)(x > limit)) != 0; }

//: any_above f32
HELPER bool @any_above($T x, f32 limit) {
  bool found = false;
  for (int i = 0; i < $LANES; ++i) found |= ((const f32*)&x)[i] > limit;
  return found;
}

//: sine_of_large f32
static __attribute__((noinline, cold)) $T @sine_of_large($T x, bool is_cosine, $T others) {
  for (int i = 0; i < $LANES; ++i) {
    const f32 angle = ((const f32*)&x)[i];
    if (__builtin_fabsf(angle) > 0x1p17f) ((f32*)&others)[i] = is_cosine ? __builtin_cosf(angle) : __builtin_sinf(angle);
  }
  return others;
}

//: sine_after f32
// sin(x + quarters * pi / 2), for 0 or 1 quarters, within 3 ulp.
HELPER $T @sine_after($T x, u32 quarters) {
  // x is some half turns and r. In 64 bits their difference is exact, with or without a fused multiply-add.
  const $T shifted = (x * 0.318309873f + 0.5f * quarters) + 0x1.8p23f;
  const $f64 halves = @convert:f64(shifted - 0x1.8p23f - 0.5f * quarters);
  const $T r = @convert(@convert:f64(x) - halves * 0x1.921fb544p1 - halves * 1.2154201013012384e-10);
  const $T s = r * r;
  const $T p = (((-2.3812051e-08f * s + 2.75209482e-06f) * s - 0.000198407797f) * s + 0.00833333004f) * s - 0.166666672f;
  const $T result = @within_one(@as(@as:u32(r * (p * s + 1.0f)) ^ @as:u32(shifted) << 31));
  return @any_above(@as(@as:u32(x) & 0x7fffffffu), 0x1p17f) ? @sine_of_large(x, quarters, result) : result;
}

//: sin f32
HELPER $T @sin($T x) { return @sine_after(x, 0); }

//: cos f32
HELPER $T @cos($T x) { return x == 0.0f ? $T{} + 1.0f : @sine_after(x, 1); }
