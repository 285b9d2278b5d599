#pragma once

#include "graph/builder.h"
#include "plan/build.h"

namespace weft::schedule::test {

/// A graph under construction, whose inputs and weights are seeded random numbers.
class Model {
 public:
  graph::Graph graph;
  graph::Builder build{graph};

  graph::TensorId input(DType type, ir::Shape shape);
  graph::TensorId weight(DType type, const std::vector<int64_t>& shape, double scale = 1);
  graph::TensorId relu(graph::TensorId x);
  /// Convolution with the same stride, padding and dilation on both axes.
  graph::TensorId convolve(graph::TensorId x, graph::TensorId filter, int64_t stride, int64_t pad, int64_t groups = 1,
                           int64_t dilation = 1);
  void output(graph::TensorId tensor);
};

/// An H100 in the simulator, with few enough multiprocessors for small problems to take several waves.
Target small_hopper(int64_t processors = 4);

struct Trial {
  Target target = small_hopper();
  /// Each group runs its first live candidate whose `to_string` has all of these words, else its default.
  /// It is an error if no group has one. "matmul_wgmma split=2".
  std::string wanted;
  std::map<std::string, int64_t> symbols;  ///< Else their typical values.
  std::vector<graph::Array> inputs;        ///< Else random.
  script::Registry registry = script::Registry::built_in();
};

/// Fuses, schedules and runs the graph as it is, on `sim` or on the CPU.
std::vector<graph::Array> run(const graph::Graph& graph, const Trial& trial);
/// Likewise, with a build of the graph that the caller has made.
std::vector<graph::Array> run(const graph::Graph& graph, const plan::Build& build, const Trial& trial);
/// What the reference evaluator gives for the same inputs.
std::vector<graph::Array> expected_of(const graph::Graph& graph, const Trial& trial);
/// The largest relative error of an output of that run, against the reference evaluator.
double error_of(const graph::Graph& graph, const Trial& trial);

/// The text of each live candidate of `schedule`, in the first group that has any.
std::vector<std::string> live_candidates(const graph::Graph& graph, const Target& target, const std::string& schedule);
/// Up to `count` of them, spread evenly.
std::vector<std::string> spread(const std::vector<std::string>& all, size_t count);

}  // namespace weft::schedule::test
