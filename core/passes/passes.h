#pragma once

#include <string_view>

#include "passes/pipeline.h"

// Each pass takes linear time, leaves no dead operator, and records what it did in `Graph::history`.
// One that takes a `Chooser` has choice points (graph/choices.h), which the tuner may set the other way.

namespace weft::passes {

void remove_dead_code(graph::Graph& graph);

/// Makes recipes of the operators that read only constants. A large result that only repeats a smaller one becomes a
/// broadcast of that.
void fold_constants(graph::Graph& graph);

/// Of the operators that `keep_codes` makes, which `fold_constants` leaves alone.
inline constexpr std::string_view widening_label = "widen";
/// Stores a quantised table that is gathered from as its codes, and with `matmuls` a matmul's weight too. The floats
/// are computed where they are read.
void keep_codes(graph::Graph& graph, bool matmuls);

/// Of the views of a constant that `multiply_codes` makes, which `fold_constants` leaves alone.
inline constexpr std::string_view border_label = "border";
/// Of the operators that scale the accumulator of a matmul of codes.
inline constexpr std::string_view scaling_label = "rescale";
/// A matmul or a convolution of dequantised operands multiplies their codes, and its result is corrected and scaled.
/// It must see the operators as the import made them. 8-bit floats are taken only with `fp8`.
void multiply_codes(graph::Graph& graph, bool fp8);
/// Dynamic quantisation finds both ends of its range in one pass. It too must see the import's operators.
void share_ranges(graph::Graph& graph);
/// Drops quantisers that repeat one another, keeps codes through views, pooling and concatenation, and folds a
/// quantiser's scale into the scales before it.
void simplify_quantisers(graph::Graph& graph);
/// Records the quantisers whose codes no matmul or convolution reads.
void note_stray_quantisers(graph::Graph& graph);
/// On the CPU, the definition of a matmul of codes says so if one operand is sure to have only 7 bits.
void bound_codes(graph::Graph& graph);
/// Leaves `Matmul::may_quantise` set only if that is `wanted`, and `multiply_blocks` can take the weight.
void choose_block_matmuls(graph::Graph& graph, bool wanted);
/// Those matmuls round their left operand to bytes, and multiply the weight's codes with integer dot products.
void multiply_blocks(graph::Graph& graph);

/// Writes constants of one element into the definitions that read them.
void inline_scalars(graph::Graph& graph);

void share_common_subexpressions(graph::Graph& graph);

/// Composes chains of index maps, and drops those that move nothing.
void compose_index_maps(graph::Graph& graph);

/// Small powers become arithmetic, and a matmul over an inner dimension of 1 a multiplication.
void reduce_strength(graph::Graph& graph);

/// Finds layer norms and RMS norms that are spelled out in arithmetic. Generation 1 finds only those over the
/// last dimensions.
void recognise_norms(graph::Graph& graph, int generation);

/// Lets a norm over groups of an image's channels walk its elements in the order that channels-last storage has them.
void reorder_group_norms(graph::Graph& graph, int generation);

/// Finds softmax(scale * q kᵀ + bias) v, with its guard against masked rows and its repeated key heads.
/// Generation 1 misses a scale for each head, and a reshape after the softmax.
void recognise_attention(graph::Graph& graph, int generation);

/// Moves the scales that follow a matmul, such as a batch norm's, into its constant weight, unless that would
/// then lose range or precision in 16 bits.
void fold_scales(graph::Graph& graph, Precision precision);

/// Matmuls of one input with constant weights become one wide matmul and slices of it.
void merge_siblings(graph::Graph& graph, graph::Chooser& chooser);

/// Rewrites a convolution over a few channels as one over many, which tensor cores and TMA can take.
void widen_convolutions(graph::Graph& graph, graph::Chooser& chooser);

/// A concatenation of more parts than one kernel should take becomes a tree of smaller ones.
void split_concatenations(graph::Graph& graph);

/// Nearest-neighbour upsampling and the convolution after it become one transposed convolution.
void fold_upsampling(graph::Graph& graph, graph::Chooser& chooser);

/// A concatenation takes a tensor in place of all its slices, so that the tensor can be written straight into it.
void rejoin_slices(graph::Graph& graph);

/// A concatenation that has all the parts of an earlier one takes that whole, so both can be written in place.
void nest_concatenations(graph::Graph& graph);

/// On a GPU, a 16-bit matmul keeps its weight as codes, and takes in the norm before it if it has few rows.
void form_linears(graph::Graph& graph);

/// On a GPU, the attention of a decoder's step writes the new token to the cache itself, and takes in the norms of its
/// heads. With the rotary embedding as its prologue, a layer then needs five kernels.
void fuse_appends(graph::Graph& graph);

/// On Hopper, a matmul of many rows takes in the norm before it, whose gain and shift go into its weight and bias.
void fold_norms(graph::Graph& graph, graph::Chooser& chooser);

/// Computes norms and reductions with few, long rows in parts, across the whole device. `capability` is the GPU's, or
/// 0.
void split_reductions(graph::Graph& graph, int64_t capability, graph::Chooser& chooser);

/// Shares a GPU's few, long rows of sorts and scans among many blocks, and sorts the updates of its scatters.
void split_procedures(graph::Graph& graph);

/// Computes one row of an attention mask whose rows are all equal.
void narrow_masks(graph::Graph& graph);

/// Gives long attention the key spans of its mask, with which it skips the keys that are hidden.
void find_key_spans(graph::Graph& graph);

/// Chooses the type that each tensor is stored in.
void assign_precision(graph::Graph& graph, Precision precision, const std::set<std::string>& keep_in_float32);

/// Computes before a loop what is the same in each of its iterations.
void hoist_invariants(graph::Graph& graph);
/// Copies an output that is an input, a constant or another output; and likewise what a loop carries or stacks.
void separate_outputs(graph::Graph& graph);

}  // namespace weft::passes
