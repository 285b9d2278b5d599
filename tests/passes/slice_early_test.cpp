#include "graphs.h"
#include "ir/print.h"
#include "ir/rewrite.h"

namespace weft::passes {
namespace {

class SliceEarly : public Passes {
 protected:
  /// A transformer's layer of two heads, whose MLP works on the rows of all sequences as one matrix.
  TensorId layer(TensorId x) {
    const ir::Shape shape = b[x].shape;
    const auto heads = [&] {
      return b.transpose(b.reshape(b.matmul(x, weight({16, 16})), {shape[0], shape[1], 2, 8}), {0, 2, 1, 3});
    };
    const TensorId q = heads();
    const TensorId k = heads();
    const TensorId v = heads();
    const TensorId mixed = b.attention(q, k, v, input({1, 1, shape[1], shape[1]}), {.scale = 0.3});
    const TensorId sum = add(x, b.reshape(b.transpose(mixed, {0, 2, 1, 3}), shape));
    const TensorId rows = b.reshape(b.norm(sum, {2, 1e-5}), {shape[0] * shape[1], 16});
    return add(sum, b.reshape(b.matmul(relu(b.matmul(rows, weight({16, 24}))), weight({24, 16})), shape));
  }

  /// The shapes of the results of the operators with that label.
  std::string shapes(const std::string& label) const {
    std::string text;
    for (const graph::Operator& op : after.operators) {
      if (op.label == label) text += ir::to_string(ir::make_shape(ir::values_of(after[op.output].shape)));
    }
    return text;
  }
};

TEST_F(SliceEarly, StopsAtTheKeysOfTheLastLayer) {
  optimise({b.slice(layer(layer(input({3, 12, 16}))), 1, 5, 2)});
  EXPECT_EQ(shapes("attention"), "[3, 2, 12, 8][3, 2, 2, 8]");
  EXPECT_EQ(shapes("matmul"), "[3, 12, 48][36, 24][36, 16][3, 12, 48][6, 24][6, 16]");
}

TEST_F(SliceEarly, TakesTheLastTokenOfARangeOfLengths) {
  const ir::Expr length = ir::symbol("length", {1, 64}, 9);
  optimise({b.slice(layer(input({ir::symbol("batch", {1, 8}, 3), length, 16})), 1, length - 1, 1)});
  EXPECT_EQ(shapes("matmul"), "[3, 9, 48][3, 24][3, 16]");
  for (const int64_t tokens : {1, 20}) {
    const std::vector<Array> inputs = random_inputs(before, {{"batch", 2}, {"length", tokens}});
    EXPECT_LT(graph::relative_error(graph::evaluate(after, inputs)[0], graph::evaluate(before, inputs)[0]), 1e-5);
  }
}

TEST_F(SliceEarly, LeavesWhatIsReadElsewhere) {
  const TensorId y = layer(input({3, 12, 16}));
  const TensorId first = b.slice(y, 1, 0, 1);
  for (const TensorId other : {y, b.slice(y, 1, 1, 1), b.mean(y, {1}, false)}) {
    optimise({first, other});
    EXPECT_EQ(shapes("matmul"), "[3, 12, 48][36, 24][36, 16]");
  }
}

TEST_F(SliceEarly, StopsAtAnOperatorThatMixesThePositions) {
  const TensorId mixed = b.softmax(b.matmul(input({12, 16}), weight({16, 8})), 0);
  optimise({b.slice(b.matmul(mixed, weight({8, 4})), 0, 11, 1)});
  EXPECT_EQ(shapes("matmul"), "[12, 8][1, 4]");
}

}  // namespace
}  // namespace weft::passes
