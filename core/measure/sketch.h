#pragma once

#include "graph/builder.h"
#include "measure/parts.h"

// A trace compares every stored tensor with the reference's, and together they may take gigabytes. So both sides fold a
// large tensor into a few buckets, with the same pseudo-random signs (a CountSketch). Every element counts, and the
// relative error of two sketches is that of their tensors, to within about 1%.

namespace weft::measure {

/// Whether a trace takes the sketch of this tensor in its place.
bool is_sketched(const graph::Graph& graph, graph::TensorId tensor);
/// One operator.
graph::TensorId sketch(graph::Builder& builder, graph::TensorId tensor);
/// Fills in the figures of a tensor from its values, or from its sketch, and the reference's.
void assess(TensorAccuracy& accuracy, const graph::Array& actual, const graph::Array& expected, bool sketched);

/// `probe`, but with a sketch for each tensor that `is_sketched`.
std::vector<graph::Array> probe_for_trace(Session& session, const Compilation& compilation, const Document& document,
                                          const Tensors& inputs, const std::vector<graph::TensorId>& tensors,
                                          const Progress& progress);

}  // namespace weft::measure
