// A densely connected block joins (a, b), then (a, b, c), and so on. A tensor can be written into only one
// concatenation, so all the others would copy it. Nested, each is a slice of the next, and none needs a kernel.

#include <algorithm>
#include <map>
#include <span>

#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// Other widths leave the slices unaligned, and such a concatenation is better computed where it is read.
constexpr int64_t aligned_width = 8;

/// Earlier concatenations, by their first part.
using Earlier = std::multimap<TensorId, Operator>;

/// The longest one whose parts are those of `op` from `first` on, or null.
const Operator* longest_run(const Rewriter& graph, const Earlier& earlier, const Operator& op, size_t first) {
  const Operator* longest = nullptr;
  const auto [begin, end] = earlier.equal_range(op.inputs[first]);
  for (auto entry = begin; entry != end; ++entry) {
    const Operator& other = entry->second;
    const size_t count = other.inputs.size();
    if (count >= op.inputs.size() || first + count > op.inputs.size() || other.block != op.block ||
        other.as<graph::Concat>()->axis != op.as<graph::Concat>()->axis ||
        graph[other.output].type != graph[op.output].type ||
        !std::ranges::equal(other.inputs, std::span(op.inputs).subspan(first, count))) {
      continue;
    }
    if (longest == nullptr || count > longest->inputs.size()) longest = &other;
  }
  return longest;
}

}  // namespace

void nest_concatenations(Graph& graph) {
  Earlier earlier;
  Rewriter::sweep(graph, "nest_concatenations", [&](Rewriter& rewriter, const Operator& op) {
    const auto* concat = op.as<graph::Concat>();
    const auto is_aligned = [&](TensorId part) {
      return ir::provably_multiple(rewriter[part].shape[concat->axis], aligned_width);
    };
    if (concat == nullptr || !std::ranges::all_of(op.inputs, is_aligned)) return;
    std::vector<TensorId> parts;
    for (size_t i = 0; i < op.inputs.size();) {
      const Operator* run = longest_run(rewriter, earlier, op, i);
      parts.push_back(run != nullptr ? run->output : op.inputs[i]);
      i += run != nullptr ? run->inputs.size() : 1;
    }
    earlier.emplace(op.inputs.front(), op);
    if (parts.size() == op.inputs.size()) return;
    const std::string name = rewriter[op.output].name;
    rewriter.replace(rewriter.build().concat(parts, concat->axis),
                     fmt::format("`{}` has all the parts of an earlier concatenation, so it takes that whole.", name));
  });
}

}  // namespace weft::passes
