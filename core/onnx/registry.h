#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::onnx {

class Context;
struct Value;

/// How one type of node becomes operators of the graph.
struct Lowering {
  std::string_view type;  ///< With its domain.
  /// A letter for each input: `a` any tensor, `n` numbers, `f` floats, `i` integers, `b` booleans, `v` any value.
  /// Only two take a `NarrowType` as well: `t`, whose elements are moved into the results, and `q`, which is converted.
  /// Inputs with capitals share one type. Those after `|` are optional, and `+` repeats the last.
  std::string_view inputs;
  std::vector<Value> (*lower)(Context& context) = nullptr;
  std::string_view limits;  ///< What it lacks, or does in its own way, for the manual.
};

struct Family {
  std::string_view title;
  std::vector<Lowering> lowerings;
};

const std::vector<Family>& families();
const Lowering* find_lowering(std::string_view type);
/// The text of docs/operators.md.
std::string operators_manual();

// One for each file of `operators/`.
Family elementwise_operators();
Family creation_operators();
Family shape_operators();
Family indexing_operators();
Family reduction_operators();
Family product_operators();
Family window_operators();
Family normalisation_operators();
Family resize_operators();
Family sampling_operators();
Family attention_operators();
Family recurrent_operators();
Family quantisation_operators();
Family contributed_quantisation_operators();
Family packing_operators();
Family signal_operators();
Family fused_operators();
Family ml_operators();
Family selection_operators();
Family random_operators();
Family control_operators();
Family sequence_operators();

}  // namespace weft::onnx
