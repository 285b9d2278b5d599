#include "compiler/output_tile.h"

#include <unordered_map>
#include <utility>

#include "compiler/candidates.h"
#include "fusion/form.h"
#include "schedule/statistics.h"

namespace weft::compiler {
namespace {

using ir::Expr;
using ir::Op;

/// More than any screen shows.
constexpr size_t most_elements = 1 << 17;

/// Runs a block's control flow and index arithmetic, and nothing else.
class StoreTracer {
 public:
  explicit StoreTracer(const script::Instance& instance) : output_(instance.operands.back()) {
    const ir::Kernel& kernel = instance.kernel;
    for (const Expr& block : kernel.block) bind(block, 0);
    counts_tiles_ = kernel.threads == 1;
    for (int thread = 0; thread < kernel.threads; ++thread) {
      bind(kernel.thread, owner_ = thread_ = thread);
      budget_ = most_elements / kernel.threads;
      run(kernel.body);
    }
  }

  /// By the leading indices, then the last.
  std::map<std::vector<int64_t>, std::map<int64_t, int32_t>> owners;
  ir::SourceLine source;

 private:
  void bind(const Expr& variable, std::optional<int64_t> value) {
    if (variable.defined() && variable->op == Op::variable) values_[variable->integer] = value;
  }

  /// Absent for what depends on data.
  std::optional<int64_t> value(const Expr& expr) {
    if (is_float(expr->type)) return std::nullopt;
    if (expr->op == Op::constant || ir::is_symbol(expr)) return expr->value.integer;
    if (expr->op == Op::variable) return values_[expr->integer];
    if (expr->op == Op::call && expr->name == "shuffle") return shuffle(expr);
    if (expr->op != Op::select && expr->op != Op::cast && !is_binary(expr->op) && !is_unary(expr->op))
      return std::nullopt;
    const auto first = value(expr->args[0]);
    if (!first) return std::nullopt;
    const DType type = expr->args[0]->type;
    if (expr->op == Op::select) return value(expr->args[*first != 0 ? 1 : 2]);
    if (expr->op == Op::cast) return ir::convert({*first}, type, expr->type).integer;
    if (is_unary(expr->op)) return ir::apply(expr->op, type, {*first}).integer;
    const auto second = value(expr->args[1]);
    return second ? std::optional(ir::apply(expr->op, type, {*first}, {*second}).integer) : std::nullopt;
  }

  /// Threads run in order, so only the values of the earlier lanes are known.
  std::optional<int64_t> shuffle(const Expr& call) {
    const auto own = value(call->args[0]);
    const auto lane = value(call->args[1]);
    auto& by_thread = shuffled_[call.get()];
    by_thread[thread_].push_back(own);
    if (!lane) return std::nullopt;
    const auto& offered = by_thread[thread_ / 32 * 32 + (*lane & 31)];
    const size_t turn = by_thread[thread_].size() - 1;
    return turn < offered.size() ? offered[turn] : std::nullopt;
  }

  const ir::Indices* place_written(const ir::Statement& statement) const {
    if (const auto* store = std::get_if<ir::Store>(&statement.node))
      return store->buffer == output_ ? &store->indices : nullptr;
    const auto* perform = std::get_if<ir::Perform>(&statement.node);
    const bool finishes = perform && (perform->call->name == "finish" || perform->call->name == "finish_and_keep");
    return finishes ? &perform->call->args[0]->args : nullptr;
  }

  bool writes(const ir::Block& block) {
    const auto [entry, is_new] = writes_.try_emplace(&block, false);
    bool& found = entry->second;
    if (is_new)
      ir::visit_statements(block, [&](const ir::Statement& inner) { found |= place_written(inner) != nullptr; });
    return found;
  }

  void record(const ir::Indices& indices) {
    --budget_;
    std::vector<int64_t> row;
    for (const Expr& index : indices) {
      const auto position = value(index);
      if (!position) return;
      row.push_back(*position);
    }
    const int64_t column = row.empty() ? 0 : row.back();
    if (!row.empty()) row.pop_back();
    owners[row][column] = owner_;
    tile_has_results_ = true;
  }

  void run(const ir::Block& block) {
    if (!writes(block)) return;
    for (const ir::Statement& statement : block) {
      if (budget_ == 0) return;
      if (const ir::Indices* place = place_written(statement)) {
        record(*place);
        source = statement.source;
      } else if (const auto* let = std::get_if<ir::Let>(&statement.node)) {
        bind(let->variable, value(let->value));
      } else if (std::holds_alternative<ir::Declare>(statement.node)) {
        if (counts_tiles_ && std::exchange(tile_has_results_, false)) ++owner_;
      } else if (const auto* branch = std::get_if<ir::If>(&statement.node)) {
        const auto condition = value(branch->condition);
        if (condition != 0) run(branch->then);
        if (condition != 1) run(branch->otherwise);
      } else if (const auto* loop = std::get_if<ir::For>(&statement.node); loop && writes(loop->body)) {
        for (int64_t i = 0, end = value(ir::extent_of(loop->variable)).value_or(0); i < end && budget_ > 0; ++i) {
          bind(loop->variable, i);
          run(loop->body);
        }
      }
    }
  }

  ir::Buffer output_;
  std::unordered_map<int64_t, std::optional<int64_t>> values_;  ///< By a variable's serial number.
  std::unordered_map<const ir::Block*, bool> writes_;
  /// What each thread has passed to each `shuffle`, in order.
  std::map<const ir::Node*, std::map<int64_t, std::vector<std::optional<int64_t>>>> shuffled_;
  int32_t thread_ = 0;
  int32_t owner_ = 0;
  size_t budget_ = 0;
  bool counts_tiles_ = false;
  bool tile_has_results_ = false;
};

}  // namespace

std::optional<script::MappingUse> output_tile(const Compilation& compilation, KernelId id, const Schedule& schedule) {
  const ModelKernel& kernel = compilation.kernels[id];
  const graph::Graph& graph = kernel.workload.graph;
  const script::Template* source = compilation.registry.find(schedule.name);
  const auto form = schedule::form_of(kernel.workload);
  if (!source || !form) return std::nullopt;
  const StoreTracer tracer(script::instantiate(*source, fusion::problem_of(graph, *form, compilation.target),
                                               require_candidate(compilation, kernel, schedule).choices));
  std::set<int64_t> columns;
  for (const auto& [row, owners] : tracer.owners) {
    for (const auto& [column, owner] : owners) columns.insert(column);
  }
  if (columns.empty() || tracer.owners.size() * columns.size() > 8 * most_elements) return std::nullopt;
  script::MappingUse tile{"the first block's results", tracer.source, {std::ssize(tracer.owners), std::ssize(columns)}};
  for (const auto& [row, owners] : tracer.owners) {
    for (int64_t column : columns) tile.owners.push_back(owners.contains(column) ? owners.at(column) : -1);
  }
  return tile;
}

}  // namespace weft::compiler
