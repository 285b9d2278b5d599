#pragma once

#include <fmt/core.h>

#include <map>
#include <string>
#include <vector>

#include "fusion/partition.h"
#include "onnx/import.h"
#include "passes/pipeline.h"

namespace weft::test {

/// A model in ONNX's text syntax, taken from the import to its results:
///
///     TextModel model("(float[4, 8] x, float[8, 8] w) => (float y) { h = MatMul(x, w) y = Relu(h) }");
///     EXPECT_EQ(model.groups(), "matmul_relu");
///     EXPECT_LT(model.error(), 1e-6);
///
/// Inputs whose names begin with `w` are weights. Values are seeded and normal, unless the members say otherwise.
/// The types of outputs are not read.
class TextModel {
 public:
  explicit TextModel(std::string graph, passes::Precision precision = passes::Precision::model);

  std::map<std::string, graph::Array> values;  ///< Of inputs and weights.
  std::map<std::string, double> deviations;    ///< Of the others; by default 1, or for a weight 0.25.
  std::map<std::string, onnx::Extent> ranges;  ///< Of named dimensions. Random inputs take the typical size.
  bool recurrent_loops = false;
  int64_t context = 0;  ///< Unless it is 0, the text is a language model, and the graph is that of its step.
  passes::Options options;
  fusion::Overrides overrides;  ///< The passes take its `choices` too.
  Target target;                ///< A simulated H100, until it is changed.

  /// After the passes.
  graph::Graph optimised() const;
  DType type_of(const std::string& tensor) const;
  /// The sentences that a pass recorded.
  std::string changes(const std::string& pass) const;

  /// The names of the groups, in order.
  std::string groups() const;
  /// Why a tensor goes through memory between groups; empty if it does not.
  std::string reason(const std::string& tensor) const;
  /// Those of all tensors, a line each.
  std::string reasons() const;
  std::vector<ir::Kernel> kernels() const;

  std::vector<graph::Array> run() const;
  /// The largest relative error of an output, against the reference evaluator on the imported graph in float32.
  double error() const;
  /// The larger of that on the CPU and on `target`.
  double error_on_both() const;

 private:
  graph::Graph imported() const;
  std::vector<graph::Array> inputs(const graph::Graph& graph) const;
  fusion::Partition partition(const graph::Graph& graph) const;

  std::string text_;
};

/// `step` repeated `count` times, with {0} for the step's number and {1} for the next one's.
std::string repeated(int count, const std::string& step);

/// The text of a language model of one layer, and what makes it the step of a sequence with four earlier tokens.
std::string decoder_text();
void as_step(TextModel& model);

}  // namespace weft::test
