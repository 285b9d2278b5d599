#include "onnx/operators/attention.h"

namespace weft::onnx {
namespace {

/// Turns pairs of each head's first elements. `cosines` and `sines` are [batch or 1, sequence, pairs].
TensorId rotate(Context& c, const Operand& x, int64_t heads, TensorId cosines, TensorId sines, bool interleaved) {
  const Operand split = c.describe(x.rank() == 3 ? split_heads(c, x, heads) : x.id);
  const Shape table = c[cosines].shape;
  const Expr& pairs = table[2];
  c.require_shape(sines, table);
  c.require_shape(cosines, {table[0].as_integer() == 1 ? 1 : split.shape[0], split.shape[2], pairs});
  c.require(pairs > 0 && pairs * 2 <= split.shape[3], "its tables do not suit the size of a head");
  const TensorId result =
      c.compute("rotary", x.type, split.shape, {split, cosines, sines}, [&](const Sources& in, const Indices& at) {
        const Expr pair = interleaved ? at[3] / 2 % pairs : at[3] % pairs;
        const Expr first = interleaved ? pair * 2 : pair;
        const Expr real = in[0](with(at, 3, first));
        const Expr imaginary = in[0](with(at, 3, first + (interleaved ? 1 : pairs)));
        const Indices entry = ir::broadcast_indices({at[0], at[2], pair}, table);
        const Expr turned = select(ir::equal(at[3], first), real * in[1](entry) - imaginary * in[2](entry),
                                   real * in[2](entry) + imaginary * in[1](entry));
        return select(ir::simplify(at[3] < pairs * 2), turned, in[0](at));
      });
  return x.rank() == 3 ? merge_heads(c, result) : result;
}

/// The columns of a table that `rotary_embedding_dim` uses.
Operand used_columns(Context& c, const Operand& table) {
  const int64_t size = c.integer("rotary_embedding_dim", 0);
  if (size == 0) return table;
  c.require(size > 0 && size / 2 <= table.shape.back(), "its tables are too narrow for its `rotary_embedding_dim`");
  return c.describe(c.slice(table, table.rank() - 1, 0, size / 2));
}

/// ONNX Runtime instead steps through a wider table by the width that it uses.
Operand used_rows(Context& c, const Operand& table) {
  const Shape shape = used_columns(c, table).shape;
  if (shape == table.shape) return table;
  return c.describe(c.reshape(c.slice(merge_axes(c, table, 0, 2), 0, 0, ir::element_count(shape)), shape));
}

}  // namespace

TensorId rotate_at(Context& c, const Operand& x, int64_t heads, const Operand& positions, const Operand& cosines,
                   const Operand& sines, bool interleaved) {
  const TensorId rows = gather(c, cosines, positions, 0);
  return rotate(c, x, heads, rows, gather(c, sines, positions, 0), interleaved);
}

Values rotary_embedding(Context& c) {
  const Operand x = c.operand(0, 3, 4);
  const int64_t heads = c.integer("num_heads", 0);
  const bool interleaved = c.flag("interleaved");
  const size_t rank = c.has(3) ? 2 : 3;
  const Operand cosines = used_columns(c, c.operand(1, rank, rank));
  const Operand sines = used_columns(c, c.operand(2, rank, rank));
  if (c.has(3)) return {rotate_at(c, x, heads, c.operand(3, 2, 2), cosines, sines, interleaved)};
  return {rotate(c, x, heads, cosines, sines, interleaved)};
}

Values contributed_rotary_embedding(Context& c) {
  if (c.flag("is_packed_batching") || c.real("scale", 1) != 1)
    fail(ErrorKind::unsupported, "Weft lacks its scale and packed batches");
  const Operand x = c.operand(0, 3, 4);
  Operand positions = c.operand(1, 0, 2);
  if (positions.rank() < 2) {
    positions = c.describe(c.compute(
        "positions", DType::i64, {1, x.shape[x.rank() - 2]}, {as_scalar(c, positions)},
        [](const Sources& in, const Indices& at) { return cast(DType::i64, in[0]({})) + cast(DType::i64, at[1]); }));
  }
  int64_t heads = c.integer("num_heads", 0);
  const auto fitting = (x.shape.back() / (c.operand(2, 2, 2).shape[1] * 2)).as_integer();
  if (heads == 0 && x.rank() == 3 && !fitting) fail(ErrorKind::unsupported, "the number of its heads must be fixed");
  if (heads == 0) heads = fitting.value_or(0);
  const Operand cosines = used_rows(c, c.operand(2, 2, 2));
  return {rotate_at(c, x, heads, positions, cosines, used_rows(c, c.operand(3, 2, 2)), c.flag("interleaved"))};
}

}  // namespace weft::onnx
