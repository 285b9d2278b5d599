#include "onnx/operators/extents.h"

#include <algorithm>

#include "ir/print.h"

namespace weft::onnx {

Expr within_reach(const Expr& position) {
  const auto value = position.as_integer();
  return value ? std::clamp(*value, -far, far) : position;
}

Shape listed_extents(Context& c, TensorId list) {
  Shape shape = c.extents_of(list);
  if (shape.size() > max_rank) fail(ErrorKind::unsupported, "its result has more than {} dimensions", max_rank);
  for (const Expr& extent : shape) {
    Context::check(within_reach(extent) == extent, "the shape {} is too large", ir::to_string(shape));
  }
  return shape;
}

Shape checked_extents(Context& c, TensorId list) {
  Shape shape = listed_extents(c, list);
  for (Expr& extent : shape) extent = c.as_size(extent);
  return shape;
}

}  // namespace weft::onnx
