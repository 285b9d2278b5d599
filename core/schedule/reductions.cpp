#include "schedule/reductions.h"

#include <algorithm>
#include <utility>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "schedule/fused.h"

namespace weft::schedule {
namespace {

using ir::Expr;
using ir::Op;

/// A GPU thread has all the loads of an unrolled loop in flight at once.
constexpr int64_t most_unrolled_trips = 64;

bool continues(const Expr& reduction) {
  return reduction->args[1]->op == Op::reduce && reduction->args[1]->integer == reduction->integer;
}

/// Of a reduction and those directly inside it; more than can be unrolled if an extent is symbolic.
int64_t trips_of(const Expr& reduction) {
  const int64_t extent = ir::extent_of(reduction->args[0]).as_integer().value_or(most_unrolled_trips + 1);
  return std::min(extent, most_unrolled_trips + 1) * (continues(reduction) ? trips_of(reduction->args[1]) : 1);
}

Expr identity_of(const Expr& reduction) {
  return ir::constant(reduction->type, ir::identity_of(static_cast<Op>(reduction->integer), reduction->type));
}

}  // namespace

bool can_spread(const Expr& reduction) {
  constexpr int64_t fewest_terms = 32;
  const Expr& variable = reduction->args[0];
  const auto is_nested = [&](const Expr& node) { return node->op == Op::reduce && ir::uses(node, variable); };
  return size_of(reduction->type) == 4 && ir::extent_of(variable)->bounds.max >= fewest_terms &&
         !continues(reduction) && !ir::any_of(reduction->args[1], is_nested);
}

bool can_vectorize(const Expr& value, const Expr& axis) {
  return !ir::any_of(value, [&](const Expr& node) {
    if (node->op != Op::select || !ir::uses(node->args[0], axis)) return false;
    return ir::any_of(node, [&](const Expr& part) { return part->op == Op::reduce && !ir::uses(node->args[0], part); });
  });
}

LoopWriter::LoopWriter(Lanes lanes, const Target& target, ir::Block& block)
    : lanes_(std::move(lanes)), gpu_(target.is_gpu()), vector_lanes_(target.vector_bytes / 4), scopes_{{&block}} {}

ir::Block LoopWriter::within(const Expr& variable, const std::function<void()>& body) {
  ir::Block inner;
  scopes_.push_back({&inner, variable});
  body();
  scopes_.pop_back();
  return inner;
}

void LoopWriter::loop(const Expr& variable, ir::Loop kind, const std::function<void()>& body) {
  ir::Block inner = within(variable, body);
  block().push_back({ir::For{variable, kind, std::move(inner)}});
}

void LoopWriter::evaluate(const Expr& value, const std::function<void(const Expr&, ir::Block&)>& use) {
  write(value, true, use);
}

void LoopWriter::write(const Expr& value, bool for_each_lane, const std::function<void(const Expr&, ir::Block&)>& use) {
  std::unordered_map<const ir::Node*, Expr> done;
  const Expr plain = without_reductions(value, done);
  ir::Block body;
  use(with_early_loads(plain, body), body);
  if (for_each_lane && ir::extent_of(lanes_.variable).as_integer() != 1) {
    block().push_back({ir::For{lanes_.variable, ir::Loop::vector, {{ir::If{lanes_.inside, std::move(body), {}}}}}});
  } else {
    block().insert(block().end(), body.begin(), body.end());
  }
}

void LoopWriter::assign(const Expr& place, const Expr& value) {
  write(value, place->args[0] == lanes_.variable, [&](const Expr& result, ir::Block& out) {
    const Expr bound = named("term", result, out);
    out.push_back({ir::Store{place->buffer, place->args, bound}});
  });
}

/// Takes loads out from under selects where they are safe, or in a GPU's window can be made so, since a load behind a
/// branch cannot start until the one before it has arrived.
Expr LoopWriter::with_early_loads(const Expr& value, ir::Block& out) const {
  if (!ir::any_of(value, [](const Expr& node) { return node->op == Op::select; })) return value;
  std::unordered_map<Expr, Expr, ir::ExprHash> loaded;
  return ir::rewrite(value, [&](const Expr& node) {
    if (node->op != Op::load || node->buffer->scope != ir::Scope::global) return node;
    ir::Indices indices = node->args;
    for (size_t i = 0; i < indices.size(); ++i) {
      const Expr& extent = node->buffer->shape[i];
      if (ir::any_of(indices[i], [](const Expr& part) { return part->op == Op::load; })) return node;
      if (ir::provably(indices[i] >= 0 && indices[i] < extent)) continue;
      if (!gpu_ || open_reductions_ == 0 || extent->bounds.min < 1 || ir::uses(indices[i], lanes_.variable))
        return node;
      indices[i] = ir::minimum(ir::maximum(indices[i], 0), extent - 1);
    }
    Expr& variable = loaded[node];
    if (!variable.defined()) variable = named("element", ir::load(node->buffer, indices), out);
    return variable;
  });
}

std::optional<Expr> LoopWriter::known(const Expr& expr) const {
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.results.find(expr); found != scope.results.end()) return found->second;
  }
  return std::nullopt;
}

bool LoopWriter::needs_loops(const Expr& expr) const {
  if (expr->op == Op::reduce) return !known(expr);
  return expr->op != Op::variable &&
         std::any_of(expr->args.begin(), expr->args.end(), [&](const Expr& arg) { return needs_loops(arg); });
}

Expr LoopWriter::without_reductions(const Expr& expr, std::unordered_map<const ir::Node*, Expr>& done) {
  if (expr->op == Op::variable || expr->args.empty()) return expr;
  if (const auto found = done.find(expr.get()); found != done.end()) return found->second;
  if (expr->op == Op::reduce) return done[expr.get()] = reduction(expr);
  std::vector<Expr> args = {without_reductions(expr->args[0], done)};
  if (expr->op == Op::select && (needs_loops(expr->args[1]) || needs_loops(expr->args[2]))) {
    return done[expr.get()] = branches(args[0], expr);
  }
  for (size_t i = 1; i < expr->args.size(); ++i) args.push_back(without_reductions(expr->args[i], done));
  return done[expr.get()] = ir::with_args(expr, std::move(args));
}

Expr LoopWriter::temporary(const std::string& name, const Expr& like) {
  const bool varies = ir::uses(like, lanes_.variable);
  const ir::Buffer buffer =
      ir::make_buffer(name, like->type, {varies ? ir::extent_of(lanes_.variable) : 1}, ir::Scope::registers);
  block().push_back({ir::Declare{buffer}});
  return ir::load(buffer, {varies ? lanes_.variable : 0});
}

Expr LoopWriter::branches(const Expr& condition, const Expr& expr) {
  Expr chosen = temporary("chosen", expr);
  ir::Block then = within({}, [&] { assign(chosen, expr->args[1]); });
  ir::Block otherwise = within({}, [&] { assign(chosen, expr->args[2]); });
  block().push_back({ir::If{condition, std::move(then), std::move(otherwise)}});
  return chosen;
}

Expr LoopWriter::reduction(const Expr& expr) {
  if (auto result = known(expr)) return *result;
  auto home = scopes_.end() - 1;
  while (home->variable.defined() && !ir::uses(expr, home->variable)) --home;
  std::vector<Scope> inner(std::make_move_iterator(home + 1), std::make_move_iterator(scopes_.end()));
  scopes_.erase(home + 1, scopes_.end());

  // A branch may guard its loads, so it stays inside. If loops around that branch do not change it, as the keys do not
  // change a masked softmax's peak, it is kept outside them, and computed when it is first needed.
  ir::Block* outside = nullptr;
  for (auto scope = scopes_.end() - 1; scope != scopes_.begin(); --scope) {
    if (!scope->variable.defined()) continue;
    if (ir::uses(expr, scope->variable)) break;
    outside = (scope - 1)->block;
  }
  Expr total;
  const auto compute = [&] {
    const Expr serial = spread(expr).value_or(expr);
    if (outside == nullptr) total = temporary("total", expr);
    assign(total, identity_of(expr));
    ++open_reductions_;
    accumulate(total, serial, trips_of(serial));
    --open_reductions_;
  };
  if (outside == nullptr) {
    compute();
  } else {
    scopes_.push_back({outside});
    total = temporary("total", expr);
    const Expr pending = temporary("pending", ir::boolean(true));
    assign(pending, ir::boolean(true));
    scopes_.pop_back();
    ir::Block first_time = within({}, [&] {
      compute();
      assign(pending, ir::boolean(false));
    });
    block().push_back({ir::If{pending, std::move(first_time), {}}});
  }
  scopes_.back().results[expr] = total;

  scopes_.insert(scopes_.end(), std::make_move_iterator(inner.begin()), std::make_move_iterator(inner.end()));
  return total;
}

/// Writes a partial result for each lane of a vector, and returns the short reduction that is left.
std::optional<Expr> LoopWriter::spread(const Expr& expr) {
  Expr innermost = expr;
  ir::Indices variables = {expr->args[0]};
  while (continues(innermost)) {
    innermost = innermost->args[1];
    variables.push_back(innermost->args[0]);
  }
  if (gpu_ || ir::uses(expr, lanes_.variable) || !can_spread(innermost) || needs_loops(innermost->args[1])) {
    return std::nullopt;
  }
  const auto combine = static_cast<Op>(expr->integer);
  const Expr& variable = innermost->args[0];
  const Expr& extent = ir::extent_of(variable);
  // Several vectors hide the latency of a step, but take longer to fold.
  const int64_t width = vector_lanes_ * (extent->bounds.max >= 64 * vector_lanes_ ? 4 : 1);
  const Expr lane = ir::range_variable("lane", width);
  variables.back() = ir::range_variable("step", ir::simplify(ir::ceil_div(extent, width)));
  const Expr position = variables.back() * width + lane;
  std::unordered_map<const ir::Node*, Expr> done;
  const Expr term = ir::substitute(without_reductions(innermost->args[1], done), {variable}, {position});

  const Lanes outer = std::exchange(lanes_, {lane, ir::boolean(true)});
  const Expr partial = temporary("partial", ir::cast(expr->type, lane));
  assign(partial, identity_of(expr));
  accumulate(partial,
             ir::reduce(combine, variables, ir::simplify(ir::select(position < extent, term, identity_of(expr)))), 0);
  lanes_ = outer;
  return ir::reduce(combine, lane, partial);
}

void LoopWriter::accumulate(const Expr& total, const Expr& expr, int64_t trips) {
  const Expr& body = expr->args[1];
  const bool unroll =
      gpu_ && trips <= most_unrolled_trips && open_reductions_ == 1 && (continues(expr) || !needs_loops(body));
  loop(expr->args[0], unroll ? ir::Loop::unrolled : ir::Loop::serial, [&] {
    if (continues(expr)) {
      accumulate(total, body, trips);
    } else {
      assign(total, ir::binary(static_cast<Op>(expr->integer), total, body));
    }
  });
}

}  // namespace weft::schedule
