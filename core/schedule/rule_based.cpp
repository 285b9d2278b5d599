#include "schedule/rule_based.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "schedule/cooperative.h"
#include "schedule/reductions.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

using ir::Expr;

constexpr int64_t default_threads = 128;
constexpr int64_t many_threads = 512;

/// How one thread's tasks lie among the others'.
struct Spread {
  int64_t lanes = 1;
  int64_t threads = default_threads;
  bool tiled = false;       ///< Whether a warp takes a tile across `crossing_axis`, and not a line.
  std::set<size_t> looped;  ///< Axes that each task loops over, besides those that its reductions call for.
};

/// Of a copy that transposes on a GPU: the axis along which its reads are neighbours, where its writes are far apart.
std::optional<size_t> crossing_axis(const Nest& nest, const Target& target) {
  constexpr int64_t sector_bytes = 32;
  if (!target.is_gpu() || nest.order.size() < 2 || trips_of(nest.value) > 1) return std::nullopt;
  const auto read = main_read(nest, nest.value);
  if (!read || 8 * read->elements < ir::value_of(ir::element_count(nest.shape))) return std::nullopt;
  const auto bytes_along = [&](size_t axis) {
    return read->stride_along(ir::axis(axis, nest.shape[axis])) * read->element_bytes;
  };
  if (bytes_along(nest.order.back()) < sector_bytes) return std::nullopt;
  const auto found = std::ranges::find_if(nest.order, [&](size_t axis) {
    return bytes_along(axis) == read->element_bytes && ir::value_of(nest.shape[axis]) >= 8;
  });
  return found == nest.order.end() ? std::nullopt : std::optional(*found);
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
    // A short row, such as a pixel's three colours, is one task, whose lanes then need no guards.
    if (const int64_t row = extent.as_integer().value_or(0);
        row > 0 && row < native && !std::has_single_bit(static_cast<uint64_t>(row))) {
      counts.push_back(row);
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

int64_t elements_of(const Nest& nest) { return ir::value_of(ir::element_count(nest.shape)); }

int64_t default_lanes(const Nest& nest, const Target& target) {
  if (nest.reduces_rows && !target.is_gpu()) return 1;
  // On a GPU, the lanes of a window that strides would make a warp's loads span many more cache lines.
  const auto read =
      target.is_gpu() && trips_of(nest.value) > 1 && !nest.order.empty() ? main_read(nest, nest.value) : std::nullopt;
  const auto last_axis = [&] { return ir::axis(nest.order.back(), nest.shape[nest.order.back()]); };
  if (read && read->elements > elements_of(nest) && read->stride_along(last_axis()) > 1) return 1;
  // A GPU hides the latency of a long thread only behind many others.
  const int64_t threads = target.is_gpu() ? target.processors * (trips_of(nest.value) > 1 ? 128 : 32) : 0;
  const int64_t elements = elements_of(nest);
  const std::vector<int64_t> counts = lane_counts(nest, target);
  const auto found =
      std::find_if(counts.begin(), counts.end(), [&](int64_t lanes) { return elements / lanes >= threads; });
  return found == counts.end() ? counts.back() : *found;
}

/// Of a block on a GPU. Very many small blocks of little work wait for their launch.
int64_t threads_for(const Nest& nest, int64_t lanes, const Target& target) {
  const int64_t many_tasks = (trips_of(nest.value) > 1 ? 4096 : 1024) * target.processors;
  return trips_of(nest.value) <= 64 && elements_of(nest) / lanes >= many_tasks ? many_threads : default_threads;
}

/// What one thread does with the task at `indices` among the `tiles`. It loops over the axes that `indices` leaves
/// undefined.
ir::Block task_body(const Nest& nest, const ir::Shape& tiles, ir::Indices indices, int64_t lanes,
                    const Target& target) {
  std::vector<Expr> loops;
  for (const size_t dimension : nest.order) {
    if (!indices[dimension].defined())
      indices[dimension] = loops.emplace_back(ir::range_variable("i", tiles[dimension]));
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

ir::Kernel kernel_of(const Nest& nest, const Spread& spread, const Target& target) {
  ir::Shape tiles = nest.shape;
  if (spread.lanes > 1) tiles[nest.order.back()] = ir::simplify(ir::ceil_div(tiles[nest.order.back()], spread.lanes));
  std::set<size_t> serial = serial_axes(nest);
  serial.insert(spread.looped.begin(), spread.looped.end());
  // A task's number has a digit for each of these axes, or two where a tile divides it.
  std::vector<size_t> digits = nest.order;
  std::erase_if(digits, [&](size_t axis) { return serial.contains(axis); });
  ir::Shape radices;
  for (const size_t axis : digits) radices.push_back(tiles[axis]);
  const auto cut_off = [&](size_t axis, int64_t size) {
    Expr& rest = radices[static_cast<size_t>(std::ranges::find(digits, axis) - digits.begin())];
    rest = ir::simplify(ir::ceil_div(rest, size));
    digits.push_back(axis);
    radices.emplace_back(size);
  };
  if (const auto crossing = spread.tiled ? crossing_axis(nest, target) : std::nullopt) {
    // A warp then reads and writes whole sectors.
    const int64_t along = std::clamp<int64_t>(32 / (spread.lanes * nest.element_bytes), 2, 4);
    cut_off(*crossing, std::min<int64_t>(ir::value_of(tiles[*crossing]), 16));
    cut_off(nest.order.back(), along);
  }
  const Expr tasks = ir::element_count(radices);

  // A CPU block takes enough tasks to be worth handing to a thread.
  constexpr double block_work = 512;
  const auto per_block = target.is_gpu()
                             ? spread.threads
                             : static_cast<int64_t>(serial.empty() ? 1 + block_work / trips_of(nest.value) : 1);
  ir::Kernel kernel = launch_of(ir::ceil_div(tasks, per_block), spread.threads, target);
  if (ir::element_count(nest.shape)->bounds.max <= 0) {
    kernel.body.clear();
    return kernel;
  }

  const Expr task = ir::range_variable("task", tasks);
  const ir::Indices values = ir::unflatten(task, radices);
  ir::Indices place(nest.shape.size(), 0);
  for (const size_t axis : serial) place[axis] = {};
  for (size_t i = 0; i < digits.size(); ++i) place[digits[i]] = place[digits[i]] * radices[i] + values[i];
  Expr is_inside = ir::boolean(true);
  for (size_t i = nest.order.size(); i < digits.size(); ++i)
    is_inside = is_inside && place[digits[i]] < tiles[digits[i]];

  const Expr worker = target.is_gpu() ? kernel.thread : ir::range_variable("step", per_block);
  const Expr position = kernel.block[0] * per_block + worker;
  const ir::Block body = {{ir::Let{task, position}},
                          {ir::If{is_inside, task_body(nest, tiles, place, spread.lanes, target), {}}}};
  const ir::Statement guarded{ir::If{position < tasks, body, {}}};
  kernel.body.push_back(target.is_gpu() ? guarded : ir::Statement{ir::For{worker, ir::Loop::serial, {guarded}}});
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
  for (const auto& [lanes, threads, sharers] : cooperations(nest, target)) {
    result.push_back(
        {std::string(rule_based), {{"lanes", lanes}, {"threads", threads}, {"sharers", sharers}}, "", cost});
  }
  for (Candidate tiled : crossing_axis(nest, target) ? by_lanes : std::vector<Candidate>()) {
    tiled.choices.insert(tiled.choices.end(), {{"threads", 2 * default_threads}, {"tiled", 1}});
    result.push_back(std::move(tiled));
  }
  const int64_t usual = threads_for(nest, preferred, target);
  for (const int64_t threads : {usual, usual == default_threads ? many_threads : default_threads}) {
    for (const Candidate& candidate : by_lanes) result.emplace_back(candidate).choices.emplace_back("threads", threads);
  }
  return result;
}

bool has_rows_side_by_side(const Workload& workload, const Target& target) {
  const graph::Traits& traits = workload.anchor_op().traits();
  if (!traits.normalises || traits.matmul_operands > 0) return false;
  const Fused fused(workload);
  const Nest nest = nest_of(workload, fused);
  const std::set<size_t> serial = serial_axes(nest);
  const auto read = main_read(nest, nest.value);
  int64_t rows = 1;
  for (const size_t axis : nest.order) rows *= serial.contains(axis) ? 1 : ir::value_of(nest.shape[axis]);
  return read && rows >= 32 * target.processors && std::ranges::any_of(nest.order, [&](size_t axis) {
           return !serial.contains(axis) && read->stride_along(ir::axis(axis, nest.shape[axis])) == 1 &&
                  ir::value_of(nest.shape[axis]) >= 8;
         });
}

FusedKernel rule_based_kernel(const Workload& workload, const Fused& fused, const script::Choices& choices,
                              const Target& target) {
  Nest nest = nest_of(workload, fused);
  const int64_t lanes = chosen(choices, "lanes", default_lanes(nest, target));
  const int64_t threads = chosen(choices, "threads", default_threads);
  if (target.is_gpu() && (threads < 1 || threads > target.max_threads)) {
    fail(ErrorKind::unsupported, "a block holds 1 to {} threads, not {}", target.max_threads, threads);
  }
  if (const int64_t sharers = chosen(choices, "sharers", 1); sharers != 1) {
    return {cooperative_kernel(nest, {lanes, threads, sharers}, target), fused.link_packs()};
  }
  if (const std::vector<int64_t> counts = lane_counts(nest, target);
      std::count(counts.begin(), counts.end(), lanes) == 0) {
    fail(ErrorKind::unsupported, "{} lanes do not suit the innermost dimension; at most {} do", lanes, counts.front());
  }

  FusedKernel result{.packs = fused.link_packs()};
  if (!nest.order.empty() && trips_of(nest.value) > 1) {
    std::set<ir::Buffer> weights;
    for (const auto& [tensor, buffer] : fused.buffers()) {
      if (workload.graph[tensor].constant) weights.insert(buffer);
    }
    pack_weights(nest, weights, result.packs);
  }
  result.kernel = kernel_of(nest, {lanes, threads, chosen(choices, "tiled", 0) != 0}, target);
  return result;
}

ir::Kernel packing_kernel(const script::Pack& pack, const Target& target) {
  const ir::Shape& shape = pack.buffer->shape;
  const auto store = [&](const ir::Indices& indices, const Expr& value, ir::Block& block) {
    const Expr bound = named("packed", value, block);
    block.push_back({ir::Store{pack.buffer, indices, bound}});
  };
  const Nest nest{shape, order_by_stride(shape, 0), pack.body, store, size_of(pack.buffer->type)};
  Spread spread{default_lanes(nest, target)};
  spread.threads = threads_for(nest, spread.lanes, target);
  // A pack has many short axes, and a CPU would spend its time on finding each vector's place among them.
  constexpr int64_t task_elements = 8192;
  int64_t elements = 1;
  for (size_t i = nest.order.size(); !target.is_gpu() && i-- > 1;) {
    elements *= ir::value_of(shape[nest.order[i]]);
    if (elements <= task_elements) spread.looped.insert(nest.order[i]);
  }
  ir::Kernel kernel = kernel_of(nest, spread, target);
  kernel.name = "pack";
  return kernel;
}

}  // namespace weft::schedule
