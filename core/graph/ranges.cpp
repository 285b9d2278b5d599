#include "graph/ranges.h"

#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t part_elements = 8192;
constexpr int64_t most_parts = 512;
/// A part is a whole number of these, so that it is read in whole vectors.
constexpr int64_t granule = 2048;

}  // namespace

TensorId partial_ranges(Builder& builder, TensorId x) {
  // The elements go in their order in memory, which for an image is channels-last.
  if (const size_t rank = builder[x].shape.size(); rank >= 4) {
    std::vector<size_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    x = builder.transpose(x, order);
  }
  const Expr count = ir::element_count(builder[x].shape);
  const int64_t parts = std::clamp<int64_t>(ir::value_of(count) / part_elements, 1, most_parts);
  const Expr length = ir::simplify(ir::ceil_div(count, parts * granule) * granule);
  const TensorId ranges =
      builder.compute("range", DType::f32, {2, parts}, {builder.reshape(x, {count})},
                      [&](const std::vector<Source>& in, const ir::Indices& at) {
                        const Expr step = ir::range_variable("r", length);
                        const Expr value = in[0]({ir::minimum(at[1] * length + step, count - 1)});
                        const Expr reach = ir::maximum(ir::select(ir::equal(at[0], 0), -value, value), 0);
                        return ir::reduce(Op::max, step, ir::select(at[1] * length + step < count, reach, 0));
                      });
  builder.graph().operators.back().kind = Reduce{"range", {{"length", length}}};
  return ranges;
}

bool is_partial_range(const Operator& op) {
  return op.as<Reduce>() != nullptr && op.as<Reduce>()->form_name == "range";
}

TensorId range_parameters(Builder& builder, TensorId ranges) {
  return builder.compute("scale", DType::f32, {2}, {ranges}, [](const std::vector<Source>& in, const ir::Indices& at) {
    const auto reach = [&](int64_t end) {
      const Expr part = ir::range_variable("part", in[0].shape[1]);
      return ir::reduce(Op::max, part, in[0]({end, part}));
    };
    const Expr below = reach(0);
    const Expr span = reach(1) + below;
    const Expr scale = ir::select(ir::equal(span, 0), 1, span / 255);
    // A choice by arithmetic keeps the reductions out of branches, where threads could not share them.
    const Expr second = ir::cast(DType::f32, at[0]);
    return scale * (1 - second) + below / scale * second;
  });
}

bool is_range_parameters(const Operator& op) { return op.label == "scale" && op.inputs.size() == 1; }

}  // namespace weft::graph
