#include "codegen/vector_loop.h"

#include "ir/rewrite.h"

namespace weft::codegen {

using ir::Expr;
using ir::Op;

constexpr std::string_view lane_name = "lane";

VectorLoop::VectorLoop(Emitter& emitter, int lanes)
    : emitter_(emitter), lanes_(lanes), lane_(ir::range_variable("lane", lanes)) {}

void VectorLoop::emit(const ir::For& loop, const Expr& first) {
  const Emitter::Scope scope(emitter_);
  if (lanes_ == 1) {
    for (const ir::Statement& statement : expose_lanes(loop, first, lane_)) emitter_.statement(statement);
    return;
  }
  emitter_.bind(lane_, {{std::string(lane_name)}});
  block(expose_lanes(loop, first + lane_, lane_), {});
}

bool VectorLoop::uses_lane_values(const Expr& expr) const {
  bool found = false;
  walk(expr, [&](const Expr& node) {
    const Emitter::Binding* binding = emitter_.find(node);
    found = found || (binding != nullptr && !binding->lanes.empty());
    return !found && binding == nullptr;
  });
  return found;
}

bool VectorLoop::has_pending_load(const Expr& expr, bool even_if_safe) const {
  bool found = false;
  walk(expr, [&](const Expr& node) {
    if (found || emitter_.find(node) != nullptr) return false;
    found = node->op == Op::load && (even_if_safe || !is_always_inside(node->buffer, node->args.at(0)));
    return true;
  });
  return found;
}

bool VectorLoop::is_uniform(const Expr& expr, const Guard& guard) const {
  return !ir::uses(expr, lane_) && !uses_lane_values(expr) && (guard.empty() || !has_pending_load(expr, false));
}

bool VectorLoop::needs_control(const Expr& node, const Guard& guard) const {
  if (emitter_.find(node) != nullptr) return false;
  if (node->op == Op::load) return !guard.empty() && !is_always_inside(node->buffer, node->args.at(0));
  return node->op == Op::select && (has_pending_load(node->args[1], true) || has_pending_load(node->args[2], true));
}

std::optional<Expr> VectorLoop::vector_start(const ir::Buffer& buffer, const Expr& index) const {
  if (uses_lane_values(index)) return std::nullopt;
  std::optional<Expr> start = run_start(index, lane_);
  return start && moves_run(buffer, *start) ? start : std::nullopt;
}

std::pair<VectorLoop::Guard, VectorLoop::Guard> VectorLoop::split_uniform(const Expr& condition,
                                                                          const Guard& guard) const {
  std::pair<Guard, Guard> terms;
  for (const Expr& term : conjuncts(condition)) (is_uniform(term, guard) ? terms.first : terms.second).push_back(term);
  return terms;
}

std::optional<Expr> VectorLoop::all_active(const Guard& guard) const {
  std::vector<Expr> terms;
  for (const Expr& term : guard) {
    const std::optional<Expr> everywhere = uses_lane_values(term) ? std::nullopt : in_every_lane(term, lane_);
    if (!everywhere) return std::nullopt;
    terms.push_back(*everywhere);
  }
  return conjunction(terms);
}

void VectorLoop::bind_lanes(const Expr& expr, const std::string& name) {
  Text scalar = {fmt::format("{}[{}]", name, lane_name)};
  if (has_masks() && (expr->type == DType::boolean || expr->type == DType::index)) {
    scalar = call_text(emitter_.type_name(expr->type), {scalar});
  }
  emitter_.bind(expr, {scalar, name});
}

/// A variable that keeps the value as it is now, under this guard, whatever is stored or guarded afterwards.
Expr VectorLoop::settle(const Expr& value, const Guard& guard) {
  Expr variable = ir::variable("t", value->type, value->bounds);
  let({variable, value}, guard);
  return variable;
}

VectorLoop::Guard VectorLoop::narrowed(const Guard& guard, const Expr& condition) {
  Guard result = guard;
  for (const Expr& term : conjuncts(condition)) result.push_back(is_pure(term) ? term : settle(term, guard));
  return result;
}

void VectorLoop::block(const ir::Block& statements, const Guard& guard) {
  for (const ir::Statement& statement : statements) {
    if (const auto* binding = std::get_if<ir::Let>(&statement.node)) {
      let(*binding, guard);
    } else if (const auto* choice = std::get_if<ir::If>(&statement.node)) {
      choose(*choice, guard);
    } else {
      store(std::get<ir::Store>(statement.node), guard);
    }
  }
}

void VectorLoop::let(const ir::Let& let, const Guard& guard) {
  if (is_uniform(let.value, guard)) {
    emitter_.statement({let});
    return;
  }
  std::string name;
  {
    const Emitter::Scope scope(emitter_);
    name = named(let.value, guard, let.variable->name);
  }
  bind_lanes(let.variable, name);
}

void VectorLoop::choose(const ir::If& choice, const Guard& guard) {
  const Emitter::Scope scope(emitter_);
  const auto terms = split_uniform(choice.condition, guard);
  if (terms.second.empty()) {
    const Emitter::Action otherwise = [&] { block(choice.otherwise, guard); };
    emitter_.branch(
        choice.condition, [&] { block(choice.then, guard); }, choice.otherwise.empty() ? nullptr : otherwise);
  } else if (!terms.first.empty() && choice.otherwise.empty()) {
    emitter_.branch(conjunction(terms.first), [&] { block(choice.then, narrowed(guard, conjunction(terms.second))); });
  } else {
    const Expr condition = conjunction(narrowed(guard, choice.condition));
    const Guard inside = conjuncts(condition);
    Guard outside = guard;
    outside.push_back(!condition);
    block(choice.then, inside);
    block(choice.otherwise, outside);
  }
}

void VectorLoop::store(const ir::Store& store, const Guard& guard) {
  const Emitter::Scope scope(emitter_);
  const Expr& index = store.indices[0];
  const std::optional<Expr> start = vector_start(store.buffer, index);
  if (start && guard.empty()) {
    store_run(store.buffer, *start, store.value);
    return;
  }
  if (start && store.buffer->scope == ir::Scope::registers && is_always_inside(store.buffer, index)) {
    // Blending keeps the buffer in registers, which a subscript by the lane would not.
    store_run(store.buffer, *start, ir::select(conjunction(guard), store.value, ir::load(store.buffer, {index})));
    return;
  }
  const std::optional<Expr> all = start ? all_active(guard) : std::nullopt;
  Expr value = store.value;
  if (all) {
    value = settle(value, guard);
  } else {
    prepare(value, guard);
    prepare(index, guard);
  }
  const auto scatter = [&] {
    for_each_lane(guard, [&] { emitter_.statement({ir::Store{store.buffer, {index}, value}}); });
  };
  if (start && all) {
    emitter_.branch(
        *all, [&] { store_run(store.buffer, *start, value); }, scatter);
  } else {
    scatter();
  }
}

std::string VectorLoop::named(const Expr& value, const Guard& guard, std::string_view hint) {
  if (const Emitter::Binding* known = emitter_.find(value); known != nullptr && !known->lanes.empty()) {
    return known->lanes;
  }
  const std::optional<Text> text = expression(value, guard);
  std::string name = emitter_.fresh_name(hint);
  if (text) {
    emitter_.line("const {} = {};", declaration(value, name), text->code);
  } else {
    emitter_.line("{} = {{}};", declaration(value, name));
    compute(name, value, guard);
  }
  // A binding would make the later uses of a uniform value look as if they varied.
  if (!is_uniform(value, guard) && value != lane_) bind_lanes(value, name);
  return name;
}

std::optional<Text> VectorLoop::expression(const Expr& value, const Guard& guard) {
  const auto known = [&](const Expr& node) { return emitter_.find(node) != nullptr; };
  for (const Expr& common : common_subexpressions(value, known)) prepare(common, guard);
  return as_expression(value, guard);
}

void VectorLoop::compute(const std::string& name, const Expr& value, const Guard& guard) {
  if (const std::optional<Text> text = expression(value, guard)) {
    emitter_.line("{} = {};", name, text->code);
    return;
  }
  const bool controlled = needs_control(value, guard);
  if (controlled && value->type != DType::index && !is_uniform(value, guard)) {
    value->op == Op::load ? guarded_load(name, value, guard) : guarded_select(name, value, guard);
    return;
  }
  if (!controlled && as_statements(name, value, guard)) return;
  if (value->op != Op::variable && emitter_.find(value) == nullptr) {
    // The sides of a select stay lazy.
    const size_t eager = value->op == Op::select && controlled ? 1 : value->args.size();
    for (size_t i = 0; i < eager; ++i) prepare(value->args[i], guard);
  }
  fill(name, value, guard);
}

/// Computes, for all lanes, those parts of `root` that gain from it. The rest is left to a loop over the lanes.
void VectorLoop::prepare(const Expr& root, const Guard& guard) {
  walk(root, [&](const Expr& node) {
    if (emitter_.find(node) != nullptr || node->op == Op::address || is_uniform(node, guard)) return false;
    const bool controlled = needs_control(node, guard);
    if (node->type == DType::index) return !controlled;
    const bool is_run = node->op == Op::load && vector_start(node->buffer, node->args[0]);
    if (!controlled && !is_run && !is_vector_operation(node)) return true;
    named(node, guard);
    return false;
  });
}

void VectorLoop::guarded_load(const std::string& name, const Expr& load, const Guard& guard) {
  const bool whole = is_uniform(load, {}) || vector_start(load->buffer, load->args[0]);
  const std::optional<Expr> all = whole ? all_active(guard) : std::nullopt;
  if (!all) {
    fill(name, load, guard);
    return;
  }
  emitter_.branch(
      *all, [&] { compute(name, load, {}); }, [&] { fill(name, load, guard); });
}

void VectorLoop::guarded_select(const std::string& name, const Expr& select, const Guard& guard) {
  constexpr uint32_t cheap_to_repeat = 8;
  const Expr& if_true = select->args[1];
  const Expr& if_false = select->args[2];
  const auto terms = split_uniform(select->args[0], guard);
  if (terms.second.empty() || (!terms.first.empty() && if_false->size <= cheap_to_repeat)) {
    const Expr inner = terms.second.empty() ? if_true : ir::select(conjunction(terms.second), if_true, if_false);
    emitter_.branch(
        conjunction(terms.first), [&] { compute(name, inner, guard); }, [&] { compute(name, if_false, guard); });
    return;
  }
  const Emitter::Scope scope(emitter_);
  const Guard inside = narrowed(guard, select->args[0]);
  const Expr condition = conjunction({inside.begin() + std::ssize(guard), inside.end()});
  Guard outside = guard;
  outside.push_back(!condition);
  const auto side = [&](const Expr& value, const Guard& active) {
    return has_pending_load(value, true) ? settle(value, active) : value;
  };
  const Expr chosen = side(if_true, inside);
  compute(name, ir::select(condition, chosen, side(if_false, outside)), guard);
}

void VectorLoop::fill(const std::string& name, const Expr& value, const Guard& guard) {
  const bool negate = has_masks() && value->type == DType::boolean;
  for_each_lane(has_pending_load(value, false) ? guard : Guard(), [&] {
    const Text scalar = emitter_.scalar(value);
    emitter_.line("{}[{}] = {};", name, lane_name, negate ? "-" + call_text("i32", {scalar}).code : scalar.code);
  });
}

void VectorLoop::for_each_lane(const Guard& guard, const Emitter::Action& body) {
  // Guarded lanes are the rare path, and so stay a loop; but a GPU's registers cannot be subscripted at run time.
  const int unroll = has_masks() && !guard.empty() ? 1 : lanes_;
  emitter_.loop(lane_name, {std::to_string(lanes_)}, unroll,
                [&] { guard.empty() ? body() : emitter_.branch(conjunction(guard), body); });
}

}  // namespace weft::codegen
