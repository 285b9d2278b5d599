#include "script/emitter.h"

#include <algorithm>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

// The launch, bindings and control flow. Memory is in emitter_memory.cpp, and intrinsics in emitter_calls.cpp.

namespace weft::script {
namespace {

using ir::Expr;
using ir::Op;

constexpr int max_statements = 200'000;
/// Walks over expressions recurse, so a larger one is bound to a variable even if it is index arithmetic.
constexpr uint32_t max_substituted_nodes = 4000;
constexpr int64_t max_grid_x = std::numeric_limits<int32_t>::max();
constexpr int64_t max_grid_yz = 65535;
constexpr int64_t portable_cluster = 8;
constexpr int64_t cluster_capability = 90;

bool loads_or_calls(const Expr& expr) {
  return ir::any_of(expr, [](const Expr& node) { return node->op == Op::load || node->op == Op::call; });
}

/// The simplifier reasons best about `and` and `or`, but they evaluate both sides, and so may guard no load.
Expr guarded_choice(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (if_true->type == DType::boolean) {
    if (if_false.as_integer() == 0 && !loads_or_calls(if_true)) return condition && if_true;
    if (if_true.as_integer() == 1 && !loads_or_calls(if_false)) return condition || if_false;
  }
  return ir::select(condition, if_true, if_false);
}

bool fits_in_vector_loop(const ir::Statement& statement) {
  if (const auto* perform = std::get_if<ir::Perform>(&statement.node)) {
    return perform->call->name.starts_with("fetch") || perform->call->name.starts_with("finish");
  }
  return !std::holds_alternative<ir::Declare>(statement.node) && !std::holds_alternative<ir::For>(statement.node);
}

/// A GPU's grid is short along y and z. One that may not fit there lies along x alone.
bool is_folded(const Emitter::Launch& launch) {
  const auto fits = [](const Expr& extent) {
    return extent->bounds.max <= max_grid_yz || ir::provably(extent <= max_grid_yz);
  };
  return !fits(launch.grid[1]) || !fits(launch.grid[2]);
}

Expr all_blocks(const Emitter::Launch& launch) { return launch.grid[0] * launch.grid[1] * launch.grid[2]; }

}  // namespace

Instance Emitter::finish(std::string name) && {
  if (target_.is_gpu() && kernel().shared_bytes > target_.shared_bytes) {
    fail(ErrorKind::unsupported, "it needs {} bytes of shared memory, and a block may have {}", kernel().shared_bytes,
         target_.shared_bytes);
  }
  instance_.kernel.name = std::move(name);
  return std::move(instance_);
}

std::string Emitter::objection_to(const Launch& launch) const {
  const int64_t max_threads = target_.is_gpu() ? target_.max_threads : 1;
  if (launch.threads > max_threads) {
    return fmt::format("it needs {} threads, and a block may have {}", launch.threads, max_threads);
  }
  const int64_t max_cluster = target_.max_cluster > 0 ? target_.max_cluster : portable_cluster;
  const int64_t most_blocks = target_.capability >= cluster_capability ? max_cluster : 1;
  if (launch.cluster > most_blocks) {
    return fmt::format("it needs {} blocks in a cluster, and one may have {}", launch.cluster, most_blocks);
  }
  // The bounds of extents from data often allow more blocks than any tensor in memory has tiles. The runtime refuses
  // such a launch, so only the typical one is checked here.
  if (target_.is_gpu() && ir::value_of(is_folded(launch) ? all_blocks(launch) : launch.grid[0]) > max_grid_x) {
    return fmt::format("its grid needs more than {} blocks", max_grid_x);
  }
  return {};
}

void Emitter::launch(const Launch& launch) {
  ir::Kernel& kernel = instance_.kernel;
  const bool folded = target_.is_gpu() && is_folded(launch);
  const std::array<Expr, 3> grid = folded ? std::array<Expr, 3>{all_blocks(launch), 1, 1} : launch.grid;
  for (size_t d = 0; d < grid.size(); ++d) {
    kernel.grid[d] = ir::simplify(grid[d]);
    position_[d] = kernel.block[d] = ir::range_variable(fmt::format("block_{}", "xyz"[d]), kernel.grid[d]);
  }
  if (folded) {
    const ir::Indices place = ir::unflatten(kernel.block[0], {launch.grid[2], launch.grid[1], launch.grid[0]});
    position_ = {place[2], place[1], place[0]};
  }
  if (const int64_t across = ir::simplify(launch.grid[0]).as_integer().value_or(0); across % launch.cluster != 0) {
    mistake("a grid of {} blocks is not made of clusters of {}", across, launch.cluster);
  }
  kernel.threads = static_cast<int>(launch.threads);
  kernel.cluster = static_cast<int>(launch.cluster);
  kernel.min_blocks = static_cast<int>(launch.min_blocks);
  kernel.thread = ir::range_variable("thread", launch.threads);
  without_statements_ = {};
}

void Emitter::require_statements() const {
  if (!without_statements_.empty())
    mistake("this needs a run-time statement, which cannot stand {}", without_statements_);
}

void Emitter::emit(ir::Statement statement) {
  require_statements();
  if (in_vector_ && !fits_in_vector_loop(statement)) mistake("a `vector` loop holds only `let`, stores and `if`");
  if (++statements_ > max_statements) mistake("a kernel may have at most {} statements", max_statements);
  statement.source = source;
  block_->push_back(std::move(statement));
}

ir::Block Emitter::nested(const Body& body) {
  ir::Block block;
  ir::Block* outer = std::exchange(block_, &block);
  ++run_time_depth_;
  body();
  --run_time_depth_;
  block_ = outer;
  return block;
}

Expr Emitter::let(std::string_view name, const Expr& value) {
  const Expr variable = ir::variable(std::string(name), value->type, value->bounds);
  emit({ir::Let{variable, value}});
  return variable;
}

Value Emitter::bind(std::string_view name, const Value& value) {
  if (const auto* place = value.get<Place>()) {
    ir::Indices indices;
    for (const Expr& index : place->address->args) indices.push_back(to_index(bind(name, index), "an index"));
    return Place{place->tensor, ir::with_args(place->address, std::move(indices))};
  }
  const auto* expr = value.get<Expr>();
  if (expr == nullptr || (*expr)->op == Op::constant || (*expr)->op == Op::variable) return value;
  if ((*expr)->size <= max_substituted_nodes) {
    if (!without_statements_.empty()) return value;
    const bool arithmetic = (*expr)->type == DType::index || (*expr)->type == DType::boolean;
    if (arithmetic && !loads_or_calls(*expr)) return value;
  }
  return let(name, *expr);
}

Value Emitter::bind_at(size_t position, const Value& value) {
  const auto* expr = value.get<Expr>();
  if (position == block_->size() || (expr != nullptr && !loads_or_calls(*expr))) return value;
  const auto end = std::ssize(*block_);
  Value bound = bind("operand", value);
  std::rotate(block_->begin() + static_cast<ptrdiff_t>(position), block_->begin() + end, block_->end());
  return bound;
}

void Emitter::branch(const Expr& condition, const Body& then, const Body& otherwise) {
  if (!without_statements_.empty()) {
    mistake("this condition is not known at compile time, as it must be {}", without_statements_);
  }
  ir::If statement{condition, nested(then), nested(otherwise)};
  if (!statement.then.empty() || !statement.otherwise.empty()) emit({std::move(statement)});
}

Value Emitter::choose(const Expr& condition, const std::function<Value()>& if_true,
                      const std::function<Value()>& if_false) {
  const std::string_view outer = without_statements_;
  if (in_vector_ && outer.empty()) without_statements_ = "under `?:`, `and` or `or` in a `vector` loop";
  std::array<Value, 2> sides;
  ir::If statement{condition, nested([&] { sides[0] = if_true(); }), nested([&] { sides[1] = if_false(); })};
  without_statements_ = outer;

  for (const Value& side : sides) scalar_type(side, "what a run-time condition chooses");
  const DType type = common_type(sides[0], sides[1]);
  const Expr first = to_expr(sides[0], type, "a side");
  const Expr second = to_expr(sides[1], type, "a side");
  if (statement.then.empty() && statement.otherwise.empty()) return from_expr(guarded_choice(condition, first, second));

  const ir::Buffer result = add_registers("chosen", type, {{int64_t{1}}})->buffer;
  statement.then.push_back({ir::Store{result, {0}, first}, source});
  statement.otherwise.push_back({ir::Store{result, {0}, second}, source});
  emit({std::move(statement)});
  return ir::load(result, {0});
}

void Emitter::loop(const Expr& variable, ir::Loop kind, const Body& body) {
  require_statements();
  const bool outer = std::exchange(in_vector_, in_vector_ || kind == ir::Loop::vector);
  ir::For statement{variable, kind, nested(body)};
  in_vector_ = outer;
  emit({std::move(statement)});
}

void Emitter::note(const ir::TaskMapping& mapping) {
  const std::string text = mapping.to_string();
  const auto same = [&](const MappingUse& use) { return use.source.line == source.line && use.text == text; };
  if (std::ranges::none_of(instance_.mappings, same)) {
    instance_.mappings.push_back({text, source, mapping.shape(), mapping.owners()});
  }
}

void Emitter::tasks(const ir::TaskMapping& mapping, const Expr& worker,
                    const std::function<void(const ir::Indices&, const Expr&)>& body) {
  note(mapping);
  const ir::Shape extents = ir::make_shape(mapping.loops());
  ir::Indices counters;
  const Body open_loops = [&] {
    if (counters.size() == extents.size()) return body(mapping.task(worker, counters), ir::flatten(counters, extents));
    const Expr counter = ir::range_variable("task", extents[counters.size()]);
    counters.push_back(counter);
    loop(counter, ir::Loop::unrolled, open_loops);
  };
  const Value has_tasks = simplified(worker >= 0 && worker < mapping.workers());
  if (const auto* condition = has_tasks.get<Expr>()) return branch(*condition, open_loops, [] {});
  ++run_time_depth_;  // So that what may stand in the body does not depend on the mapping's extents.
  if (*has_tasks.get<bool>()) open_loops();
  --run_time_depth_;
}

}  // namespace weft::script
