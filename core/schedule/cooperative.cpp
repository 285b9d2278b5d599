#include "schedule/cooperative.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "schedule/reductions.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

using ir::Expr;
using ir::Op;

/// Fewer terms than this for each result, over all its reductions, are quicker on one thread.
constexpr double fewest_terms = 24;
constexpr int64_t least_threads = 256;
/// Threads on each multiprocessor that are enough to hide the latency of memory.
constexpr int64_t busy_threads = 2048;
constexpr int64_t long_row = 512;
constexpr int64_t most_row_tasks = 1 << 17;
constexpr int64_t loads_in_flight = 8;
/// How many parts a thread combines between two barriers.
constexpr int64_t radix = 8;

/// Reductions directly inside one another, as one.
struct Reduction {
  Expr whole;
  ir::Indices variables;  ///< Innermost in memory last.
  Expr term;

  Op combine() const { return static_cast<Op>(whole->integer); }
  const Expr& last_extent() const { return ir::extent_of(variables.back()); }
};

/// What threads would share, and how.
struct Walk {
  std::vector<Reduction> reductions;  ///< Each after those that it reads.
  std::vector<size_t> parallel;       ///< The axes of tasks. Neighbouring tasks differ in the last.
  std::vector<size_t> serial;
  /// The axis whose elements are neighbours in memory. Without one, the terms of a reduction are.
  std::optional<size_t> lane_axis;
  int element_bytes = 4;
};

bool is_closed(const Expr& reduction) {
  return std::ranges::none_of(ir::free_variables(reduction),
                              [](const Expr& variable) { return variable->integer > 0; });
}

bool uses_axis(const Expr& expr, const std::function<bool(size_t)>& wanted) {
  return std::ranges::any_of(ir::free_variables(expr), [&](const Expr& variable) {
    const auto position = ir::axis_position(variable);
    return position && wanted(*position);
  });
}

/// Lists the reductions that depend on no other's variable. All threads of a block must reach each, so it fails if one
/// stands under a condition that may guard its loads.
class Collector {
 public:
  explicit Collector(const std::set<size_t>& serial) : serial_(serial) {}

  std::vector<Reduction> reductions;
  bool can_share = true;

  void visit(const Expr& expr, bool guarded) {
    if (expr->op == Op::variable || !seen_[guarded].insert(expr.get()).second) return;
    if (expr->op == Op::reduce && is_closed(expr)) return add(expr, guarded);
    for (size_t i = 0; i < expr->args.size(); ++i) {
      visit(expr->args[i], guarded || (expr->op == Op::select && i > 0 && !only_picks(expr->args[0])));
    }
  }

 private:
  /// Whether a condition only chooses among the results that one task gives.
  bool only_picks(const Expr& condition) const {
    const auto is_serial = [&](const Expr& variable) {
      const auto position = ir::axis_position(variable);
      return position && serial_.contains(*position);
    };
    const std::vector<Expr> variables = ir::free_variables(condition);
    return !variables.empty() && std::ranges::all_of(variables, is_serial);
  }

  void add(const Expr& whole, bool guarded) {
    if (std::ranges::count(reductions, whole, &Reduction::whole) > 0) return;
    Reduction reduction{whole, {}, whole};
    for (; reduction.term->op == Op::reduce && reduction.term->integer == whole->integer;
         reduction.term = reduction.term->args[1]) {
      const Expr& extent = ir::extent_of(reduction.variables.emplace_back(reduction.term->args[0]));
      can_share = can_share && extent->bounds.max > 0;
    }
    visit(reduction.term, false);
    can_share = can_share && !guarded && whole->type != DType::index &&
                !uses_axis(whole, [&](size_t axis) { return serial_.contains(axis); });
    reductions.push_back(std::move(reduction));
  }

  const std::set<size_t>& serial_;
  std::array<std::unordered_set<const ir::Node*>, 2> seen_;
};

std::optional<Walk> walk_of(const Nest& nest) {
  if (trips_of(nest.value) == 1 || ir::element_count(nest.shape)->bounds.max <= 0) return std::nullopt;
  const std::set<size_t> serial = serial_axes(nest);
  Collector collector(serial);
  collector.visit(nest.value, false);
  const double terms = trips_of(nest.value) * static_cast<double>(collector.reductions.size());
  if (!collector.can_share || terms < fewest_terms) return std::nullopt;

  Walk walk{std::move(collector.reductions)};
  for (const size_t axis : nest.order) (serial.contains(axis) ? walk.serial : walk.parallel).push_back(axis);
  std::optional<MainRead> first_read;
  int64_t term_stride = 0;
  for (Reduction& reduction : walk.reductions) {
    const auto by_extent = [](const Expr& variable) { return ir::value_of(ir::extent_of(variable)); };
    const auto read = main_read(nest, reduction.term, std::ranges::max(reduction.variables, {}, by_extent));
    if (!read) continue;
    std::ranges::stable_sort(reduction.variables, std::greater(), [&](const Expr& variable) {
      return by_extent(variable) == 1 ? std::numeric_limits<int64_t>::max() : read->stride_along(variable);
    });
    if (first_read) continue;
    first_read = read;
    term_stride = read->stride_along(reduction.variables.back());
  }
  int64_t tasks = 1;
  for (const size_t axis : walk.parallel) tasks *= ir::value_of(nest.shape[axis]);
  // Where the data says what is read, nothing is known of strides, but a few long tasks still need more threads.
  if (!first_read) return tasks <= least_threads ? std::optional(std::move(walk)) : std::nullopt;

  const auto stride = [&](size_t axis) { return first_read->stride_along(ir::axis(axis, nest.shape[axis])); };
  // Where other results read the same elements, as in a matmul, a thread for each does better. Not so if neighbouring
  // threads would each walk a long row of their own, and be too few to hide that.
  const bool walks_rows = !walk.parallel.empty() && term_stride == 1 && stride(walk.parallel.back()) >= long_row &&
                          trips_of(nest.value) >= long_row && tasks <= most_row_tasks;
  const double reads = static_cast<double>(tasks) * trips_of(nest.value);
  if (!walks_rows && tasks > least_threads && reads > 4 * static_cast<double>(first_read->elements))
    return std::nullopt;

  std::ranges::stable_sort(walk.parallel, std::greater(), stride);
  for (const size_t axis : walk.parallel) {
    if (stride(axis) > 0 && (stride(axis) < term_stride || term_stride == 0)) walk.lane_axis = axis;
  }
  walk.element_bytes = first_read->element_bytes;
  return walk;
}

bool suits_lanes(const Nest& nest, const Walk& walk, int64_t lanes) {
  if (lanes == 1) return true;
  if (lanes < 1 || lanes > 8) return false;
  if (walk.lane_axis) {
    const Expr& extent = nest.shape[*walk.lane_axis];
    return ir::provably_multiple(extent, lanes) && can_vectorize(nest.value, ir::axis(*walk.lane_axis, extent));
  }
  return std::ranges::all_of(walk.reductions, [&](const Reduction& reduction) {
    return ir::provably_multiple(reduction.last_extent(), lanes) &&
           can_vectorize(reduction.term, reduction.variables.back());
  });
}

/// How many tasks there are along each parallel axis.
ir::Shape task_shape(const Nest& nest, const Walk& walk, int64_t lanes) {
  ir::Shape shape;
  for (const size_t axis : walk.parallel) {
    shape.push_back(axis == walk.lane_axis ? ir::simplify(nest.shape[axis] / lanes) : nest.shape[axis]);
  }
  return shape;
}

class Writer {
 public:
  Writer(const Nest& nest, const Walk& walk, const Cooperation& cooperation, const Target& target)
      : nest_(nest),
        walk_(walk),
        target_(target),
        sharers_(cooperation.sharers),
        spacing_(walk.lane_axis ? cooperation.threads / cooperation.sharers : 1),
        lane_(ir::range_variable("lane", cooperation.lanes)),
        indices_(nest.shape.size(), 0) {
    const ir::Shape shape = task_shape(nest, walk, cooperation.lanes);
    const Expr tasks = ir::element_count(shape);
    const int64_t in_block = cooperation.threads / sharers_;
    kernel_ = launch_of(ir::ceil_div(tasks, in_block), cooperation.threads, target);
    sharer_ = ir::simplify(kernel_.thread / spacing_ % sharers_);
    const Expr position =
        kernel_.block[0] * in_block + (walk.lane_axis ? kernel_.thread % in_block : kernel_.thread / sharers_);
    has_task_ = ir::simplify(position < tasks);
    // Threads past the last task repeat it, so that they reach the barriers.
    const Expr task = ir::range_variable("task", tasks);
    kernel_.body.push_back({ir::Let{task, ir::simplify(ir::minimum(position, tasks - 1))}});
    const ir::Indices place = ir::unflatten(task, shape);
    for (size_t i = 0; i < place.size(); ++i) {
      indices_[walk.parallel[i]] = walk.parallel[i] == walk.lane_axis ? place[i] * cooperation.lanes + lane_ : place[i];
    }
  }

  ir::Kernel write() && {
    for (const Reduction& reduction : walk_.reductions) {
      const Expr total = combine_parts(reduction, own_part(reduction));
      totals_.emplace(reduction.whole, total);
    }
    store_results();
    return std::move(kernel_);
  }

 private:
  /// `expr` for this thread's task, with the totals so far in place of their reductions.
  Expr resolved(const Expr& expr) const {
    std::unordered_map<const ir::Node*, Expr> done;
    const std::function<Expr(const Expr&)> replace = [&](const Expr& node) {
      if (const auto total = totals_.find(node); total != totals_.end()) return total->second;
      if (node->op == Op::variable || node->args.empty()) return node;
      if (const auto found = done.find(node.get()); found != done.end()) return found->second;
      std::vector<Expr> args;
      for (const Expr& arg : node->args) args.push_back(replace(arg));
      return done[node.get()] = ir::with_args(node, std::move(args));
    };
    return ir::at(replace(expr), indices_);
  }

  ir::Buffer registers(const std::string& name, DType type, const Expr& count) {
    ir::Buffer buffer = ir::make_buffer(name, type, {count}, ir::Scope::registers);
    kernel_.body.push_back({ir::Declare{buffer}});
    return buffer;
  }

  /// Reduces every `sharers_`th vector of the terms into registers, one for each lane.
  ir::Buffer own_part(const Reduction& reduction) {
    const Expr& lanes = ir::extent_of(lane_);
    const DType type = reduction.whole->type;
    ir::Buffer part = registers("part", type, lanes);
    const Expr identity = ir::constant(type, ir::identity_of(reduction.combine(), type));
    kernel_.body.push_back({ir::For{lane_, ir::Loop::unrolled, {{ir::Store{part, {lane_}, identity}}}}});

    ir::Shape extents;
    for (const Expr& variable : reduction.variables) extents.push_back(ir::extent_of(variable));
    if (!walk_.lane_axis) extents.back() = ir::simplify(extents.back() / lanes);
    const Expr vectors = ir::element_count(extents);
    const Expr trips = ir::simplify(ir::ceil_div(vectors, sharers_));
    const int64_t typical = std::max<int64_t>(ir::value_of(trips), 1);
    const int64_t rounds = (typical + loads_in_flight - 1) / loads_in_flight;
    const int64_t unrolled = trips_of(reduction.term) > 1 ? 1 : (typical + rounds - 1) / rounds;
    const Expr outer = ir::range_variable("step", ir::simplify(ir::ceil_div(trips, unrolled)));
    const Expr inner = ir::range_variable("load", unrolled);
    const Expr position = (outer * unrolled + inner) * sharers_ + sharer_;
    const Expr is_inside = ir::simplify(position < vectors);
    // Loads past the end repeat the last, since one behind a branch would wait for those before it.
    ir::Indices at =
        ir::unflatten(is_inside.as_integer() == 1 ? position : ir::minimum(position, vectors - 1), extents);
    if (!walk_.lane_axis) at.back() = at.back() * lanes + lane_;
    const Expr term = ir::simplify(ir::substitute(resolved(reduction.term), reduction.variables, at));

    LoopWriter writer({lane_, ir::boolean(true)}, target_, kernel_.body);
    const auto add = [&](const Expr& value, ir::Block& block) {
      const Expr kept = ir::select(is_inside, named("term", value, block), identity);
      block.push_back({ir::Store{part, {lane_}, ir::binary(reduction.combine(), ir::load(part, {lane_}), kept)}});
    };
    writer.loop(outer, ir::Loop::serial,
                [&] { writer.loop(inner, ir::Loop::unrolled, [&] { writer.evaluate(term, add); }); });
    return part;
  }

  /// Combines the parts of all sharers in a tree, and gives each of them the total.
  Expr combine_parts(const Reduction& reduction, const ir::Buffer& part) {
    const auto fold = [&](int64_t count, const std::function<Expr(int64_t)>& element) {
      Expr total = element(0);
      for (int64_t i = 1; i < count; ++i) total = ir::binary(reduction.combine(), total, element(i));
      return total;
    };
    const int64_t lanes = ir::value_of(ir::extent_of(lane_));
    const int64_t results = walk_.lane_axis ? lanes : 1;
    const Expr result = ir::range_variable("result", results);
    const auto for_results = [&](const ir::Buffer& to, ir::Indices at, const Expr& value) {
      return ir::Statement{ir::For{result, ir::Loop::unrolled, {{ir::Store{to, std::move(at), value}}}}};
    };
    const ir::Statement barrier{ir::Perform{ir::call("sync_threads", DType::boolean, {})}};

    const ir::Buffer parts = ir::make_buffer("parts", part->type, {results, kernel_.threads}, ir::Scope::shared);
    kernel_.shared.push_back({parts, kernel_.shared_bytes});
    kernel_.shared_bytes += (results * kernel_.threads * size_of(part->type) + 15) / 16 * 16;
    const Expr& thread = kernel_.thread;
    const Expr own =
        walk_.lane_axis ? ir::load(part, {result}) : fold(lanes, [&](int64_t i) { return ir::load(part, {i}); });
    kernel_.body.insert(kernel_.body.end(), {for_results(parts, {result, thread}, own), barrier});
    int64_t left = sharers_;
    while (left > radix) {
      left /= radix;
      const Expr some = fold(radix, [&](int64_t i) { return ir::load(parts, {result, thread + i * left * spacing_}); });
      kernel_.body.insert(kernel_.body.end(),
                          {{ir::If{sharer_ < left, {for_results(parts, {result, thread}, some)}, {}}}, barrier});
    }
    const ir::Buffer total = registers("total", part->type, results);
    const Expr all = fold(left, [&](int64_t i) {
      return ir::load(parts, {result, thread + (i - sharer_) * spacing_});
    });
    kernel_.body.push_back(for_results(total, {result}, all));
    return ir::load(total, {walk_.lane_axis ? lane_ : 0});
  }

  /// The sharers take a task's results in turn.
  void store_results() {
    ir::Shape extents;
    for (const size_t axis : walk_.serial) extents.push_back(nest_.shape[axis]);
    const Expr count = ir::element_count(extents);
    const Expr step = ir::range_variable("step", ir::simplify(ir::ceil_div(count, sharers_)));
    const Expr number = ir::range_variable("number", count);
    const ir::Indices place = ir::unflatten(number, extents);
    for (size_t i = 0; i < place.size(); ++i) indices_[walk_.serial[i]] = place[i];

    const Expr position = step * sharers_ + sharer_;
    ir::Block body = {{ir::Let{number, position}}};
    const Expr lane = walk_.lane_axis ? lane_ : ir::range_variable("lane", 1);
    LoopWriter({lane, ir::boolean(true)}, target_, body)
        .evaluate(ir::simplify(resolved(nest_.value)),
                  [&](const Expr& value, ir::Block& block) { nest_.store(indices_, value, block); });
    const ir::Statement guarded{ir::If{has_task_ && position < count, std::move(body), {}}};
    kernel_.body.push_back({ir::For{step, ir::Loop::serial, {guarded}}});
  }

  const Nest& nest_;
  const Walk& walk_;
  const Target& target_;
  int64_t sharers_;
  int64_t spacing_;  ///< Between the threads that share a reduction.
  Expr lane_;
  ir::Indices indices_;
  ir::Kernel kernel_;
  Expr sharer_;
  Expr has_task_;
  std::unordered_map<Expr, Expr, ir::ExprHash> totals_;
};

int64_t shared_bytes_of(const Walk& walk, const Cooperation& cooperation) {
  int64_t bytes = 0;
  for (const Reduction& reduction : walk.reductions) bytes += size_of(reduction.whole->type);
  return bytes * cooperation.threads * (walk.lane_axis ? cooperation.lanes : 1);
}

int64_t power_of_two_within(int64_t count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(count, 1))));
}

}  // namespace

std::vector<Cooperation> cooperations(const Nest& nest, const Target& target) {
  const std::optional<Walk> walk = target.is_gpu() ? walk_of(nest) : std::nullopt;
  if (!walk) return {};
  const int64_t busy = target.processors * busy_threads;
  const auto terms = static_cast<int64_t>(trips_of(nest.value));
  std::vector<Cooperation> result;
  for (int64_t lanes = std::min(8, 16 / walk->element_bytes); lanes >= 1 && result.size() < 4; lanes /= 2) {
    if (!suits_lanes(nest, *walk, lanes)) continue;
    const int64_t tasks = std::max<int64_t>(ir::value_of(ir::element_count(task_shape(nest, *walk, lanes))), 1);
    const int64_t vectors = walk->lane_axis ? terms : terms / lanes;
    // Along a lane axis, a block takes enough tasks to read whole sectors.
    const int64_t beside =
        walk->lane_axis ? std::min(power_of_two_within(tasks), 128 / walk->element_bytes / lanes) : 1;
    const int64_t most = std::min(power_of_two_within(vectors / 2), power_of_two_within(target.max_threads / beside));
    // Short rows of scalar loads would give each thread so little that the blocks wait for their launch.
    const int64_t for_a_row = lanes == 1 ? std::clamp<int64_t>(power_of_two_within(vectors / 8), 4, 16) : 16;
    const int64_t fewest = walk->lane_axis ? 1 : for_a_row;
    const int64_t best = std::min(std::max(power_of_two_within(busy / tasks), fewest), most);
    if (best == 1 && result.empty()) return {};
    for (const int64_t sharers : {best, best / 2, best * 2, best / 4}) {
      const Cooperation cooperation{lanes, std::max(least_threads, sharers * beside), sharers};
      if (sharers > 1 && sharers <= most && shared_bytes_of(*walk, cooperation) <= target.shared_bytes)
        result.push_back(cooperation);
    }
  }
  return result;
}

ir::Kernel cooperative_kernel(const Nest& nest, const Cooperation& cooperation, const Target& target) {
  const std::optional<Walk> walk = target.is_gpu() ? walk_of(nest) : std::nullopt;
  if (!walk) fail(ErrorKind::unsupported, "it has no long reduction that the threads of a block could share");
  const auto [lanes, threads, sharers] = cooperation;
  if (!suits_lanes(nest, *walk, lanes)) fail(ErrorKind::unsupported, "{} lanes do not suit what it reads", lanes);
  if (sharers != power_of_two_within(sharers) || threads % sharers != 0) {
    fail(ErrorKind::unsupported, "its {} sharers must be a power of two that divides its {} threads", sharers, threads);
  }
  if (const int64_t bytes = shared_bytes_of(*walk, cooperation); bytes > target.shared_bytes) {
    fail(ErrorKind::unsupported, "it needs {} bytes of shared memory, of {}", bytes, target.shared_bytes);
  }
  return Writer(nest, *walk, cooperation, target).write();
}

}  // namespace weft::schedule
