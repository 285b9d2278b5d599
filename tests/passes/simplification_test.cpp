#include "graphs.h"
#include "ir/print.h"

namespace weft::passes {
namespace {

TEST_F(Passes, RemovesDeadCodeAndSaysSo) {
  const TensorId x = input({3});
  b.unary(Op::exp, b.unary(Op::abs, x));
  EXPECT_EQ(optimise({relu(x)}), "relu");
  ASSERT_EQ(after.history.size(), 1);
  EXPECT_EQ(after.history[0].pass, "remove_dead_code");
  EXPECT_EQ(after.history[0].nodes, (std::vector<graph::NodeId>{0, 1}));
}

TEST_F(Passes, FoldsConstantsLazilyUnderTheirNames) {
  const TensorId w = b.unary(Op::exp, b.transpose(weight({5, 3}), {1, 0}));
  EXPECT_EQ(optimise({b.matmul(input({2, 3}), w)}), "matmul");
  EXPECT_EQ(find("matmul").inputs[1], w);
  EXPECT_TRUE(after[w].constant->body.defined());
}

TEST_F(Passes, DoesNotFoldWhatDependsOnASymbol) {
  const ir::Expr n = ir::symbol("n", {1, 9}, 4);
  const TensorId x = input({n});
  const TensorId first_rows = b.slice(weight({9, 2}), 0, 0, n);
  EXPECT_EQ(optimise({relu(x), b.reduce(Op::add, first_rows, {0}, false)}), "slice relu sum");
}

TEST_F(Passes, KeepsALargeBroadcastAsAView) {
  const TensorId wide = b.unary(Op::exp, b.broadcast(weight({1, 100}), {100, 100}));
  EXPECT_EQ(optimise({add(input({100, 100}), wide)}), "broadcast add");
  EXPECT_EQ(operand("broadcast", 0).constant->shape, (std::vector<int64_t>{1, 100}));
}

TEST_F(Passes, InlinesScalars) {
  const TensorId x = b.binary(Op::div, input({3}), scalar(1));
  EXPECT_EQ(optimise({mul(x, b.unary(Op::sqrt, scalar(4)))}), "mul");
  EXPECT_EQ(ir::to_string(find("mul").body), "$0[i0] * 2.0");
  EXPECT_EQ(find("mul").inputs.size(), 1);
}

TEST_F(Passes, SharesEqualReductionsButNotUnequalOnes) {
  const TensorId x = input({4, 4});
  const auto sum = [&](size_t axis) { return mul(b.reduce(Op::add, x, {axis}, false), scalar(3)); };
  const TensorId twice = add(sum(0), sum(0));
  EXPECT_EQ(optimise({add(twice, sum(1))}), "sum mul add sum mul add");
}

TEST_F(Passes, ComposesIndexMapsWithTheirInverses) {
  const ir::Expr n = ir::symbol("n", {1, 8}, 2);
  const TensorId heads = b.transpose(b.reshape(input({n, 5, 12}), {n, 5, 3, 4}), {0, 2, 1, 3});
  const TensorId keys = b.reshape(b.transpose(b.reshape(heads, {n * 3, 5, 4}), {0, 2, 1}), {n, 3, 4, 5});
  EXPECT_EQ(optimise({keys}), "rearrange");
  EXPECT_EQ(ir::to_string(after.operators[0].body), "$0[i0, i3, i1 * 4 + i2]");
  EXPECT_EQ(ir::to_string(*after.operators[0].as<graph::IndexMap>()->inverse), "[i0, i2 / 4, i2 % 4, i1]");
  EXPECT_EQ(after.operators[0].origins.size(), 5);
}

TEST_F(Passes, DropsMapsThatCancel) {
  EXPECT_EQ(optimise({relu(b.reshape(b.reshape(input({6, 4}), {3, 8}), {6, 4}))}), "relu");
}

TEST_F(Passes, ExpandsPowersWithTheirSpecialValues) {
  const double infinity = std::numeric_limits<double>::infinity();
  const TensorId x = input({6});
  std::vector<TensorId> powers;
  for (const double exponent : {2.0, 3.0, 0.5, -0.5, -1.0}) powers.push_back(b.binary(Op::pow, x, scalar(exponent)));
  optimise(powers);
  for (const auto& op : after.operators) EXPECT_EQ(ir::to_string(op.body).find("pow"), std::string::npos);
  const Array special = Array::of(DType::f32, {6}, {-infinity, -2, -0.0, 0, 4, infinity});
  const std::vector<Array> expected = graph::evaluate(before, {special});
  const std::vector<Array> actual = graph::evaluate(after, {special});
  for (size_t i = 0; i < powers.size(); ++i) EXPECT_EQ(graph::relative_error(actual[i], expected[i]), 0) << i;
}

TEST_F(Passes, AnOuterProductIsAMultiplication) {
  EXPECT_EQ(optimise({b.matmul(weight({1, 4, 1}), input({2, 1, 5}))}), "mul");
}

TEST_F(Passes, GivesEachOutputAnOperatorOfItsOwn) {
  const TensorId x = input({3});
  const TensorId y = relu(x);
  EXPECT_EQ(optimise({x, y, y, relu(x), weight({2})}), "relu copy copy copy copy");
}

TEST_F(Passes, TakesALongChain) {
  TensorId x = input({2, 3});
  for (int i = 0; i < 20'000; ++i) x = b.transpose(x, {1, 0});
  b.output("y", b.transpose(x, {1, 0}));
  number_nodes(before);
  EXPECT_EQ(run(before, {}).operators.size(), 1);
}

}  // namespace
}  // namespace weft::passes
