#pragma once

#include <functional>

#include "measure/measure.h"

// Running one model on many inputs. It is built once, and its weights are sent once.

namespace weft::measure {

/// Gives the outputs, in the order of `graph.outputs`. The session and the progress must outlive it.
using Runner = std::function<std::vector<graph::Array>(const Tensors& inputs)>;

/// With the compilation's own kernels, on its target.
Runner runner_for(Session& session, const Compilation& compilation, const Document& document, const Progress& progress);

/// For observing tensors: any graph that the passes have run on, with untuned kernels on the worker's CPU.
Runner observer_for(Session& session, graph::Graph graph, const script::Registry& registry, const Progress& progress);

}  // namespace weft::measure
