// docs/operators.md is this file's text, with the registry's tables. A test keeps the two equal.

#include "onnx/limits.h"
#include "onnx/registry.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

constexpr std::string_view introduction = R"(# ONNX models and operators

<!-- Generated from core/onnx: WEFT_UPDATE_DOCS=1 build/tests/weft_onnx_tests --gtest_filter='Manual.*' -->

Weft takes opsets {oldest} to {newest}, each operator with the meaning of the model's own opset, and {count} operators on
every target. `weft inspect MODEL` lists all that a model lacks, once for each cause, with the nodes' names.

| What | Taken |
|---|---|
| Types | bool; signed and unsigned integers of 8 to 64 bits; f16, bf16, f32, f64. Not strings or complex numbers |
| Narrow types | Integers of 2 and 4 bits, and floats of 4, 6 and 8, in weights and between nodes, but not as the model's inputs or outputs. They can be cast, quantised, dequantised and rearranged, and [large weights stay packed](passes.md#quantised-weights) |
| Weights | Raw, typed or sparse, in the model or in files under its folder. Links are followed within that folder, or the one that the model's own link leads to, as in the Hugging Face cache |
| Inputs and outputs | Tensors, scalars and empty ones included. Sequences and optionals only inside the model |
| Not taken | DequantizePacked; ZipMap, which makes a list of maps: `--cut` at its input gives the same numbers as a matrix |
| Local functions | Written out at each call |
| Attributes | One that Weft does not know is refused, never ignored |

A broken file is refused with status 2 and its cause. A valid model that needs more is refused with status 3.

## Shapes

Arithmetic on shapes is done during the import, also over dimensions that have a range. A shape that follows from data
is [found during the run](control-flow.md): that of NonZero, NonMaxSuppression, Unique and Compress, and that of a Range,
Slice, Reshape, Expand, TopK, Resize or the like whose arguments are computed. Only ranks, axes and a Slice's steps must
be known at compile time. `--cut TENSOR,...` compiles a model up to a node that is refused.

A short input whose values determine a shape (axes, sizes, scales, pads, k) is fixed at compile time if there is data for
it: from `weft run`, `weft verify` or `--bind NAME=FILE`. Each run then checks it.

An input that has an initializer is a weight, unless data or `--shapes` names it: then it is an input like any other.

Any open dimension can be called `INPUT[AXIS]`, which sets it apart from others of its name. That also happens when the
data or `--shapes` gives them different sizes. One that no option binds is taken as 1 for a batch,
224 for an image's side, and otherwise 128; if the model does not take those, 512 and 32 are tried.

A dimension that is named as a sum of others, such as `past_sequence_length + sequence_length`, is that sum, unless an
option binds the name itself. Optimum's `past_sequence_length + 1` counts as that sum too. One that no option binds, and that the model
requires to equal some arithmetic on ranged dimensions, is that arithmetic: so a mask's `total_length` follows from the cache
and the prompt. In elementwise operators, Expand and MatMul's batches, a dimension that has a range broadcasts whenever it
is 1. Elsewhere, and against arithmetic on dimensions, it must equal the other operand's, and each run checks that.

## Limits

| What | At most |
|---|---|
| Nodes, with functions inlined | {nodes} |
| Nodes in all the steps of loops that must be unrolled | {unrolled} |
| Nesting of subgraphs and calls | {nesting} |
| Dimensions of a tensor | {rank} |
| Elements of a list that determines shapes, or tensors in a sequence | {list} |
| Elements of an input that is fixed at compile time | {bound} |
| An extent that is computed from data | {found} |

## Checking

`weft_conformance [--target TARGET] FOLDER...`, which the tests' build leaves beside `weft`, runs cases in ONNX's test
layout through generated kernels. Debian's `libonnx-testdata` has some in `/usr/share/libonnx-testdata/data/node`.

## Operators
)";

std::string section(const Family& family) {
  std::string plain;
  std::string rows;
  for (const Lowering& lowering : family.lowerings) {
    if (lowering.limits.empty()) {
      plain += fmt::format("{}{}", plain.empty() ? "" : ", ", lowering.type);
    } else {
      rows += fmt::format("| {} | {} |\n", lowering.type, lowering.limits);
    }
  }
  return fmt::format("\n### {}\n{}{}", family.title, plain.empty() ? "" : "\n" + plain + ".\n",
                     rows.empty() ? "" : "\n| Operator | Limits |\n|---|---|\n" + rows);
}

}  // namespace

std::string operators_manual() {
  size_t count = 0;
  std::string sections;
  for (const Family& family : families()) {
    count += family.lowerings.size();
    sections += section(family);
  }
  using fmt::arg;
  return fmt::format(fmt::runtime(introduction), arg("oldest", oldest_opset), arg("newest", newest_opset),
                     arg("count", count), arg("nodes", max_nodes), arg("unrolled", max_unrolled_nodes),
                     arg("nesting", max_nesting), arg("rank", max_rank), arg("list", max_list_length),
                     arg("bound", max_bound_elements), arg("found", max_found_extent)) +
         sections;
}

}  // namespace weft::onnx
