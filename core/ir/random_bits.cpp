#include "ir/random_bits.h"

namespace weft::ir {

Expr bits(uint64_t value) { return integer(static_cast<int64_t>(value), DType::u64); }

Expr mix_bits(Expr x) {
  x = binary(Op::bit_xor, x, binary(Op::shift_right, x, bits(30))) * bits(0xBF58476D1CE4E5B9);
  x = binary(Op::bit_xor, x, binary(Op::shift_right, x, bits(27))) * bits(0x94D049BB133111EB);
  return binary(Op::bit_xor, x, binary(Op::shift_right, x, bits(31)));
}

Expr random_bits(const Expr& key, const Expr& position) {
  return mix_bits(key + cast(DType::u64, position) * bits(0x9E3779B97F4A7C15));
}

}  // namespace weft::ir
