// A GPU's template for a sort or a scan gives each row to one block, which leaves the device idle if rows are few.

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace weft::passes {
namespace {

using graph::Builder;
using ir::Expr;
using ir::Indices;
using Sources = std::vector<graph::Source>;

/// With this many rows, a block for each fills the device.
constexpr int64_t many_rows = 64;
/// What one block sorts in its shared memory.
constexpr int64_t run = 2048;
constexpr int64_t ways = 8;
constexpr int64_t scanned_part = 8192;

/// [R, N, ...] as [R * parts, length, ...], with `padding` after the end of each row.
TensorId in_parts(Builder& builder, TensorId x, int64_t length, const ir::Scalar& padding) {
  const graph::Tensor whole = builder[x];
  const Expr parts = ir::simplify(ir::maximum(ir::ceil_div(whole.shape[1], length), 1));
  ir::Shape shape = whole.shape;
  shape[0] = shape[0] * parts;
  shape[1] = length;
  return builder.compute("pad", whole.type, shape, {x}, [&](const Sources& in, const Indices& at) {
    Indices place = at;
    place[0] = at[0] / parts;
    place[1] = at[0] % parts * length + at[1];
    return select(place[1] < whole.shape[1], in[0](place), ir::constant(arithmetic_type(whole.type), padding));
  });
}

/// Where the `count` least keys of each part of each row lie in the row, as [R, width].
TensorId sorted_parts(Builder& builder, TensorId keys, int64_t length, const Expr& count, const Expr& width) {
  const ir::Shape shape = builder[keys].shape;
  const Expr parts = ir::simplify(ir::maximum(ir::ceil_div(shape[1], length), 1));
  // Padding comes last among equal keys, so it is never among the least of a row.
  const TensorId sorted = builder.sort(in_parts(builder, keys, length, {.integer = INT32_MAX}), count);
  return builder.compute(
      "positions", DType::i32, {shape[0], width}, {sorted}, [&](const Sources& in, const Indices& at) {
        const Expr each = ir::maximum(count, 1);
        return in[0]({at[0] * parts + at[1] / each, at[1] % each}) + ir::cast(DType::i32, at[1] / each * length);
      });
}

/// Elements of the rows of `x`. A position past the end gives the greatest key.
TensorId take(Builder& builder, TensorId x, TensorId positions) {
  return builder.compute("gather", DType::i32, builder[positions].shape, {x, positions},
                         [](const Sources& in, const Indices& at) {
                           const Expr position = ir::maximum(ir::cast(DType::index, in[1](at)), 0);
                           return select(position < in[0].shape[1], in[0]({at[0], position}), INT32_MAX);
                         });
}

/// The first `count` positions of each row as shifts if `sign` is -1, and the other way round if it is 1.
TensorId shifted(Builder& builder, TensorId order, const Expr& count, int sign) {
  return builder.compute(
      "shift", DType::i32, {builder[order].shape[0], count}, {order},
      [&](const Sources& in, const Indices& at) { return in[0](at) + ir::cast(DType::i32, at[1] * sign); });
}

/// How many keys of a row each block should take, or 0 for all.
int64_t part_for(const ir::Shape& keys, const Expr& count) {
  const int64_t length = ir::value_of(keys[1]);
  if (ir::value_of(keys[0]) >= many_rows || length <= 2 * run) return 0;
  if (count->bounds.max > run / 2) return ir::value_of(count) > run ? run : 0;
  const int64_t part = count->bounds.max <= run / 8 ? 2 * run : 8 * run;
  return length >= 4 * part ? part : 0;
}

/// The same as `Builder::sort`, in several kernels if that is faster.
TensorId sort(Builder& builder, TensorId keys, const Expr& count) {
  const ir::Shape shape = builder[keys].shape;
  const int64_t part = part_for(shape, count);
  if (part == 0) return builder.sort(keys, count);
  if (part > run) {
    const TensorId best = sorted_parts(builder, keys, part, count, ir::ceil_div(shape[1], part) * count);
    return take(builder, best, builder.sort(take(builder, keys, best), count));
  }
  const int64_t length = ir::value_of(shape[1]);
  TensorId shifts = shifted(builder, sorted_parts(builder, keys, run, run, shape[1]), shape[1], -1);
  int64_t sorted = run;
  for (; sorted * ways * 2 < std::min(shape[1]->bounds.max, 16 * length); sorted *= ways) {
    shifts = builder.merge(keys, shifts, {sorted, ways});
  }
  return shifted(builder, builder.merge(keys, shifts, {sorted, 0}), count, 1);
}

/// Scans each part by itself, and combines it with the total of the parts before it.
TensorId scan_in_parts(Builder& builder, TensorId x, ir::Op combine) {
  const graph::Tensor whole = builder[x];
  const DType type = arithmetic_type(whole.type);
  const ir::Scalar nothing = ir::identity_of(combine, type);
  const Expr parts = ir::simplify(ir::maximum(ir::ceil_div(whole.shape[1], scanned_part), 1));
  const TensorId within = builder.scan(builder.cast(in_parts(builder, x, scanned_part, nothing), type), combine);
  const TensorId totals = builder.compute(
      "totals", type, {whole.shape[0], parts, whole.shape[2]}, {within}, [&](const Sources& in, const Indices& at) {
        return select(at[1] > 0, in[0]({at[0] * parts + at[1] - 1, scanned_part - 1, at[2]}),
                      ir::constant(type, nothing));
      });
  return builder.compute(
      "carry", whole.type, whole.shape, {within, builder.scan(totals, combine)},
      [&](const Sources& in, const Indices& at) {
        const Expr part = at[1] / scanned_part;
        return binary(combine, in[1]({at[0], part, at[2]}), in[0]({at[0] * parts + part, at[1] % scanned_part, at[2]}));
      });
}

void split(Rewriter& graph, const Operator& op) {
  if (!op.traits().procedure) return;
  const graph::Tensor result = graph[op.output];
  const ir::Shape shape = graph[op.inputs[0]].shape;
  const std::string shared = fmt::format("`{}` has few, long rows, so many blocks share each.", result.name);
  if (op.as<graph::Sort>() != nullptr && part_for(shape, result.shape[1]) > 0) {
    graph.replace(sort(graph.build(), op.inputs[0], result.shape[1]), shared);
  } else if (const auto* scan = op.as<graph::Scan>(); scan != nullptr &&
                                                      ir::value_of(shape[0] * shape[2]) < many_rows &&
                                                      ir::value_of(shape[1]) > 8 * scanned_part) {
    graph.replace(scan_in_parts(graph.build(), op.inputs[0], scan->combine), shared);
  } else if (const auto* scatter = op.as<graph::Scatter>()) {
    Builder& builder = graph.build();
    const Expr updates = graph[op.inputs[2]].shape[1];
    std::vector<TensorId> inputs = op.inputs;
    inputs.push_back(shifted(builder, sort(builder, inputs[2], updates), updates, -1));
    graph.replace(builder.scatter(std::move(inputs), *scatter),
                  fmt::format("The updates of `{}` are sorted, so that each place can find its own.", result.name));
  }
}

}  // namespace

void split_procedures(Graph& graph) { Rewriter::sweep(graph, "split_procedures", split); }

}  // namespace weft::passes
