#include "schedule/rule_based.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "schedule/pairs.h"
#include "schedule/reductions.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

using ir::Expr;

constexpr int64_t default_threads = 128;

/// A tensor to compute.
struct Nest {
  ir::Shape shape;
  std::vector<size_t> order;  ///< The dimensions over 1, innermost in memory last.
  Expr value;                 ///< Over the axes.
  std::function<void(const ir::Indices&, const Expr&, ir::Block&)> store;
  int element_bytes = 4;
  bool reduces_rows = false;  ///< Its terms, and not its elements, are neighbours in memory.
};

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

/// Whether a long reduction varies along `axis`, and all that it loads for that lies in runs along its own variable.
bool reduces_rows(const Workload& workload, const Fused& fused, const Expr& value, const Expr& axis) {
  return ir::any_of(value, [&](const Expr& reduction) {
    if (reduction->op != ir::Op::reduce || !ir::uses(reduction, axis) || !can_spread(reduction)) return false;
    return std::ranges::none_of(fused.buffers(), [&](const auto& entry) {
      return ir::any_of(reduction, [&](const Expr& node) {
        if (node->buffer != entry.second || !ir::uses(node, axis)) return false;
        const Expr offset = ir::offset_of(node->args, workload.layouts.at(entry.first).strides);
        const auto view = ir::as_affine(offset, {reduction->args[0]});
        return workload.graph[entry.first].constant || !view || view->strides[0].as_integer() != 1;
      });
    });
  });
}

Nest nest_of(const Workload& workload, const Fused& fused) {
  const graph::TensorId result = workload.anchor_op().output;
  const graph::TensorId last = workload.graph.outputs.back().tensor;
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
  nest.reduces_rows = !nest.order.empty() && reduces_rows(workload, fused, nest.value, axes[nest.order.back()]);
  return nest;
}

/// About how many terms one element sums.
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

/// The axes that some reduction does not depend on, as the columns of a softmax. One thread takes all of such an axis,
/// and so does that reduction once.
std::set<size_t> serial_axes(const Nest& nest) {
  std::set<size_t> serial;
  ir::visit(nest.value, [&](const Expr& node) {
    if (node->op != ir::Op::reduce) return;
    std::set<size_t> unused(nest.order.begin(), nest.order.end());
    for (const Expr& variable : ir::free_variables(node)) {
      if (variable->integer > 0) return;  // It lies within another reduction.
      if (const auto position = ir::axis_position(variable)) unused.erase(*position);
    }
    serial.merge(unused);
  });
  return serial;
}

/// The lane counts worth trying, the most first.
std::vector<int64_t> lane_counts(const Nest& nest, const Target& target) {
  if (nest.order.empty()) return {1};
  const Expr& extent = nest.shape[nest.order.back()];
  if (!can_vectorize(nest.value, ir::axis(nest.order.back(), extent))) return {1};
  const int64_t native = target.is_gpu() ? std::min(8, 16 / nest.element_bytes) : target.vector_bytes / 4;
  if (!target.is_gpu()) {
    // A sum waits for its last step, so several run side by side.
    std::vector<int64_t> counts;
    for (int64_t lanes = trips_of(nest.value) > 1 ? 4 * native : native; lanes > native; lanes /= 2) {
      if (ir::provably_multiple(extent, lanes)) counts.push_back(lanes);
    }
    const auto typical = static_cast<uint64_t>(std::max<int64_t>(ir::value_of(extent), 1));
    counts.push_back(std::min(native, static_cast<int64_t>(std::bit_floor(typical))));
    if (nest.reduces_rows && counts.back() > 1) counts.push_back(1);
    return counts;
  }
  std::vector<int64_t> counts;
  for (int64_t lanes = native; lanes >= 1; lanes /= 2) {
    if (ir::provably_multiple(extent, lanes)) counts.push_back(lanes);
  }
  return counts;
}

int64_t default_lanes(const Nest& nest, const Target& target) {
  if (nest.reduces_rows && !target.is_gpu()) return 1;
  // A GPU hides the latency of a long thread only behind many others.
  const int64_t threads = target.is_gpu() ? target.processors * (trips_of(nest.value) > 1 ? 128 : 32) : 0;
  const int64_t elements = ir::value_of(ir::element_count(nest.shape));
  const std::vector<int64_t> counts = lane_counts(nest, target);
  const auto found =
      std::find_if(counts.begin(), counts.end(), [&](int64_t lanes) { return elements / lanes >= threads; });
  return found == counts.end() ? counts.back() : *found;
}

/// What one thread does with one task.
ir::Block task_body(const Nest& nest, const ir::Shape& tiles, const std::vector<size_t>& parallel, const Expr& task,
                    int64_t lanes, const Target& target) {
  ir::Indices indices(nest.shape.size(), 0);
  ir::Shape extents;
  for (const size_t dimension : parallel) extents.push_back(tiles[dimension]);
  const ir::Indices place = ir::unflatten(task, extents);
  std::vector<Expr> loops;
  for (const size_t dimension : nest.order) {
    const auto found = std::find(parallel.begin(), parallel.end(), dimension);
    indices[dimension] = found != parallel.end() ? place[static_cast<size_t>(found - parallel.begin())]
                                                 : loops.emplace_back(ir::range_variable("i", tiles[dimension]));
  }
  Lanes lane{ir::range_variable("lane", lanes), ir::boolean(true)};
  if (lanes > 1) {
    Expr& index = indices[nest.order.back()];
    index = index * lanes + lane.variable;
    lane.inside = ir::simplify(index < nest.shape[nest.order.back()]);
  }

  ir::Block body;
  LoopWriter writer(lane, target, body);
  const std::function<void(size_t)> descend = [&](size_t depth) {
    if (depth < loops.size()) {
      writer.loop(loops[depth], ir::Loop::serial, [&] { descend(depth + 1); });
    } else {
      writer.evaluate(ir::simplify(ir::at(nest.value, indices)),
                      [&](const Expr& value, ir::Block& block) { nest.store(indices, value, block); });
    }
  };
  descend(0);
  return body;
}

ir::Kernel kernel_of(const Nest& nest, int64_t lanes, int64_t threads, const Target& target) {
  ir::Shape tiles = nest.shape;
  if (lanes > 1) tiles[nest.order.back()] = ir::simplify(ir::ceil_div(tiles[nest.order.back()], lanes));
  const std::set<size_t> serial = serial_axes(nest);
  std::vector<size_t> parallel;
  Expr tasks = 1;
  for (const size_t dimension : nest.order) {
    if (serial.contains(dimension)) continue;
    parallel.push_back(dimension);
    tasks = ir::simplify(tasks * tiles[dimension]);
  }

  // A CPU block takes enough tasks to be worth handing to a thread.
  constexpr double block_work = 512;
  const auto per_block =
      target.is_gpu() ? threads : static_cast<int64_t>(serial.empty() ? 1 + block_work / trips_of(nest.value) : 1);
  ir::Kernel kernel;
  kernel.grid[0] = ir::simplify(ir::ceil_div(tasks, per_block));
  kernel.threads = static_cast<int>(target.is_gpu() ? threads : 1);
  kernel.block = {ir::range_variable("block.x", kernel.grid[0]), ir::range_variable("block.y", 1),
                  ir::range_variable("block.z", 1)};
  kernel.thread = ir::range_variable("thread", kernel.threads);
  if (ir::element_count(nest.shape)->bounds.max <= 0) return kernel;

  const Expr worker = target.is_gpu() ? kernel.thread : ir::range_variable("step", per_block);
  const Expr position = kernel.block[0] * per_block + worker;
  const Expr task = ir::range_variable("task", tasks);
  ir::Block body = task_body(nest, tiles, parallel, task, lanes, target);
  body.insert(body.begin(), {ir::Let{task, position}});
  const ir::Statement guarded{ir::If{position < tasks, std::move(body), {}}};
  if (target.is_gpu()) {
    const auto perform = [](const char* name) {
      return ir::Statement{ir::Perform{ir::call(name, DType::boolean, {})}};
    };
    kernel.body = {perform("launch_next"), perform("wait_for_inputs"), guarded};
  } else {
    kernel.body = {{ir::For{worker, ir::Loop::serial, {guarded}}}};
  }
  return kernel;
}

/// Transposes the weights that a reduction reads across their rows, so that lanes load neighbours.
void pack_weights(Nest& nest, const std::set<ir::Buffer>& weights, std::vector<script::Pack>& packs) {
  const Expr lane = ir::axis(nest.order.back(), nest.shape[nest.order.back()]);
  std::map<std::pair<ir::Buffer, size_t>, ir::Buffer> packed;
  nest.value = ir::rewrite(nest.value, [&](const Expr& node) {
    if (node->op != ir::Op::load || !weights.contains(node->buffer)) return node;
    const auto found = std::find(node->args.begin(), node->args.end(), lane);
    const auto dimension = found - node->args.begin();
    const ir::Shape& shape = node->buffer->shape;
    if (found == node->args.end() || ir::element_count({shape.begin() + dimension + 1, shape.end()}).as_integer() == 1)
      return node;
    const auto moved_last = [&](std::vector<Expr> list) {
      std::rotate(list.begin() + dimension, list.begin() + dimension + 1, list.end());
      return list;
    };
    ir::Buffer& buffer = packed[{node->buffer, dimension}];
    if (!buffer) {
      buffer = ir::make_buffer("packed", node->type, moved_last(shape));
      ir::Indices source = ir::axes_of(buffer->shape);
      std::rotate(source.begin() + dimension, source.end() - 1, source.end());
      packs.push_back({buffer, ir::load(node->buffer, source)});
    }
    return ir::load(buffer, moved_last(node->args));
  });
}

int64_t chosen(const script::Choices& choices, const std::string& name, int64_t otherwise) {
  const auto found =
      std::find_if(choices.begin(), choices.end(), [&](const auto& choice) { return choice.first == name; });
  return found == choices.end() ? otherwise : found->second;
}

}  // namespace

std::vector<Candidate> rule_based_candidates(const Workload& workload, const Target& target) {
  const Fused fused(workload);
  const Nest nest = nest_of(workload, fused);
  std::vector<int64_t> counts = lane_counts(nest, target);
  const int64_t preferred = default_lanes(nest, target);
  std::stable_partition(counts.begin(), counts.end(), [&](int64_t lanes) { return lanes == preferred; });

  const auto processors = static_cast<double>(target.processors);
  const double cost = target.is_gpu()
                          ? 1 + bytes(workload) / (15e3 * processors) + flops(workload) / (30e3 * processors)
                          : 1 + bytes(workload) / (10e3 * processors) + flops(workload) / (5e3 * processors);
  std::vector<Candidate> result;
  for (const int64_t lanes : counts) result.push_back({std::string(rule_based), {{"lanes", lanes}}, "", cost});
  if (!target.is_gpu()) return result;
  const std::vector<Candidate> by_lanes = std::exchange(result, {});
  for (const int64_t threads : {default_threads, 4 * default_threads}) {
    for (const Candidate& candidate : by_lanes) result.emplace_back(candidate).choices.emplace_back("threads", threads);
  }
  return result;
}

FusedKernel rule_based_kernel(const Workload& workload, const Fused& fused, const script::Choices& choices,
                              const Target& target) {
  Nest nest = nest_of(workload, fused);
  const int64_t lanes = chosen(choices, "lanes", default_lanes(nest, target));
  const int64_t threads = chosen(choices, "threads", default_threads);
  if (const std::vector<int64_t> counts = lane_counts(nest, target);
      std::count(counts.begin(), counts.end(), lanes) == 0) {
    fail(ErrorKind::unsupported, "{} lanes do not suit the innermost dimension; at most {} do", lanes, counts.front());
  }
  if (target.is_gpu() && (threads < 1 || threads > target.max_threads)) {
    fail(ErrorKind::unsupported, "a block holds 1 to {} threads, not {}", target.max_threads, threads);
  }

  FusedKernel result;
  if (!nest.order.empty() && trips_of(nest.value) > 1) {
    std::set<ir::Buffer> weights;
    for (const auto& [tensor, buffer] : fused.buffers()) {
      if (workload.graph[tensor].constant) weights.insert(buffer);
    }
    pack_weights(nest, weights, result.packs);
  }
  result.kernel = kernel_of(nest, lanes, threads, target);
  return result;
}

ir::Kernel packing_kernel(const script::Pack& pack, const Target& target) {
  const ir::Shape& shape = pack.buffer->shape;
  const auto store = [&](const ir::Indices& indices, const Expr& value, ir::Block& block) {
    const Expr bound = named("packed", value, block);
    block.push_back({ir::Store{pack.buffer, indices, bound}});
  };
  const Nest nest{shape, order_by_stride(shape, 0), pack.body, store, size_of(pack.buffer->type)};
  ir::Kernel kernel = kernel_of(nest, default_lanes(nest, target), default_threads, target);
  kernel.name = "pack";
  return kernel;
}

}  // namespace weft::schedule
