#include "passes/pipeline.h"

#include <algorithm>

#include "passes/filter_codes.h"
#include "passes/join_reads.h"
#include "passes/passes.h"
#include "passes/slice_early.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// Whether it is a decoder's entry whose matmuls all stay in float32, and so on kernels that run prologues.
bool decodes_in_float32(const graph::Graph& graph, Precision precision) {
  const auto attends = [](const graph::Operator& op) { return op.as<graph::CachedAttention>() != nullptr; };
  const auto multiplies_halves = [&](const graph::Operator& op) {
    return op.as<graph::Matmul>() != nullptr && is_half(graph[op.inputs[0]].type);
  };
  return std::ranges::any_of(graph.operators, attends) &&
         (precision == Precision::fp32 ||
          (precision == Precision::model && std::ranges::none_of(graph.operators, multiplies_halves)));
}

}  // namespace

/// On Hopper, a norm or a mean over a large image takes its sums from the epilogue of the convolution before it.
void sum_pixels(graph::Graph& graph, graph::Chooser& chooser);

graph::Graph run(graph::Graph graph, const Options& options) {
  graph::Chooser defaults;
  return run(std::move(graph), options, defaults);
}

graph::Graph run(graph::Graph graph, const Options& options, graph::Chooser& chooser) {
  const auto check = [&](std::string_view after) {
    try {
      graph::verify(graph);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      fail(ErrorKind::internal, "after {}: {}", after, error.what());
    }
  };
  const auto apply = [&](std::string_view name, const auto& pass) {
    const size_t changes = graph.history.size();
    if constexpr (requires { pass(graph, chooser); }) {
      pass(graph, chooser);
    } else {
      pass(graph);
    }
    if (graph.history.size() != changes) check(name);
  };

  check("the import");
  apply("remove_dead_code", remove_dead_code);
  const bool keeps_bytes = options.optimise && options.generation >= 2;
  if (keeps_bytes) {
    apply("multiply_codes", [&](graph::Graph& all) { multiply_codes(all, options.fp8); });
    apply("share_ranges", share_ranges);
  }
  if (options.optimise) {
    // Repeated work on constants, such as each layer's copy of a mask, must be shared while it is still operators.
    apply("inline_scalars", inline_scalars);
    apply("share_common_subexpressions", share_common_subexpressions);
  }
  apply("fold_constants", fold_constants);
  if (options.optimise) {
    apply("inline_scalars", inline_scalars);
    apply("compose_index_maps", compose_index_maps);
    apply("share_common_subexpressions", share_common_subexpressions);
    apply("recognise_norms", [&](graph::Graph& all) { recognise_norms(all, options.generation); });
    apply("recognise_attention", [&](graph::Graph& all) { recognise_attention(all, options.generation); });
    if (options.generation >= 2) {
      apply("rejoin_slices", rejoin_slices);
      apply("nest_concatenations", nest_concatenations);
      apply("fold_upsampling", fold_upsampling);
    }
    if (keeps_bytes) {
      apply("simplify_quantisers", simplify_quantisers);
      apply("note_stray_quantisers", note_stray_quantisers);
    }
    apply("reorder_group_norms", [&](graph::Graph& all) { reorder_group_norms(all, options.generation); });
    apply("reduce_strength", reduce_strength);
    apply("fold_scales", [&](graph::Graph& all) { fold_scales(all, options.precision); });
    choose_block_matmuls(graph, keeps_bytes && !options.gpu && options.precision == Precision::model);
    // A GPU's matmuls keep theirs in `form_linears`, once their precision is known. That takes no float32, which
    // is worth a prologue only in a decoder, whose time goes to reading weights.
    const bool widens = !options.gpu || decodes_in_float32(graph, options.precision);
    apply("keep_codes", [&](graph::Graph& all) { keep_codes(all, widens); });
    apply("merge_siblings", merge_siblings);
    if (options.generation >= 2) apply("slice_early", slice_early);
    if (options.gpu) apply("widen_convolutions", widen_convolutions);
    apply("compose_index_maps", compose_index_maps);
    apply("fold_constants", fold_constants);
  }
  if (options.optimise && options.gpu) apply("join_reads", join_reads);
  apply("split_concatenations", split_concatenations);
  apply("assign_precision",
        [&](graph::Graph& all) { assign_precision(all, options.precision, options.keep_in_float32); });
  if (options.optimise && options.generation >= 2) {
    // These add tensors of their own types, which the rules of precision need not understand.
    apply("keep_filter_codes", [&](graph::Graph& all) { keep_filter_codes(all, chooser, options.gpu); });
    if (options.capability >= 80) apply("form_linears", form_linears);
    if (options.capability >= 80) apply("fuse_appends", fuse_appends);
    if (options.capability == 90) apply("fold_norms", fold_norms);
    if (options.capability == 90) apply("sum_pixels", sum_pixels);
    if (!options.gpu) apply("bound_codes", bound_codes);
    apply("multiply_blocks", multiply_blocks);
    apply("split_reductions", [&](graph::Graph& all) { split_reductions(all, options.capability, chooser); });
    apply("narrow_masks", narrow_masks);
    apply("find_key_spans", find_key_spans);
  }
  if (options.gpu) apply("split_procedures", split_procedures);
  if (options.optimise) apply("hoist_invariants", hoist_invariants);
  apply("separate_outputs", separate_outputs);
  return graph;
}

}  // namespace weft::passes
