#pragma once

#include "measure/measure.h"
#include "tuner/parts.h"

// What the measurements and the export share. Front ends do not use it.

namespace weft::measure {

/// The plan of a graph and partition that are the compilation's or extend it, with the document's choices.
/// Given `inputs`, it is only for their shapes, and takes no memory for the rest of the ranges.
plan::Build build_plan(const Compilation& compilation, const Document& document, const graph::Graph& graph,
                       const fusion::Partition& partition, const std::vector<graph::Array>& inputs = {});

/// Runs that plan on the worker, and returns the graph's outputs.
std::vector<graph::Array> run_partition(Session& session, const Compilation& compilation, const Document& document,
                                        const graph::Graph& graph, const fusion::Partition& partition,
                                        const Tensors& inputs, const Progress& progress);

/// The graph's inputs, in order and in its types.
std::vector<graph::Array> ordered_inputs(const graph::Graph& graph, const Tensors& inputs);

/// The outputs of the unoptimised graph, from rule-based kernels on the worker's CPU.
std::vector<graph::Array> run_reference(Session& session, const ImportPtr& import, const Tensors& inputs,
                                        const Progress& progress);

/// What ONNX Runtime gives for the whole model, on this machine's CPU.
struct OnnxRuntimeOutputs {
  std::vector<graph::Array> outputs;
  std::string version;
  std::string obstacle;  ///< Why there are none.
  bool failed = false;   ///< It is installed, and was tried.
};
OnnxRuntimeOutputs run_onnx_runtime(Session& session, const Compilation& compilation, const Tensors& inputs,
                                    const Progress& progress);

/// Compares outputs with `data.expected`, else with the reference's.
Verification check_outputs(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                           const std::vector<graph::Array>& outputs, double tolerance, const Progress& progress);

/// What the compilation's own kernels store in `tensors`.
std::vector<graph::Array> probe(Session& session, const Compilation& compilation, const Document& document,
                                const Tensors& inputs, const std::vector<graph::TensorId>& tensors,
                                const Progress& progress);

/// `expected` has the reference's values for each of the trace's tensors.
std::optional<Remedy> find_remedy(Session& session, const Compilation& compilation, const Document& document,
                                  const Tensors& inputs, const AccuracyTrace& trace,
                                  const std::vector<graph::Array>& expected, const Progress& progress);

/// The plan of the compilation itself.
plan::Build build_model(const Compilation& compilation, const Document& document, const Progress& progress);

}  // namespace weft::measure
