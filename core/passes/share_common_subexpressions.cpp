#include <algorithm>

#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;

/// All that an operator's result depends on.
struct Computation {
  DType type;
  ir::Shape shape;
  std::vector<TensorId> inputs;
  Expr body;
  bool operator==(const Computation&) const = default;
};

struct ComputationHash {
  size_t operator()(const Computation& computation) const {
    size_t hash = computation.body->hash;
    for (const TensorId input : computation.inputs) hash = hash * 1'000'003 + input;
    for (const Expr& extent : computation.shape) hash = hash * 1'000'003 + extent->hash;
    return hash;
  }
};

/// Every reduction has a variable of its own. This gives equal definitions the same ones.
class VariablePool {
 public:
  Expr canonical(const Expr& body) {
    std::unordered_map<int64_t, Expr> renamed;
    return ir::rewrite(body, [&](const Expr& node) {
      if (node->op != ir::Op::variable || node->integer <= 0) return node;
      const auto [entry, added] = renamed.try_emplace(node->integer);
      if (added) entry->second = variable(renamed.size() - 1, ir::extent_of(node));
      return entry->second;
    });
  }

 private:
  Expr variable(size_t number, const Expr& extent) {
    std::vector<Expr>& variables = by_extent_[extent];
    while (variables.size() <= number) variables.push_back(ir::range_variable("r", extent));
    return variables[number];
  }

  std::unordered_map<Expr, std::vector<Expr>, ir::ExprHash> by_extent_;
};

}  // namespace

void share_common_subexpressions(Graph& graph) {
  VariablePool pool;
  const graph::Regions regions(graph.controls);
  std::unordered_map<Computation, TensorId, ComputationHash> known;
  Rewriter::sweep(graph, "share_common_subexpressions", [&](Rewriter& rewriter, const Operator& op) {
    const graph::Tensor& result = rewriter[op.output];
    const Expr body = op.injective() ? op.body : pool.canonical(op.body);
    const auto [first, added] = known.emplace(Computation{result.type, result.shape, op.inputs, body}, op.output);
    if (added) return;
    if (const Operator* earlier = rewriter.producer(first->second); !regions.sees(op.block, earlier->block)) {
      first->second = op.output;
      return;
    }
    rewriter.replace(first->second,
                     fmt::format("`{}` is the same as `{}`.", result.name, rewriter[first->second].name));
  });
}

}  // namespace weft::passes
