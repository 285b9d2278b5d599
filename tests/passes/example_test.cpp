// The pass that CONTRIBUTING.md teaches with, so that its code keeps compiling and working.

#include "graphs.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace weft::passes {
namespace {

void drop_repeated_relus(Graph& graph) {
  Rewriter::sweep(graph, "drop_repeated_relus", [](Rewriter& rewriter, const Operator& op) {
    const Operator* before = op.label == "relu" ? rewriter.producer(op.inputs[0]) : nullptr;
    if (before == nullptr || before->label != "relu") return;
    rewriter.replace(before->output, "`" + rewriter[op.output].name + "` is the ReLU of a ReLU.");
  });
}

TEST_F(Passes, TheExampleDropsARepeatedRelu) {
  EXPECT_EQ(optimise({relu(relu(input({4, 8})))}), "relu relu");
  drop_repeated_relus(after);
  EXPECT_EQ(after.operators.size(), 1U);
  expect_equivalent(before, after, 0);
}

}  // namespace
}  // namespace weft::passes
