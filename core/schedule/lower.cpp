#include "schedule/lower.h"

#include <algorithm>

#include "ir/index_width.h"
#include "ir/mailboxes.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "schedule/flatten.h"
#include "schedule/ranges.h"
#include "schedule/statistics.h"
#include "schedule/templated.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

using ir::Expr;
using Constants = std::map<ir::Buffer, graph::ConstantPtr>;

/// `value` in its arithmetic type, without the last rounding: a recipe does that as it stores.
Expr unrounded(const Expr& value) {
  if (!is_only_stored(value->type)) return value;
  if (value->op == ir::Op::select)
    return ir::select(value->args[0], unrounded(value->args[1]), unrounded(value->args[2]));
  return ir::cast(DType::f32, value->op == ir::Op::cast ? value->args[0] : value);
}

/// The pack as a recipe over the model's weights, if it depends on nothing else.
graph::ConstantPtr as_constant(const script::Pack& pack, const Constants& constants) {
  const auto extents = ir::fixed_extents(pack.buffer->shape);
  const auto varies = [&](const Expr& node) {
    return ir::is_symbol(node) || node->op == ir::Op::call || (node->buffer && !constants.contains(node->buffer));
  };
  if (!extents || !pack.body.defined() || ir::any_of(pack.body, varies)) return nullptr;
  std::vector<graph::ConstantPtr> inputs;
  const Expr body = ir::rewrite(pack.body, [&](const Expr& node) {
    if (node->op != ir::Op::load) return node;
    const graph::ConstantPtr& source = constants.at(node->buffer);
    const auto number = static_cast<size_t>(std::find(inputs.begin(), inputs.end(), source) - inputs.begin());
    if (number == inputs.size()) inputs.push_back(source);
    return ir::cast(node->type, ir::operand(number, node->type, node->args));
  });
  return graph::derive_constant(pack.buffer->type, *extents, unrounded(body), std::move(inputs));
}

/// Whether the pack makes floats of a weight that is meant to stay as codes, and so is filled in each run.
bool widens_codes(const script::Pack& pack, const Workload& workload, const Fused& fused) {
  if (!pack.body.defined() || !is_float(pack.buffer->type) || workload.anchor_op().inputs.size() < 2) return false;
  const std::vector<graph::Operator>& operators = workload.graph.operators;
  const auto widening = std::ranges::find(operators, workload.anchor_op().inputs[1], &graph::Operator::output);
  return widening != operators.end() && std::ranges::any_of(widening->inputs, [&](graph::TensorId input) {
           const auto is_read = [&](const Expr& node) { return node->buffer == fused.buffers().at(input); };
           const graph::Tensor& codes = workload.graph[input];
           return codes.constant && (codes.type == DType::u32 || is_code(codes.type)) &&
                  codes.type != pack.buffer->type && ir::any_of(pack.body, is_read);
         });
}

/// Leaves room for the positions that a tile reaches beyond a tensor's edge.
bool is_large(const Expr& size) { return size->bounds.max > int64_t{1} << 30; }

bool has_large_tensor(const Workload& workload) {
  return std::ranges::any_of(workload.graph.tensors,
                             [](const graph::Tensor& tensor) { return is_large(ir::element_count(tensor.shape)); });
}

bool needs_wide_indices(const Workload& workload, const std::map<ir::Buffer, Flat>& globals) {
  return has_large_tensor(workload) ||
         std::ranges::any_of(globals, [](const auto& entry) { return is_large(entry.second.buffer->shape[0]); });
}

FusedKernel fused_kernel(const Workload& workload, const Fused& fused, const Candidate& candidate, const Target& target,
                         const script::Registry& registry) {
  if (!candidate.rejection.empty()) fail(ErrorKind::unsupported, "{}", candidate.rejection);
  if (candidate.schedule == rule_based && workload.anchor_op().traits().procedure) {
    fail(ErrorKind::unsupported, "a {} has no rule-based kernel", workload.anchor_op().label);
  }
  if (candidate.schedule == rule_based) return rule_based_kernel(workload, fused, candidate.choices, target);
  const script::Template* schedule = templates_of(workload, registry).find(candidate.schedule);
  if (!schedule) fail(ErrorKind::unsupported, "there is no template named {}", candidate.schedule);
  return template_kernel(workload, fused, *schedule, candidate.choices, target);
}

void drop_unused_bindings(Program& program) {
  std::set<ir::Buffer> used;
  for (const auto* kernels : {&program.setup, &program.kernels}) {
    for (const ir::Kernel& kernel : *kernels) {
      for (const ir::GlobalBuffer& global : kernel.globals) used.insert(global.buffer);
    }
  }
  std::erase_if(program.bindings, [&](const BufferSource& binding) { return !used.contains(binding.buffer); });
}

}  // namespace

Workload with_fitting_indices(Workload workload, const Target& target) {
  if (!target.is_gpu() || has_large_tensor(workload)) return workload;
  for (graph::Operator& op : workload.graph.operators) op.body = ir::fit_to_32_bits(op.body);
  return workload;
}

Program lower(const Workload& given, const Candidate& candidate, const Target& target, const script::Registry& registry,
              Weights weights) {
  const Workload workload = with_fitting_indices(given, target);
  const Fused fused(workload);
  FusedKernel main = fused_kernel(workload, fused, candidate, target, registry);
  main.kernel.name = workload.name;
  Program program{.mappings = std::move(main.mappings)};

  std::map<ir::Buffer, Flat> globals;
  Constants constants;
  const auto add = [&](const ir::Buffer& buffer, Flat flat, graph::TensorId tensor,
                       const graph::ConstantPtr& constant) {
    const bool is_weight = constant && weights == Weights::packed;
    program.bindings.push_back({flat.buffer, is_weight ? -1 : tensor, is_weight ? constant : nullptr});
    flat.constant = constant != nullptr;
    globals[buffer] = std::move(flat);
    if (constant) constants[buffer] = constant;
  };
  for (const auto& [tensor, buffer] : fused.buffers()) {
    const fusion::Layout& layout = workload.layouts.at(tensor);
    add(buffer, {ir::make_buffer(buffer->name, buffer->type, {layout.span}), layout.strides}, tensor,
        workload.graph[tensor].constant);
  }
  const graph::Form form = graph::form(workload.graph, workload.anchor_op()).value_or(graph::Form{});
  for (const graph::FormOperand& operand : form.operands) {
    if (operand.is_settled) globals.at(fused.buffers().at(operand.tensor)).settled = true;
  }
  const std::set<ir::Buffer> mailboxes = ir::mailboxes_of(main.kernel);
  for (const script::Pack& pack : main.packs) {
    if (globals.contains(pack.buffer)) continue;
    const bool in_each_run = mailboxes.contains(pack.buffer) || widens_codes(pack, workload, fused);
    add(pack.buffer, row_major(pack.buffer), -1, in_each_run ? nullptr : as_constant(pack, constants));
  }

  std::optional<ir::Kernel> finisher;
  if (range_of(workload) != nullptr) {
    const ir::Buffer partial = store_partial_ranges(main.kernel);
    add(partial, {row_major(partial).buffer, partial_range_strides()}, -1, nullptr);
    finisher = finish_range(workload, fused, partial, target);
  }

  const bool wide_indices = needs_wide_indices(workload, globals);
  const auto lowered = [&](ir::Kernel kernel) {
    kernel.wide_indices = wide_indices;
    return flatten(std::move(kernel), globals);
  };
  for (const script::Pack& pack : main.packs) {
    if (!pack.body.defined()) continue;
    if (!constants.contains(pack.buffer)) {
      program.kernels.push_back(lowered(packing_kernel(pack, target)));
    } else if (weights == Weights::on_device) {
      program.setup.push_back(lowered(packing_kernel(pack, target)));
    }
  }
  program.kernels.push_back(lowered(std::move(main.kernel)));
  if (finisher) program.kernels.push_back(lowered(std::move(*finisher)));
  if (candidate.schedule == rule_based && statistic_of(workload) != nullptr) {
    const Workload alone = statistic_alone(workload);
    const Fused own(alone);
    for (const auto& [tensor, buffer] : own.buffers()) globals[buffer] = globals.at(fused.buffers().at(tensor));
    ir::Kernel kernel =
        rule_based_kernel(alone, own, rule_based_candidates(alone, target).front().choices, target).kernel;
    kernel.name = alone.anchor_op().label;
    program.kernels.push_back(lowered(std::move(kernel)));
  }
  drop_unused_bindings(program);
  return program;
}

}  // namespace weft::schedule
