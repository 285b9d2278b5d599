#pragma once

#include <set>

#include "schedule/fused.h"
#include "target/target.h"

// What the rule-based kernels compute, and how that walks through memory.

namespace weft::schedule {

/// A tensor to compute.
struct Nest {
  ir::Shape shape;
  std::vector<size_t> order;  ///< The dimensions over 1, innermost in memory last.
  ir::Expr value;             ///< Over the axes.
  std::function<void(const ir::Indices&, const ir::Expr&, ir::Block&)> store;
  int element_bytes = 4;
  bool reduces_rows = false;                            ///< Its terms, and not its elements, are neighbours in memory.
  std::map<ir::Buffer, std::vector<ir::Expr>> strides;  ///< Of the buffers whose layout is known.
};

Nest nest_of(const Workload& workload, const Fused& fused);
/// The dimensions over 1, from the largest stride of `offset` to the smallest.
std::vector<size_t> order_by_stride(const ir::Shape& shape, const ir::Expr& offset);

/// About how many terms one element sums.
double trips_of(const ir::Expr& value);
/// The axes that some reduction does not depend on, as the columns of a softmax. One task takes all of such an axis,
/// and so does that reduction once.
std::set<size_t> serial_axes(const Nest& nest);

/// The load that moves the most memory, of those in an expression whose place does not depend on data.
struct MainRead {
  ir::Expr offset;  ///< In elements.
  int element_bytes = 4;
  int64_t elements = 0;  ///< Of its buffer.

  /// How far a step of that axis or variable moves it.
  int64_t stride_along(const ir::Expr& variable) const;
};
/// With a `variable`, of the loads that use it.
std::optional<MainRead> main_read(const Nest& nest, const ir::Expr& expr, const ir::Expr& variable = {});

/// An empty kernel with a grid of one dimension.
ir::Kernel launch_of(const ir::Expr& blocks, int64_t threads, const Target& target);

}  // namespace weft::schedule
