#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "graph/evaluate.h"
#include "plan/expressions.h"
#include "plan/graphs.h"
#include "plan/sim_device.h"
#include "plan/weights.h"
#include "runtime/executable.h"
#include "support/error.h"

namespace weft::plan {
namespace {

using graph::Array;
using graph::TensorId;
using ir::Op;
using namespace testing_plan;

Target sim() { return typical_gpu("sm_90", Backend::sim); }

/// The same plan in another order that its dependencies allow: each launch as late as it can be.
void reorder(runtime::Variant& variant) {
  std::vector<runtime::Launch> reordered;
  std::vector<bool> done(variant.launches.size());
  const std::function<void(size_t)> visit = [&](size_t launch) {
    if (done[launch]) return;
    done[launch] = true;
    const std::vector<int32_t>& before = variant.launches[launch].dependencies;
    std::for_each(before.rbegin(), before.rend(), visit);
    reordered.push_back(variant.launches[launch]);
  };
  for (size_t launch = done.size(); launch-- > 0;) visit(launch);
  variant.launches = std::move(reordered);
}

std::vector<runtime::TensorRef> tensors_of(const std::vector<Array>& arrays) {
  std::vector<runtime::TensorRef> tensors;
  for (const Array& array : arrays)
    tensors.push_back({const_cast<std::byte*>(array.bytes().data()), array.type(), array.shape()});
  return tensors;
}

std::vector<Array> run(const Build& build, const std::vector<Array>& inputs) {
  std::vector<runtime::Code> code;
  for (const codegen::Source& source : build.sources) code.push_back({source.text});
  const auto model =
      std::make_shared<runtime::Executable>(open_sim(), runtime::parse_plan(serialize(build.plan)), code);
  compute_weights(build,
                  [&](int64_t offset, std::span<const std::byte> bytes) { model->write_weights(offset, bytes); });
  runtime::Shapes shapes(build.plan);
  shapes.set_inputs(tensors_of(inputs));
  std::vector<Array> outputs;
  for (const runtime::Port& port : build.plan.outputs) outputs.emplace_back(port.type, shapes.shape(port));
  runtime::Context context(model);
  context.set_up(tensors_of(inputs), tensors_of(outputs));
  context.run(tensors_of(inputs), tensors_of(outputs));
  return outputs;
}

void expect_right(const graph::Graph& graph, Build build, const std::vector<int64_t>& shape) {
  const std::vector<Array> inputs = {Array::random(DType::f32, shape, 9)};
  const std::vector<Array> expected = graph::evaluate(graph, inputs);
  for (int order = 0; order < 2; ++order) {
    const std::vector<Array> actual = run(build, inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].shape(), expected[i].shape());
      EXPECT_LT(graph::relative_error(actual[i], expected[i]), 1e-5) << "output " << i << ", order " << order;
    }
    for (runtime::Variant& variant : build.plan.variants) reorder(variant);
  }
}

TEST(Build, EqualGroupsShareAKernelAndKeepTheirOwnWeights) {
  const graph::Graph graph = perceptron(3, 6);
  int questions = 0;
  const script::Registry none;
  const Build built =
      build(graph, fusion::partition(graph, sim(), none), sim(), none, [&](const schedule::Workload& workload) {
        ++questions;
        return schedule::reference_candidate(workload, sim());
      });
  EXPECT_EQ(questions, 1);
  EXPECT_EQ(built.sources.size(), 1U);
  EXPECT_EQ(built.weights.size(), 6U);
  EXPECT_EQ(built.plan.arena_bytes, 2 * 256);
  for (int32_t i = 1; i < 6; ++i) {
    EXPECT_EQ(built.plan.variants[0].launches[i].group, i);
    EXPECT_EQ(built.plan.variants[0].launches[i].dependencies, std::vector{i - 1});
  }
  expect_right(graph, built, {3, 16});
}

TEST(Build, AGroupThatUsesOneConstantTwiceLendsNoWrongWeights) {
  graph::Graph graph;
  graph::Builder builder(graph);
  TensorId x = builder.input("x", DType::f32, {2, 8});
  const auto values = [](uint64_t seed) { return graph::make_constant(Array::random(DType::f32, {8}, seed)); };
  const graph::ConstantPtr twice = values(1);
  for (const auto& [scale, bias] : {std::pair(twice, twice), std::pair(values(2), values(3))}) {
    const TensorId sum = builder.reduce(Op::add, builder.binary(Op::mul, x, builder.constant(scale)), {1}, true);
    x = builder.binary(Op::add, sum, builder.constant(bias));
  }
  builder.output("y", x);
  expect_right(graph, build_default(graph, sim()), {2, 8});
}

TEST(Build, IsRightAcrossARangeWithEmptyTensors) {
  const graph::Graph graph = perceptron(ir::symbol("rows", {0, 40}, 8), 3);
  const Build built = build_default(graph, sim());
  EXPECT_EQ(built.plan.arena_bytes, 2 * 40 * 16 * 4);
  for (const int64_t rows : {0, 1, 8, 37, 40}) expect_right(graph, built, {rows, 16});
  const graph::Graph empty = perceptron(0, 2);
  expect_right(empty, build_default(empty, sim()), {0, 16});
}

TEST(Build, AsksForTheRangeOfAnOpenDimension) {
  try {
    build_default(perceptron(ir::symbol("batch", {.min = 1}, 1), 1), sim());
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::invalid);
    EXPECT_STREQ(error.what(), "the dimension 'batch' needs a value or a range, such as batch=8 or batch=1..32");
  }
}

TEST(Build, RandomBranchesAndConcatenationsAreRightInAnyOrder) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    graph::Graph graph;
    graph::Builder builder(graph);
    const ir::Expr rows = ir::symbol("rows", {1, 5}, 2);
    std::vector<TensorId> unread = {builder.input("x", DType::f32, {rows, 4})};
    graph.symbols = {rows};
    std::vector<TensorId> made = unread;
    const auto pick = [&] {
      const TensorId picked = made[made.size() - 1 - random() % std::min<size_t>(made.size(), 4)];
      std::erase(unread, picked);
      return picked;
    };
    const auto project = [&](TensorId x) {
      const int64_t width = *builder[x].shape[1].as_integer();
      return builder.matmul(x, builder.constant(Array::random(DType::f32, {width, 4}, random(), 0.4)));
    };
    for (int step = 0; step < 12; ++step) {
      TensorId x = pick();
      for (auto parts = random() % 3; parts > 0; --parts) x = builder.concat({project(pick()), x}, 1);
      made.push_back(project(x));
      unread.push_back(made.back());
    }
    builder.output("y", builder.concat(unread, 1));
    expect_right(graph, build_default(graph, sim()), {3, 4});
  }
}

TEST(Merge, JoinsPointsAndStoresWeightsOnce) {
  const auto at = [](int64_t typical) { return perceptron(ir::symbol("rows", {1, 300}, typical), 2); };
  const Build small = build_default(at(1), sim());
  const Build merged = merge({small, build_default(at(200), sim(), {}, {.split_all = true})});
  ASSERT_EQ(merged.plan.variants.size(), 2U);
  EXPECT_EQ(merged.plan.variants[1].point, std::vector<int64_t>{200});
  EXPECT_EQ(merged.plan.variants[1].launches.size(), 4U);
  EXPECT_EQ(merged.plan.weight_bytes, small.plan.weight_bytes);
  for (const int64_t rows : {2, 90}) expect_right(at(1), merged, {rows, 16});
}

TEST(BuildAlone, ChainsAProgramOverCopiesOfItsWeights) {
  const graph::Graph graph = perceptron(ir::symbol("rows", {1, 64}, 5), 1);
  const script::Registry& registry = script::Registry::built_in();
  const fusion::Partition partition = fusion::partition(graph, sim(), registry);
  const schedule::Workload workload = schedule::extract(graph, partition, partition.groups.at(0));
  const schedule::Program program = schedule::lower(workload, schedule::candidates(workload, sim(), registry).at(0),
                                                    sim(), registry, schedule::Weights::on_device);
  const Build built = build_alone(workload, program, sim(), {.length = 6, .weight_copies = 3});
  const std::vector<runtime::Launch>& launches = built.plan.variants[0].launches;
  ASSERT_EQ(launches.size(), 6U);
  EXPECT_EQ(launches[1].buffers, launches[4].buffers);
  EXPECT_NE(launches[1].buffers, launches[2].buffers);
  EXPECT_EQ(built.plan.weight_bytes, 0);

  std::vector<Array> flat;
  std::vector<Array> shaped;
  for (const graph::Port& port : workload.graph.inputs) {
    shaped.push_back(Array::random(DType::f32, ir::values_of(workload.graph[port.tensor].shape), port.tensor, 0.3));
    flat.push_back(Array::random(DType::f32, {shaped.back().size()}, port.tensor, 0.3));
  }
  const Array expected = graph::evaluate(workload.graph, shaped).at(0);
  const Array actual = run(built, flat).at(0);
  ASSERT_EQ(actual.size(), 5 * 16);
  for (int64_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual.real_at(i), expected.real_at(i), 1e-5);
}

TEST(WeightTable, StoresEqualValuesAndEqualRecipesOnce) {
  const auto stored = [](double middle) {
    std::vector<double> values(1000, 1);
    values[500] = middle;
    return graph::make_constant(Array::of(DType::f32, {1000}, values));
  };
  const auto scaled = [](graph::ConstantPtr input, double factor) {
    return graph::derive_constant(
        DType::f32, {1000}, ir::operand(0, DType::f32, ir::axes_of({1000})) * ir::real(factor), {std::move(input)});
  };
  WeightTable table;
  EXPECT_EQ(table.add(stored(1)), 0);
  EXPECT_EQ(table.add(stored(1)), 0);
  EXPECT_EQ(table.add(stored(2)), 4096);
  EXPECT_EQ(table.add(scaled(stored(1), 2)), 8192);
  EXPECT_EQ(table.add(scaled(stored(1), 2)), 8192);
  EXPECT_EQ(table.add(scaled(stored(2), 2)), 12288);
  EXPECT_EQ(table.add(scaled(stored(1), 3)), 16384);
}

TEST(ExpressionTable, AgreesWithTheIrAtEveryPoint) {
  const ir::Expr a = ir::symbol("a", {0, 9}, 1);
  const ir::Expr b = ir::symbol("b", {0, 9}, 1);
  const auto wide = [](const ir::Expr& value) { return ir::cast(DType::i64, value); };
  const std::vector<ir::Expr> exprs = {
      (a - 4) / (b - 5),
      (a - 4) % (b - 5),
      ir::binary(Op::div, wide(a - 4), wide(b - 5)),
      ir::binary(Op::rem, wide(a - 4), wide(b - 5)),
      ir::ceil_div(a * b, 4),
      ir::unary(Op::abs, a - b),
      -ir::minimum(a, b),
      ir::select((a <= b && !ir::equal(a, 2)) || ir::not_equal(b, 3), ir::maximum(a, 5), b),
      ir::cast(DType::boolean, a - b),
      a < b};
  ExpressionTable table(std::vector<runtime::Symbol>{{"a", 0, 9}, {"b", 0, 9}});
  const std::vector<runtime::ExprId> ids = table.add_all(exprs);
  const runtime::Plan plan{.symbols = table.symbols(), .expressions = table.expressions(), .variants = {{{1, 1}}}};
  runtime::Shapes shapes(plan);
  for (int64_t point = 0; point < 100; ++point) {
    shapes.set_symbols(std::array{point / 10, point % 10});
    for (size_t i = 0; i < exprs.size(); ++i) {
      ASSERT_EQ(shapes[ids[i]], ir::value_of(exprs[i], {{"a", point / 10}, {"b", point % 10}})) << i << " at " << point;
    }
  }
}

}  // namespace
}  // namespace weft::plan
