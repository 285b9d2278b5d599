// docs/operators.md is this file's text, with the registry's tables. A test keeps the two equal.

#include "onnx/limits.h"
#include "onnx/registry.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

constexpr std::string_view introduction = R"(# ONNX models and operators

<!-- Generated from core/onnx: WEFT_UPDATE_DOCS=1 build/tests/weft_onnx_tests --gtest_filter='Manual.*' -->

Weft takes opsets {oldest} to {newest}, each operator with the meaning of the model's own opset, and {count} operators on
every target. `weft inspect MODEL` lists everything in a model that Weft does not support, once for each cause, with the nodes' names.

| What | Supported |
|---|---|
| Types | bool; signed and unsigned integers of 8 to 64 bits; f16, bf16, f32, f64. Not strings or complex numbers |
| Narrow types | Integers of 2 and 4 bits, and floats of 4, 6 and 8, in weights and between nodes, but not as the model's inputs or outputs. They can be cast, quantised, dequantised and rearranged, and [large weights stay packed](passes.md#quantised-weights) |
| Weights | Raw, typed or sparse, in the model or in files under its folder. A symbolic link must point into that folder. If the model is itself a link, as in the Hugging Face cache, it may also point into the folder of the real file |
| Inputs and outputs | Tensors, scalars and empty ones included. Sequences and optionals only inside the model |
| Not supported | DequantizePacked; ZipMap, which makes a list of maps: `--cut` at its input gives the same numbers as a matrix |
| Local functions | Inlined at each call |
| Attributes | One that Weft does not know is refused, never ignored |

A broken file is refused with status 2 and its cause. A valid model that needs more is refused with status 3.

## Shapes

Arithmetic on shapes is done during the import, also over dimensions that have a range. A shape that depends on data
is [computed during the run](control-flow.md). That applies to NonZero, NonMaxSuppression, Unique and Compress, and to a Range,
Slice, Reshape, Expand, TopK, Resize or the like whose arguments are computed. Only ranks, axes and a Slice's steps must
be known at compile time. `--cut TENSOR,...` compiles a model up to a node that is refused.

A short input whose values determine a shape (axes, sizes, scales, pads, k) is fixed at compile time if there is data for
it: from `weft run`, `weft verify` or `--bind NAME=FILE`. Each run then checks it.

An input that has an initializer is a weight, unless data or `--shapes` names it: then it is an input like any other.

An *open* dimension is one whose size the file does not give. These rules apply to it:

- Dimensions of the same name have the same size. To size one of them separately, call it `INPUT[AXIS]`, as in
  `--dim 'mask[1]=64'`. They are also separated if `--data` or `--shapes` gives them different sizes.
- If you give no size, Weft assumes 1 for a batch, 224 for an image's side, and otherwise 128. If the model does not
  accept those, it tries 512 and 32.
- A dimension whose name is a sum, such as `past_sequence_length + sequence_length`, equals that sum, unless you give
  it a size. Optimum writes `past_sequence_length + 1` for the same thing, and Weft reads it that way.
- If you give no size, and the model only works when the dimension equals an expression in dimensions that have ranges,
  Weft uses that expression. So a mask's `total_length` follows from the lengths of the cache and the prompt.
- In elementwise operators, Expand, and the batch dimensions of MatMul, a dimension that has a range broadcasts in
  any run where it is 1. Anywhere else, or if the other operand's size is computed from dimensions, the two must be equal, and each run checks that.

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
