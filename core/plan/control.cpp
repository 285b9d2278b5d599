// The planner's control flow. Most moves cost nothing: the kernel that computes the source writes the destination.

#include <utility>

#include "graph/moves.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "plan/planner.h"
#include "support/error.h"

namespace weft::plan {
namespace {

using graph::BlockId;
using graph::Move;
using graph::TensorId;
using runtime::Action;

/// Kernels take every tensor to start at a multiple of this.
constexpr int64_t tensor_alignment = 16;

/// A carried tensor has two halves: an iteration reads one and writes the other.
ir::Expr half_of(const ir::Expr& bytes) {
  return ir::simplify(ir::ceil_div(bytes, runtime::buffer_alignment) * runtime::buffer_alignment);
}

}  // namespace

Planner::Home Planner::destination_of(BlockId block) {
  const Move& move = std::get<Move>(graph_.controls[block].action);
  Home home = home_of(move.to);
  if (move.role == Move::Role::enter) home.offset = 0;
  if (move.role != Move::Role::carry && move.role != Move::Role::append) return home;
  if (graph::extends(graph_, move)) {
    home.offset = home.offset + span_bytes(move.to);
    return home;
  }
  const ir::Expr& count = std::get<graph::Loop>(graph_.controls[regions_.of(block)].action).count;
  home.offset = move.role == Move::Role::carry ? (count + 1) % 2 * half_of(span_bytes(move.to))
                                               : home.offset + count * span_bytes(move.from);
  return home;
}

void Planner::place_moves() {
  if (graph_.controls.empty()) return;
  const graph::Uses uses(graph_);
  for (BlockId block = 0; block < std::ssize(graph_.controls); ++block) {
    const auto* move = graph_.controls[block].as<Move>();
    if (move == nullptr) continue;
    const int32_t region = regions_.of(block);
    if (move->role == Move::Role::carry) {
      const ir::Expr half = half_of(span_bytes(move->to));
      Home& home = homes_[move->to] = new_home(half * 2);
      home.offset = std::get<graph::Loop>(graph_.controls[region].action).count % 2 * half;
    }
    const graph::OperatorId producer = uses.producer[move->from];
    if (move->role == Move::Role::enter || move->role == Move::Role::replace || producer < 0 ||
        homes_.contains(move->from) || regions_.of(graph_.operators[producer].block) != region) {
      continue;
    }
    if (graph::extends(graph_, *move)) continue;
    if (move->role == Move::Role::append && !ir::provably_multiple(span_bytes(move->from), tensor_alignment)) continue;
    Home home = destination_of(block);
    homes_[move->from] = std::move(home);
    in_place_.insert(block);
  }
}

std::vector<int32_t> Planner::numbers_of(const std::vector<ir::Expr>& symbols) const {
  std::vector<int32_t> numbers;
  numbers.reserve(symbols.size());
  for (const ir::Expr& symbol : symbols) numbers.push_back(assembler_.expressions.number_of(symbol));
  return numbers;
}

Planner::Place Planner::whole(TensorId tensor) {
  if (graph_[tensor].constant) return {assembler_.add_weight(graph_[tensor].constant)};
  return place_at(home_of(tensor), 0, span_bytes(tensor));
}

void Planner::end_launches() {
  const auto count = static_cast<int32_t>(variant_.launches.size()) - stepped_;
  if (count > 0)
    variant_.steps.push_back({.action = Action::launch, .first = stepped_, .count = count, .text = title_});
  stepped_ += count;
}

/// Returns its place in the order.
int32_t Planner::add_step(runtime::Step step) {
  end_launches();
  variant_.steps.push_back(std::move(step));
  start_ = order_.barrier() + 1;
  return start_ - 1;
}

void Planner::add_move(BlockId block) {
  if (in_place_.contains(block)) return;
  const graph::Control& control = graph_.controls[block];
  const graph::Tensor& source = graph_[*control.source()];
  const Place from = whole(*control.source());
  const Place to = place_at(destination_of(block), 0, ir::element_count(source.shape) * size_of(source.type));
  const int32_t user = add_step({.action = Action::copy, .to = to.buffer, .from = from.buffer, .text = control.title});
  std::vector<int32_t> implied;
  record_use(from, false, user, implied);
  record_use(to, true, user, implied);
}

void Planner::open_loop(BlockId block) {
  const graph::Control& control = graph_.controls[block];
  const graph::Loop& loop = std::get<graph::Loop>(control.action);
  const int32_t start = add_step({.action = Action::loop,
                                  .condition = assembler_.expressions.add(loop.condition),
                                  .symbols = numbers_of(control.symbols()),
                                  .values = {assembler_.expressions.add(loop.trips)},
                                  .text = control.title});
  open_.push_back({variant_.steps.size() - 1, start});
  // What the iterations stack lives from the start.
  std::vector<int32_t> implied;
  for (BlockId inner = block + 1; inner < regions_.end_of(block); ++inner) {
    const auto* move = graph_.controls[inner].as<Move>();
    if (move == nullptr || move->role != Move::Role::append || regions_.of(inner) != block) continue;
    record_use({.storage = home_of(move->to).storage}, true, start, implied);
  }
}

void Planner::close_loop() {
  const Open loop = open_.back();
  open_.pop_back();
  const int32_t end = add_step({.action = Action::repeat, .target = static_cast<int32_t>(loop.step)});
  variant_.steps[loop.step].target = static_cast<int32_t>(variant_.steps.size());
  // What comes from outside is needed again in the next iteration.
  for (Storage& storage : storages_) {
    std::vector<int32_t>& users = storage.users;
    if (!users.empty() && users.front() <= loop.start && users.back() >= loop.start) users.push_back(end);
  }
}

void Planner::add_control(BlockId block) {
  const graph::Control& control = graph_.controls[block];
  ExpressionTable& expressions = assembler_.expressions;
  if (const auto* read = control.as<graph::Read>()) {
    const Place from = whole(read->tensor);
    const int32_t user = add_step(
        {.action = Action::read, .from = from.buffer, .symbols = numbers_of(read->symbols), .text = control.title});
    std::vector<int32_t> implied;
    record_use(from, false, user, implied);
  } else if (const auto* assign = control.as<graph::Assign>()) {
    if (assign->symbols.empty()) return;
    add_step({.action = Action::assign,
              .symbols = numbers_of(assign->symbols),
              .values = expressions.add_all(assign->values),
              .text = control.title});
  } else if (control.as<Move>()) {
    add_move(block);
  } else if (control.as<graph::Loop>()) {
    open_loop(block);
  } else if (control.as<graph::EndLoop>()) {
    close_loop();
  } else if (const auto* branch = control.as<graph::If>()) {
    add_step({.action = Action::jump, .condition = expressions.add(branch->condition)});
    open_.push_back({variant_.steps.size() - 1});
  } else if (control.as<graph::Else>()) {
    add_step({.action = Action::jump});
    const size_t test = std::exchange(open_.back().step, variant_.steps.size() - 1);
    variant_.steps[test].target = static_cast<int32_t>(variant_.steps.size());
  } else {
    end_launches();
    start_ = order_.barrier() + 1;
    variant_.steps[open_.back().step].target = static_cast<int32_t>(variant_.steps.size());
    open_.pop_back();
  }
  title_ = control.title;
}

void Planner::advance_to(BlockId block) {
  ensure(block >= block_, "a group of block {} comes after block {}", block, block_);
  while (block_ < block) {
    add_control(block_++);
    const auto [first, last] = requirements_.equal_range(block_);
    for (auto entry = first; entry != last; ++entry) {
      const graph::Requirement& requirement = *entry->second;
      add_step({.action = Action::require,
                .condition = assembler_.expressions.add(requirement.condition),
                .text = requirement.message});
    }
  }
}

}  // namespace weft::plan
