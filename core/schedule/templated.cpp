#include "schedule/templated.h"

#include <fmt/core.h>

#include <algorithm>

#include "fusion/view.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "schedule/links.h"
#include "schedule/pairs.h"
#include "schedule/statistics.h"
#include "schedule/transform.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

using ir::Expr;
using ir::Op;

// Prologue and epilogue are first written over the operand's own axes, and only then given the template's indices.
// Those may run past the edge under a guard, where the simplifier could not see that a reshape cancels.

Expr element_of(const Fused& fused, const fusion::FormOperand& operand) {
  const Expr element = fused.read(operand.tensor, operand.place);
  return ir::simplify(ir::select(operand.exists, element, ir::integer(0, element->type)));
}

void append_at(const ir::Indices& indices, const ir::Block& block, ir::Block& out) {
  const auto keep = [](ir::Statement statement, ir::Block& into) { into.push_back(std::move(statement)); };
  for (ir::Statement& statement : transformed(block, {[&](const Expr& expr) { return ir::at(expr, indices); }, keep})) {
    out.push_back(std::move(statement));
  }
}

/// Undoes the widening of a 16-bit float that `Fused::read` does.
Expr as_stored(const Expr& value) {
  return value->op == Op::cast && is_only_stored(value->args[0]->type) && value->type == DType::f32 ? value->args[0]
                                                                                                    : value;
}

struct View {
  ir::Buffer source;
  ir::Affine layout;
};

std::optional<View> view_of(const Workload& workload, const Fused& fused, const fusion::FormOperand& operand) {
  if (operand.tensor < 0) return std::nullopt;
  const Expr element = as_stored(element_of(fused, operand));
  if (element->op != Op::load || element->type != workload.graph[operand.tensor].type) return std::nullopt;
  for (const auto& [tensor, buffer] : fused.buffers()) {
    if (buffer != element->buffer) continue;
    const Expr offset = ir::offset_of(element->args, workload.layouts.at(tensor).strides);
    if (auto layout = fusion::strided_view(offset, operand.shape, buffer->type))
      return View{buffer, std::move(*layout)};
  }
  return std::nullopt;
}

bool is_call(const Expr& expr, std::string_view name) { return expr->op == Op::call && expr->name == name; }
bool is_fetch(const Expr& expr) { return is_call(expr, "fetch_weights") || is_call(expr, "fetch"); }

/// About how many registers hold what the epilogue loads, for each element of a thread that has two rows of a tile.
double epilogue_registers(const Fused& fused, const fusion::FormOperand& output, DType type) {
  const Expr column = ir::axes_of(output.shape).back();
  double registers = 0;
  const auto side = [&](const Expr& value) {
    if (!ir::any_of(value, [](const Expr& node) { return node->op == Op::load; })) return value;
    const Expr simple = ir::simplify(value);
    const auto is_row = [&](const Expr& variable) { return ir::axis_position(variable) && variable != column; };
    const double words = size_of(as_stored(value)->type) / 4.0;
    if (ir::uses(simple, column))
      registers += std::ranges::any_of(ir::free_variables(simple), is_row) ? words : words / 2;
    return value;
  };
  const Expr unknown = ir::variable("result", type);
  ir::Block discarded;
  fused.write(output.place, fused.takes_pairs() ? pair_of(unknown, unknown) : unknown, discarded, side);
  return registers;
}

class Fuser {
 public:
  Fuser(const Workload& workload, const Fused& fused, const fusion::Form& form, const script::Instance& instance)
      : workload_(workload), fused_(fused), form_(form), instance_(instance) {}

  FusedKernel run() {
    FusedKernel result{instance_.kernel, instance_.packs, instance_.mappings};
    for (script::Pack& pack : result.packs) {
      if (pack.body.defined()) pack.body = ir::simplify(with_prologue(pack.body));
    }
    for (ir::TensorMap& map : result.kernel.tensor_maps) resolve(map);
    ir::visit_expressions(instance_.kernel.body, [&](const Expr& expr) {
      if (is_fetch(expr)) slots_ = std::max(slots_, slot_count(expr->args[1]));
      if (is_call(expr, "fetch_link")) link_slots_ = std::max(link_slots_, slot_count(expr->args[2]));
    });
    ir::Block& body = result.kernel.body;
    body =
        transformed(body, {[&](const Expr& expr) { return with_prologue(expr); },
                           [&](ir::Statement statement, ir::Block& out) { with_epilogue(std::move(statement), out); }});
    for (const ir::Buffer& buffer : fetched_) body.insert(body.begin(), {ir::Declare{buffer}});
    for (const auto& [key, buffer] : link_constants_) body.insert(body.begin(), {ir::Declare{buffer}});
    return result;
  }

 private:
  static int64_t slot_count(const Expr& slot) {
    constexpr int64_t most_slots = 4096;
    const ir::Interval bounds = ir::simplify(slot)->bounds;
    if (bounds.min < 0 || bounds.max >= most_slots)
      fail(ErrorKind::invalid, "the slot of a `fetch` must lie in 0..{}", most_slots - 1);
    return bounds.max + 1;
  }

  const graph::Operator& statistic() const {
    const graph::Operator* op = statistic_of(workload_);
    if (op == nullptr) fail(ErrorKind::invalid, "the group has a statistic only if `op.yields` holds");
    return *op;
  }

  const fusion::FormOperand* input_of(const ir::Buffer& buffer) const {
    const auto found = std::find(instance_.operands.begin(), instance_.operands.end() - 1, buffer);
    if (found == instance_.operands.end() - 1) return nullptr;
    return &form_.operands[static_cast<size_t>(found - instance_.operands.begin())];
  }

  /// A 16-bit load that is widened at once takes the prologue's value unrounded.
  Expr with_prologue(const Expr& expr) const {
    std::set<const ir::Node*> narrowed;
    return ir::rewrite(expr, [&](const Expr& node) {
      if (node->op == Op::cast && node->type == DType::f32 && narrowed.contains(node->args[0].get()))
        return node->args[0]->args[0];
      const fusion::FormOperand* operand =
          node->op == Op::load || node->op == Op::address ? input_of(node->buffer) : nullptr;
      if (!operand) return node;
      if (operand->tensor < 0) return ir::integer(0, node->type);
      const Expr value = ir::at(element_of(fused_, *operand), node->args);
      if (node->op == Op::address) return address_of(value);
      Expr stored = ir::cast(node->type, value);
      if (stored->op == Op::cast && is_only_stored(stored->type) && stored->args[0] == value)
        narrowed.insert(stored.get());
      return stored;
    });
  }

  static Expr address_of(const Expr& value) {
    const Expr element = as_stored(value);
    if (element->op != Op::load) fail(ErrorKind::unsupported, "the template takes the address of a computed operand");
    return ir::address(element->buffer, element->args);
  }

  /// Of the elements of other kernels' results that the epilogue loads for an element of the output.
  ir::Block prefetches() const {
    if (fused_.takes_pairs()) return {};
    ir::Block hints;
    const auto is_load = [](const Expr& node) { return node->op == Op::load; };
    const auto hint = [&](const Expr& node) {
      if (!is_load(node) || fused_.is_constant(node) || ir::free_variables(node).empty()) return;
      if (std::ranges::any_of(node->args, [&](const Expr& index) { return ir::any_of(index, is_load); })) return;
      hints.push_back({ir::Perform{ir::call("prefetch", DType::boolean, {ir::address(node->buffer, node->args)})}});
    };
    const auto side = [&](const Expr& value) {
      // A choice may guard an address that is outside its tensor.
      if (!ir::any_of(value, [](const Expr& node) { return node->op == Op::select; })) ir::visit(value, hint);
      return value;
    };
    ir::Block discarded;
    fused_.write(form_.operands.back().place, ir::variable("result", instance_.operands.back()->type), discarded, side);
    return hints;
  }

  /// Appends a `fetch_link` or a `finish_link`.
  void apply_link(const Expr& call, ir::Block& out) {
    const std::vector<Expr>& args = call->args;
    const int64_t link = args[0].as_integer().value_or(-1);
    if (!chain_ || link < 0 || link >= std::ssize(chain_->links) || !chain_->links.at(link).defined())
      fail(ErrorKind::invalid, "the group has no link {} for `{}`", link, call->name);
    const bool fetching = is_call(call, "fetch_link");
    const Expr& slot = args[fetching ? 2 : 3];
    size_t count = 0;
    const Expr value = ir::rewrite(chain_->links.at(link), [&](const Expr& node) {
      if (node == fusion::link_input()) return fetching ? node : args[1];
      if (node == fusion::link_side()) return fetching ? node : args[2];
      if (node->op != Op::operand) return node;
      const Expr stored = as_stored(fused_.read(static_cast<graph::TensorId>(node->integer), node->args));
      ir::Buffer& buffer = link_constants_[{link, count++}];
      if (!buffer) buffer = ir::make_buffer("linked", stored->type, {link_slots_}, ir::Scope::registers);
      if (fetching) out.push_back({ir::Store{buffer, {slot}, ir::at(stored, {args[1]})}});
      return ir::cast(node->type, ir::load(buffer, {slot}));
    });
    if (fetching) return;
    const Expr result = named("link", value, out);
    out.push_back({ir::Store{args[4]->buffer, args[4]->args, result}});
  }

  void with_epilogue(ir::Statement statement, ir::Block& out) {
    const fusion::FormOperand& output = form_.operands.back();
    ir::Block epilogue;
    const auto append = [&](const ir::Indices& indices) {
      append_at(indices, {{ir::If{output.exists, std::move(epilogue), {}}}}, out);
    };
    if (const auto* store = std::get_if<ir::Store>(&statement.node);
        store && store->buffer == instance_.operands.back()) {
      fused_.write(output.place, store->value, epilogue);
      append(store->indices);
      return;
    }
    if (auto* store = std::get_if<ir::Store>(&statement.node); store && input_of(store->buffer)) {
      const Expr place = with_prologue(ir::address(store->buffer, store->indices));
      *store = {place->buffer, place->args, store->value};
    }
    const auto* perform = std::get_if<ir::Perform>(&statement.node);
    if (perform && perform->call->name.ends_with("_link")) return apply_link(perform->call, out);
    if (perform && is_call(perform->call, "prefetch_inputs")) {
      epilogue = prefetches();
      if (!epilogue.empty()) append(perform->call->args[0]->args);
      return;
    }
    if (perform && is_call(perform->call, "store_statistic")) {
      const ir::Buffer& buffer = fused_.buffers().at(statistic().output);
      out.push_back({ir::Store{buffer, ir::unflatten(perform->call->args[0], buffer->shape), perform->call->args[1]}});
      return;
    }
    if (!perform || !(is_fetch(perform->call) || perform->call->name.starts_with("finish"))) {
      out.push_back(std::move(statement));
      return;
    }
    const std::vector<Expr>& args = perform->call->args;

    const bool fetching = is_fetch(perform->call);
    const Expr& slot = args[fetching ? 1 : 2];
    size_t count = 0;
    const auto side = [&](const Expr& value) {
      if (!ir::any_of(value, [](const Expr& node) { return node->op == Op::load; })) return value;
      const Expr stored = as_stored(value);
      if (count == fetched_.size())
        fetched_.push_back(ir::make_buffer("fetched", stored->type, {slots_}, ir::Scope::registers));
      const ir::Buffer& buffer = fetched_[count++];
      if (fetching && is_call(perform->call, "fetch_weights") == fused_.is_constant(value))
        epilogue.push_back({ir::Store{buffer, {slot}, ir::cast(buffer->type, value)}});
      return ir::cast(value->type, ir::load(buffer, {slot}));
    };
    ir::Block discarded;
    const Expr unknown = ir::variable("result", instance_.operands.back()->type);
    const Expr placeholder = fused_.takes_pairs() ? pair_of(unknown, unknown) : unknown;
    const auto elements =
        fused_.write(output.place, fetching ? placeholder : args[1], fetching ? discarded : epilogue, side);
    if (is_call(perform->call, "finish_and_keep")) {
      const auto kept = elements.find(statistic().inputs[0]);
      if (kept == elements.end()) fail(ErrorKind::invalid, "the group's statistic does not read its epilogue");
      epilogue.push_back({ir::Store{args[3]->buffer, args[3]->args, kept->second}});
    }
    append(args[0]->args);
  }

  void resolve(ir::TensorMap& map) const {
    const fusion::FormOperand* operand = input_of(map.source);
    map.extents = map.source->shape;
    std::optional<View> view;
    if (operand) {
      view = view_of(workload_, fused_, *operand);
    } else if (auto layout = fusion::strided_view(ir::flatten(ir::axes_of(map.extents), map.extents), map.extents,
                                                  map.source->type)) {
      view = {map.source, std::move(*layout)};
    }
    if (!view)
      fail(ErrorKind::unsupported, "the rows of `{}` are not contiguous and aligned, as a tensor map needs",
           map.source->name);
    map.source = view->source;
    map.offset = view->layout.base;
    map.strides = view->layout.strides;
  }

  const Workload& workload_;
  const Fused& fused_;
  const fusion::Form& form_;
  const script::Instance& instance_;
  int64_t slots_ = 0;
  std::vector<ir::Buffer> fetched_;  ///< Registers for each value that the epilogue takes from outside.
  std::optional<fusion::Chain> chain_ = chain_of(workload_);
  int64_t link_slots_ = 1;
  std::map<std::pair<int64_t, size_t>, ir::Buffer>
      link_constants_;  ///< Likewise for each link, and each of its constants.
};

}  // namespace

std::string loader_refusal(const Workload& workload, const Fused& fused, const fusion::Form& form,
                           const script::Template& schedule) {
  const size_t needed = form.operands.size() - std::ranges::count(form.operands, true, &fusion::FormOperand::is_hint);
  if (schedule.parameters.size() != needed && schedule.parameters.size() != form.operands.size()) {
    fail(ErrorKind::invalid, "{}: a kernel for {} has {} parameters, and `{}` has {}", schedule.file, form.name, needed,
         schedule.name, schedule.parameters.size());
  }
  for (size_t i = 0; i + 1 < form.operands.size(); ++i) {
    const bool is_missing = form.name == "chain" && form.operands[i].tensor < 0;
    if (schedule.parameters[i].strided && !is_missing && !view_of(workload, fused, form.operands[i])) {
      return fmt::format("`{}` is not a view of memory with contiguous rows that are aligned to {} bytes",
                         schedule.parameters[i].name, fusion::row_alignment);
    }
  }
  return "";
}

bool needs_template(const Workload& workload) {
  const graph::Operator& anchor = workload.anchor_op();
  const auto form = graph::form(workload.graph, anchor);
  return anchor.traits().procedure || (form && std::ranges::any_of(form->operands, &fusion::FormOperand::is_written));
}

const script::Registry& templates_of(const Workload& workload, const script::Registry& registry) {
  return registry.templates().empty() && needs_template(workload) ? script::Registry::built_in() : registry;
}

FusedKernel template_kernel(const Workload& workload, const Fused& fused, const script::Template& schedule,
                            const script::Choices& choices, const Target& target) {
  auto form = form_of(workload);
  if (!form || !schedule.takes(form->name) || schedule.gpu != target.is_gpu()) {
    fail(ErrorKind::unsupported, "{} cannot run a {} on {}", schedule.name, workload.anchor_op().label, target.name);
  }
  if (const std::string refusal = loader_refusal(workload, fused, *form, schedule); !refusal.empty()) {
    fail(ErrorKind::unsupported, "{}", refusal);
  }
  script::Problem problem = fusion::problem_of(workload.graph, *form, target);
  if (target.is_gpu() && summed_terms(workload.graph, workload.anchor_op())) {
    problem.attributes["epilogue_registers"] =
        ir::real(epilogue_registers(fused, form->operands.back(), problem.operands.back().type));
  }
  script::Instance instance = script::instantiate(schedule, problem, choices);
  if (fused.takes_pairs()) {
    interleave_halves(*form);
    instance.kernel.body = pair_lanes(instance.kernel.body, instance.operands.back());
  }
  return Fuser(workload, fused, *form, instance).run();
}

}  // namespace weft::schedule
