#pragma once

#include "graph/graph.h"
#include "script/registry.h"

namespace weft::fusion {

/// A parameter of a template, as a view of one of the anchor's tensors.
struct FormOperand {
  graph::TensorId tensor = -1;  ///< -1 for one that the anchor lacks; it reads as zero.
  ir::Shape shape;
  ir::Indices place;  ///< The tensor's indices, over `axes_of(shape)`.
};

/// An anchor as templates see it: docs/script.md lists the forms. The output is the last operand.
struct Form {
  std::string name;
  std::vector<FormOperand> operands;
  std::map<std::string, ir::Expr> attributes;
};

/// Nothing for an operator that only the rule-based kernel can run.
std::optional<Form> form_of(const graph::Graph& graph, const graph::Operator& anchor);

script::Problem problem_of(const graph::Graph& graph, const Form& form, const Target& target);
std::vector<const script::Template*> templates_for(const Form& form, const Target& target,
                                                   const script::Registry& registry);

}  // namespace weft::fusion
