#include <map>

#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// With fewer keys, a kernel has too few steps to skip any.
constexpr int64_t fewest_keys = 384;
constexpr int64_t fewest_constant_keys = 64;
/// With fewer queries, reading the mask twice costs about what skipping could save.
constexpr int64_t fewest_queries = 16;

/// The spans of a constant that only hides keys cost nothing to find, and spare each block from loading it.
bool is_constant_mask(const graph::Tensor& mask) {
  constexpr double hiding = -6e4;
  if (!mask.constant || mask.shape[2].as_integer() == 1) return false;
  const graph::Array values = graph::materialize(*mask.constant);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.real_at(i) != 0 && !(values.real_at(i) <= hiding)) return false;
  }
  return true;
}

}  // namespace

void find_key_spans(Graph& graph) {
  std::map<TensorId, TensorId> spans;
  Rewriter::sweep(graph, "find_key_spans", [&](Rewriter& rewriter, const Operator& original) {
    if (original.as<graph::Attention>() == nullptr || original.inputs.size() != 4) return;
    const TensorId bias = original.inputs[3];
    const graph::Tensor mask = rewriter[bias];
    const int64_t keys = ir::value_of(rewriter[original.inputs[1]].shape[2]);
    // A bias for each head is a learned one, and as large as the scores.
    if (mask.shape.size() != 4 || mask.shape[1].as_integer() != 1 || arithmetic_type(mask.type) != DType::f32 ||
        ir::value_of(mask.shape[3]) != keys || ir::value_of(rewriter[original.output].shape[2]) < fewest_queries) {
      return;
    }
    if (keys < fewest_keys && !spans.contains(bias) && (keys < fewest_constant_keys || !is_constant_mask(mask))) return;
    const auto [entry, added] = spans.try_emplace(bias);
    if (added) {
      rewriter.build().set_origin(original.origins, mask.name + "_spans");
      entry->second = rewriter.fold(rewriter.build().key_spans(bias));
    }
    Operator op = original;
    op.inputs.push_back(entry->second);
    rewriter.redefine(std::move(op), fmt::format("`{}` skips the keys that the mask `{}` hides.",
                                                 rewriter[original.output].name, mask.name));
  });
}

}  // namespace weft::passes
