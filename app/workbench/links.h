#pragma once

#include <QString>
#include <set>

#include "compiler/difference.h"
#include "project/project.h"
#include "subject.h"

// How one subject leads to another: what lets one selection show in every panel.

namespace weft::workbench {

inline const std::vector<onnx::Node>& nodes(const project::Import& import) { return import.model->onnx.graph.nodes; }

/// The path of a module that holds the node, `depth` scopes deep, as `Subject::module` takes it.
std::string module_path(const onnx::Node& node, size_t depth = SIZE_MAX);

/// Each is -1 or null if there is none.
graph::TensorId find_tensor(const project::Compilation& compilation, const std::string& name);
graph::OperatorId producer_of(const project::Compilation& compilation, graph::TensorId tensor);
const fusion::Boundary* boundary_at(const project::Compilation& compilation, graph::TensorId tensor);
/// The group that computes the subject.
fusion::GroupId group_of(const project::Compilation& compilation, const Subject& subject);
/// The one with the most arithmetic, over all its launches.
project::KernelId largest_kernel(const project::Compilation& compilation);

/// The subject, and what stands for it in the other views of the graph.
std::set<Subject> counterparts(const project::Compilation* compilation, const Subject& subject);
/// The subject as a later compilation of the same model knows it.
Subject carry_over(const Subject& subject, const project::Compilation* from, const project::Compilation* to);

/// "f32[1, 128, 768]".
QString type_text(const graph::Tensor& tensor);
/// Of a tensor of the model; empty if the import did not reach it.
QString type_text(const project::Import& import, const std::string& tensor);
/// "batch=1..8 sequence=128". As timed, a range shows as the size that runs are timed at.
QString dimensions_text(const project::Import& import, bool as_timed = false);

}  // namespace weft::workbench
