#include "graph/kinds/index_map.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;

/// Where the element at `indices` of `from` lies once it is reshaped to `to`. Runs of dimensions with equal products
/// are mapped apart from each other, so that a dimension that only moves costs no division.
ir::Indices reshape_indices(const ir::Indices& indices, const ir::Shape& from, const ir::Shape& to) {
  ir::Indices result(to.size(), 0);
  if (ir::element_count(from).as_integer() == 0) return result;
  size_t i = 0;
  size_t j = 0;
  while (i < from.size() && j < to.size()) {
    if (is_one(from[i])) {
      ++i;
      continue;
    }
    if (is_one(to[j])) {
      ++j;
      continue;
    }
    const auto first_i = static_cast<ptrdiff_t>(i);
    const auto first_j = static_cast<ptrdiff_t>(j);
    Expr read = from[i++];
    Expr written = to[j++];
    while ((i < from.size() || j < to.size()) && !ir::provably_equal(read, written)) {
      if (j == to.size() || (i < from.size() && ir::value_of(read) <= ir::value_of(written))) {
        read = read * from[i++];
      } else {
        written = written * to[j++];
      }
    }
    const auto last_i = static_cast<ptrdiff_t>(i);
    const Expr position = ir::flatten(ir::Indices(indices.begin() + first_i, indices.begin() + last_i),
                                      ir::Shape(from.begin() + first_i, from.begin() + last_i));
    const ir::Shape run(to.begin() + first_j, to.begin() + static_cast<ptrdiff_t>(j));
    std::ranges::copy(ir::unflatten(position, run), result.begin() + first_j);
  }
  return result;
}

}  // namespace

TensorId Builder::index_map(std::string label, TensorId x, ir::Shape shape, ir::Indices source,
                            std::optional<ir::Indices> inverse) {
  if (inverse) inverse = ir::simplify(*inverse);
  source = ir::simplify(source);
  return add(std::move(label), IndexMap{std::move(inverse)}, graph_[x].type, std::move(shape), {x},
             [&](const std::vector<Source>& inputs, const ir::Indices&) { return inputs[0](source); });
}

TensorId Builder::reshape(TensorId x, ir::Shape shape) {
  const ir::Shape from = graph_[x].shape;
  shape = ir::simplify(shape);
  if (shape == from) return x;
  check_size(name_, shape);
  require(ir::equal(ir::element_count(from), ir::element_count(shape)),
          fmt::format("{} cannot be reshaped to {}", ir::to_string(from), ir::to_string(shape)));
  return index_map("reshape", x, shape, reshape_indices(ir::axes_of(shape), shape, from),
                   reshape_indices(ir::axes_of(from), from, shape));
}

TensorId Builder::transpose(TensorId x, const std::vector<size_t>& permutation) {
  const ir::Shape from = graph_[x].shape;
  std::vector<size_t> identity(from.size());
  for (size_t i = 0; i < from.size(); ++i) identity[i] = i;
  if (permutation == identity) return x;
  if (!std::ranges::is_permutation(permutation, identity)) {
    fail(ErrorKind::invalid, "the permutation does not name each of the {} axes once", from.size());
  }
  ir::Shape shape;
  ir::Indices source(from.size());
  ir::Indices inverse;
  for (const size_t axis : permutation) {
    source[axis] = ir::axis(shape.size(), from[axis]);
    inverse.push_back(ir::axis(axis, from[axis]));
    shape.push_back(from[axis]);
  }
  return index_map("transpose", x, shape, source, inverse);
}

TensorId Builder::slice(TensorId x, size_t axis, const Expr& start, const Expr& count, int64_t step) {
  ir::Shape shape = graph_[x].shape;
  if (step == 1 && ir::provably_equal(start, 0) && ir::provably_equal(count, shape[axis])) return x;
  shape[axis] = ir::simplify(count);
  ir::Indices source = ir::axes_of(shape);
  source[axis] = start + source[axis] * step;
  return index_map("slice", x, shape, source);
}

TensorId Builder::broadcast(TensorId x, ir::Shape shape) {
  const ir::Shape from = graph_[x].shape;
  shape = ir::simplify(shape);
  if (shape == from) return x;
  const ir::Shape common = common_shape(from, shape);
  const auto stretched = [](const Expr& wanted, const Expr& found) { return is_one(wanted) == is_one(found); };
  if (!std::ranges::equal(shape, common, stretched)) {
    fail(ErrorKind::invalid, "{} does not broadcast to {}", ir::to_string(from), ir::to_string(shape));
  }
  return index_map("broadcast", x, shape, ir::broadcast_indices(ir::axes_of(shape), from));
}

}  // namespace weft::graph
