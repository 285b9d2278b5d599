#include "schedule/nest.h"

#include <algorithm>
#include <cstdlib>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "schedule/pairs.h"
#include "schedule/reductions.h"
#include "schedule/statistics.h"

namespace weft::schedule {
namespace {

using ir::Expr;

/// Whether a long reduction varies along `axis`, and all that it loads for that lies in runs along its own variable.
/// Beside such a run, it may load one value for each row.
bool reduces_rows(const Workload& workload, const Fused& fused, const Expr& value, const Expr& axis) {
  return ir::any_of(value, [&](const Expr& reduction) {
    if (reduction->op != ir::Op::reduce || !ir::uses(reduction, axis) || !can_spread(reduction)) return false;
    std::set<int64_t> strides;  // -1 for any other load.
    for (const auto& entry : fused.buffers()) {
      ir::visit(reduction, [&](const Expr& node) {
        if (node->buffer != entry.second || !ir::uses(node, axis)) return;
        const Expr offset = ir::offset_of(node->args, workload.layouts.at(entry.first).strides);
        const auto view = ir::as_affine(offset, {reduction->args[0]});
        strides.insert(workload.graph[entry.first].constant || !view ? -1 : view->strides[0].as_integer().value_or(-1));
      });
    }
    if (strides.contains(1)) strides.erase(0);
    strides.erase(1);
    return strides.empty();
  });
}

/// About how many terms a reduction sums, with those that it repeats for each of its own.
double work_of(const Expr& reduction) {
  double inner = 1;
  ir::visit(reduction->args[1], [&](const Expr& node) {
    if (node->op == ir::Op::reduce && ir::uses(node, reduction->args[0])) inner = std::max(inner, work_of(node));
  });
  return inner * static_cast<double>(ir::value_of(ir::extent_of(reduction->args[0])));
}

/// Where far more is read than written, the innermost dimension is the one along which the reads are neighbours.
void follow_reads(Nest& nest) {
  constexpr int64_t least_ratio = 32;
  const auto read = trips_of(nest.value) >= least_ratio ? main_read(nest, nest.value) : std::nullopt;
  const double reads = static_cast<double>(ir::value_of(ir::element_count(nest.shape))) * trips_of(nest.value);
  if (!read || reads > 4 * static_cast<double>(read->elements)) return;
  const auto innermost = std::ranges::find_if(
      nest.order, [&](size_t axis) { return read->stride_along(ir::axis(axis, nest.shape[axis])) == 1; });
  if (innermost != nest.order.end()) std::rotate(innermost, innermost + 1, nest.order.end());
}

}  // namespace

std::vector<size_t> order_by_stride(const ir::Shape& shape, const Expr& offset) {
  std::vector<size_t> order;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].as_integer() != 1) order.push_back(i);
  }
  if (const auto view = ir::as_affine(offset, ir::axes_of(shape))) {
    const std::vector<int64_t> strides = ir::values_of(view->strides);
    std::stable_sort(order.begin(), order.end(), [&](size_t x, size_t y) { return strides[x] > strides[y]; });
  }
  return order;
}

Nest nest_of(const Workload& workload, const Fused& fused) {
  const graph::TensorId result = workload.anchor_op().output;
  auto output = workload.graph.outputs.rbegin();
  while (is_statistic(workload, output->tensor)) ++output;
  const graph::TensorId last = output->tensor;
  ir::Shape shape = workload.graph[result].shape;
  if (fused.takes_pairs()) shape.back() = shape.back() / 2;
  const ir::Indices axes = ir::axes_of(shape);
  Expr value = fused.read(result, axes);
  if (fused.takes_pairs()) {
    ir::Indices other = axes;
    other.back() = other.back() + shape.back();
    value = pair_of(value, fused.read(result, other));
  }
  const auto store = [&fused](const ir::Indices& indices, const Expr& value, ir::Block& block) {
    fused.write(indices, value, block);
  };
  ir::Block probe;
  store(axes, value, probe);
  const Expr offset = ir::offset_of(std::get<ir::Store>(probe.back().node).indices, workload.layouts.at(last).strides);
  Nest nest = {shape, order_by_stride(shape, offset), ir::simplify(value), store, size_of(workload.graph[last].type)};
  for (const auto& [tensor, buffer] : fused.buffers()) nest.strides[buffer] = workload.layouts.at(tensor).strides;
  follow_reads(nest);
  nest.reduces_rows = !nest.order.empty() && reduces_rows(workload, fused, nest.value, axes[nest.order.back()]);
  return nest;
}

double trips_of(const Expr& value) {
  double most = 1;
  ir::visit(value, [&](const Expr& node) {
    double trips = 1;
    for (Expr inner = node; inner->op == ir::Op::reduce; inner = inner->args[1]) {
      trips *= static_cast<double>(ir::value_of(ir::extent_of(inner->args[0])));
    }
    most = std::max(most, trips);
  });
  return most;
}

std::set<size_t> serial_axes(const Nest& nest) {
  constexpr int64_t few_tasks = 4096;
  double shared_work = 0;
  double own_work = 0;
  std::set<size_t> serial;
  ir::visit(nest.value, [&](const Expr& node) {
    if (node->op != ir::Op::reduce) return;
    std::set<size_t> unused(nest.order.begin(), nest.order.end());
    for (const Expr& variable : ir::free_variables(node)) {
      if (variable->integer > 0) return;  // It lies within another reduction.
      if (const auto position = ir::axis_position(variable)) unused.erase(*position);
    }
    double& work = unused.empty() ? own_work : shared_work;
    work = std::max(work, work_of(node));
    serial.merge(unused);
  });
  int64_t tasks = 1;
  for (const size_t axis : nest.order) tasks *= serial.contains(axis) ? 1 : ir::value_of(nest.shape[axis]);
  // A matmul of one normalised row would be one task, to save less than each element does anyway.
  return tasks < few_tasks && shared_work <= own_work ? std::set<size_t>() : serial;
}

int64_t MainRead::stride_along(const Expr& variable) const {
  const auto at = [&](int64_t step) {
    return ir::value_of(ir::rewrite(offset, [&](const Expr& node) -> Expr {
      if (node->op != ir::Op::variable || ir::is_symbol(node)) return node;
      return node->integer == variable->integer ? step : 0;
    }));
  };
  return std::abs(at(1) - at(0));
}

std::optional<MainRead> main_read(const Nest& nest, const Expr& expr, const Expr& variable) {
  const auto is_data = [](const Expr& node) { return node->op == ir::Op::load || node->op == ir::Op::reduce; };
  const auto is_axis = [](const Expr& node) { return ir::axis_position(node).has_value(); };
  const bool has_reduction = trips_of(nest.value) > 1;
  std::optional<MainRead> best;
  ir::visit(expr, [&](const Expr& node) {
    const auto strides = node->op == ir::Op::load ? nest.strides.find(node->buffer) : nest.strides.end();
    if (strides == nest.strides.end() || (variable.defined() && !ir::uses(node, variable))) return;
    ir::Indices place = node->args;
    for (Expr& index : place) {
      if (!ir::any_of(index, is_data)) continue;
      // A table of positions along one axis, as a resize has, is taken to move along with that axis.
      const std::vector<Expr> variables = ir::free_variables(index);
      if (has_reduction || std::ranges::count_if(variables, is_axis) != 1) return;
      index = *std::ranges::find_if(variables, is_axis);
    }
    const MainRead read{ir::offset_of(place, strides->second), size_of(node->type),
                        ir::value_of(ir::element_count(node->buffer->shape))};
    if (!best || read.elements * read.element_bytes > best->elements * best->element_bytes) best = read;
  });
  return best;
}

ir::Kernel launch_of(const Expr& blocks, int64_t threads, const Target& target) {
  ir::Kernel kernel;
  kernel.grid[0] = ir::simplify(blocks);
  kernel.threads = static_cast<int>(target.is_gpu() ? threads : 1);
  kernel.block = {ir::range_variable("block.x", kernel.grid[0]), ir::range_variable("block.y", 1),
                  ir::range_variable("block.z", 1)};
  kernel.thread = ir::range_variable("thread", kernel.threads);
  if (target.is_gpu()) {
    for (const char* name : {"launch_next", "wait_for_inputs"}) {
      kernel.body.push_back({ir::Perform{ir::call(name, DType::boolean, {})}});
    }
  }
  return kernel;
}

}  // namespace weft::schedule
