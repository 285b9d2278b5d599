#pragma once

#include "graph/graph.h"
#include "script/registry.h"

namespace weft::fusion {

using graph::Form;
using graph::FormOperand;

script::Problem problem_of(const graph::Graph& graph, const Form& form, const Target& target);
std::vector<const script::Template*> templates_for(const Form& form, const Target& target,
                                                   const script::Registry& registry);

}  // namespace weft::fusion
