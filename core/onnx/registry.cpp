#include "onnx/registry.h"

#include <unordered_map>

namespace weft::onnx {

const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      elementwise_operators(),  creation_operators(),
      shape_operators(),        indexing_operators(),
      reduction_operators(),    product_operators(),
      window_operators(),       normalisation_operators(),
      resize_operators(),       sampling_operators(),
      attention_operators(),    recurrent_operators(),
      quantisation_operators(), contributed_quantisation_operators(),
      packing_operators(),      fused_operators(),
      signal_operators(),       selection_operators(),
      random_operators(),       control_operators(),
      sequence_operators(),     ml_operators(),
  };
  return all;
}

const Lowering* find_lowering(std::string_view type) {
  static const auto by_type = [] {
    std::unordered_map<std::string_view, const Lowering*> table;
    for (const Family& family : families()) {
      for (const Lowering& lowering : family.lowerings) table.emplace(lowering.type, &lowering);
    }
    return table;
  }();
  const auto found = by_type.find(type);
  return found == by_type.end() ? nullptr : found->second;
}

}  // namespace weft::onnx
