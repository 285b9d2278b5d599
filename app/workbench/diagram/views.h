#pragma once

#include "compiler/difference.h"
#include "diagram/diagram.h"
#include "project/project.h"

// The views of a model, as diagrams.

namespace weft::workbench {

/// As imported. Weights and arithmetic on shapes are left to the nodes that read them. `compilation` may be null.
Diagram model_diagram(const project::Import& import, const project::Compilation* compilation,
                      const project::Settings& settings);
/// The later model, with the nodes that only the earlier one has.
Diagram changes_diagram(const project::ModelDifferences& differences);
/// After the passes: a hull of operators for each fusion group.
Diagram optimised_diagram(const project::Compilation& compilation, const project::Decisions& decisions);
/// A box for each launch.
Diagram kernel_diagram(const project::Compilation& compilation, const project::Decisions& decisions);

Family family_of(const graph::Operator& op);

}  // namespace weft::workbench
