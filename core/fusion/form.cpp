#include "fusion/form.h"

#include "ir/shape.h"

namespace weft::fusion {

script::Problem problem_of(const graph::Graph& graph, const Form& form, const Target& target) {
  script::Problem problem{{}, form.attributes, target};
  problem.attributes.try_emplace("epilogue_registers", ir::real(0));
  problem.attributes.try_emplace("yields", ir::boolean(false));
  problem.attributes.try_emplace("summed_channels", 0);
  for (const FormOperand& operand : form.operands) {
    script::Operand& described = problem.operands.emplace_back(
        script::Operand{.shape = operand.shape, .optional = operand.is_hint, .written = operand.is_written});
    if (operand.tensor < 0) continue;
    described.type = graph[operand.tensor].type;
    described.constant = graph[operand.tensor].constant && ir::fixed_extents(operand.shape);
  }
  problem.operands.back().type = arithmetic_type(problem.operands.back().type);
  return problem;
}

std::vector<const script::Template*> templates_for(const Form& form, const Target& target,
                                                   const script::Registry& registry) {
  std::vector<const script::Template*> found;
  for (const script::Template& schedule : registry.templates()) {
    if (schedule.takes(form.name) && schedule.gpu == target.is_gpu()) found.push_back(&schedule);
  }
  return found;
}

}  // namespace weft::fusion
