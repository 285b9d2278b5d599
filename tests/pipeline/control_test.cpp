// Loops, branches and extents from data, from the import to their results on the CPU and on a simulated GPU.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <tuple>

#include "graph/moves.h"
#include "ir/rewrite.h"
#include "pipeline/text_model.h"

namespace weft::test {
namespace {

using graph::Array;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Reals = std::vector<double>;

Reals values_of(const Array& array) {
  Reals values;
  for (int64_t i = 0; i < array.size(); ++i) values.push_back(array.real_at(i));
  return values;
}

/// The outputs, which must be the same on both.
std::vector<Reals> results_of(TextModel model) {
  std::vector<Reals> results;
  for (const Array& output : model.run()) results.push_back(values_of(output));
  model.target = host_cpu();
  const std::vector<Array> on_cpu = model.run();
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(values_of(on_cpu[i]), results[i]) << "output " << i;
  return results;
}

Array floats(std::vector<int64_t> shape, const Reals& values) {
  return Array::of(DType::f32, std::move(shape), values);
}
Array number(double value) { return Array::of(DType::i64, {}, {value}); }
Array truth(bool value) { return Array::of(DType::boolean, {}, {value ? 1.0 : 0.0}); }

TEST(Loops, SwapWhatTheyCarryAndStackUntilTheDataSaysStop) {
  TextModel model(R"((float[4] a, float[4] b, int64 most, bool go) => (float x, float y, float all) {
    x, y, all = Loop<body = step (int64 i, bool on, float[4] p, float[4] q) => (bool again, float[4] r, float[4] s, float[4] t) {
      r = Identity(q)
      s = Add(p, q)
      t = Identity(p)
      peak = ReduceMax<keepdims = 0>(s)
      limit = Constant<value_float = 4.5>()
      again = Less(peak, limit)
    }>(most, go, a, b) })");
  model.values = {
      {"a", floats({4}, {0, 0, 0, 0})}, {"b", floats({4}, {1, 0, 0, -1})}, {"most", number(100)}, {"go", truth(true)}};
  EXPECT_EQ(results_of(model),
            (std::vector<Reals>{{3, 0, 0, -3}, {5, 0, 0, -5}, {0, 0, 0, 0, 1, 0, 0, -1, 1, 0, 0, -1, 2, 0, 0, -2}}));
  model.values["go"] = truth(false);
  EXPECT_EQ(results_of(model), (std::vector<Reals>{{0, 0, 0, 0}, {1, 0, 0, -1}, {}}));
}

TEST(Loops, CarryATensorThatGrowsThroughABranchAndAnInnerLoop) {
  TextModel model(R"((float[1] x, int64 most, bool go) => (float y) {
    y = Loop<body = outer (int64 i, bool on, float[n] p) => (bool again, float[m] q) {
      again = Identity(on)
      two = Constant<value_int = 2>()
      rest = Mod(i, two)
      odd = Cast<to = 9>(rest)
      q = If<then_branch = longer () => (float[k] a) { a = Concat<axis = 0>(p, p, x) },
             else_branch = larger () => (float[k] b) {
               b = Loop<body = inner (int64 j, bool still, float[k] u) => (bool more, float[k] v) {
                 more = Identity(still)
                 v = Add(u, u)
               }>(i, go, p) }>(odd)
    }>(most, go, x) })");
  model.values = {{"x", floats({1}, {1})}, {"most", number(4)}, {"go", truth(true)}};
  EXPECT_EQ(results_of(model)[0], (Reals{4, 4, 4, 4, 4, 4, 1}));
}

TEST(Loops, ComputeWhatDoesNotVaryOnlyOnce) {
  TextModel model(R"((float[n, 8] x, float[8] h, float[8, 8] w) => (float last, float all) {
    last, all = Scan<num_scan_inputs = 1, body = step (float[8] s, float[8] row) => (float[8] t, float[8] seen) {
      same = MatMul(h, w)
      sum = Sum(s, row, same)
      t = Tanh(sum)
      seen = Neg(t)
    }>(h, x) })");
  model.ranges = {{"n", {0, 100000, 5}}};
  EXPECT_NE(model.changes("hoist_invariants").find("same"), std::string::npos);
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(Loops, ARecurrentLayerHasTheSameKernelsAtAnyLength) {
  TextModel model(R"((float[n, 2, 8] x, float[2, 16, 8] w, float[2, 16, 4] wr) => (float y, float h) {
    y, h = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, wr) })");
  model.recurrent_loops = true;
  model.values = {{"x", Array::random(DType::f32, {5, 2, 8}, 1)}};
  model.ranges = {{"n", {5, 5}}};
  const std::vector<Array> unrolled = model.run();
  model.ranges = {{"n", {1, 20}}};
  const std::string groups = model.groups();
  model.ranges = {{"n", {1, 200000}}};
  EXPECT_EQ(model.groups(), groups);
  model.ranges = {{"n", {1, 2000, 5}}};
  const std::vector<Array> looped = model.run();
  EXPECT_LT(graph::relative_error(looped[0], unrolled[0]), 1e-5);
  EXPECT_LT(graph::relative_error(looped[1], unrolled[1]), 1e-5);
}

TEST(Branches, CheckOnlyTheSideThatRunsAndMayDifferInExtents) {
  TextModel model(R"((float[n] x, float[3] z, bool c) => (float y) {
    y = If<then_branch = sum () => (float[3] a) { a = Add(x, z) },
           else_branch = both () => (float[m] b) { b = Concat<axis = 0>(x, z) }>(c) })");
  model.ranges = {{"n", {2, 8}}};
  model.values = {{"x", floats({2}, {1, 2})}, {"z", floats({3}, {3, 4, 5})}, {"c", truth(false)}};
  EXPECT_EQ(results_of(model)[0], (Reals{1, 2, 3, 4, 5}));
  model.values["c"] = truth(true);
  EXPECT_THROW(model.run(), std::exception);
  model.values["x"] = floats({3}, {1, 2, 3});
  EXPECT_EQ(results_of(model)[0], (Reals{4, 6, 8}));
}

TEST(FoundExtents, NonZeroAndUniqueAgreeWithPlainLoops) {
  TextModel model(R"((float[40, 50] x) => (int64 places, float distinct, int64 counts) {
    whole = Round(x)
    places = NonZero(whole)
    distinct, firsts, inverse, counts = Unique(whole) })");
  for (const double deviation : {0.01, 0.4}) {
    const Array x = model.values["x"] = Array::random(DType::f32, {40, 50}, 7, deviation);
    Reals rows;
    Reals columns;
    std::map<double, double> counts;
    for (int64_t i = 0; i < x.size(); ++i) {
      const double whole = std::nearbyint(x.real_at(i));
      ++counts[whole];
      if (whole == 0) continue;
      const auto place = std::lldiv(i, 50);
      rows.push_back(static_cast<double>(place.quot));
      columns.push_back(static_cast<double>(place.rem));
    }
    std::vector<Reals> expected = {rows, {}, {}};
    expected[0].insert(expected[0].end(), columns.begin(), columns.end());
    for (const auto& [value, count] : counts) {
      expected[1].push_back(value);
      expected[2].push_back(count);
    }
    std::vector<Reals> found;
    for (const Array& output : model.run()) found.push_back(values_of(output));
    EXPECT_EQ(found, expected);
  }
}

TEST(FoundExtents, SuppressionIsGreedyAlongChainsOfOverlaps) {
  // Each box overlaps only its neighbours, and scores fall along the row. So of each run of six, every other one is
  // kept.
  constexpr int64_t count = 600;
  Reals boxes;
  Reals scores;
  for (int64_t i = 0; i < count; ++i) {
    const auto left = static_cast<double>(2 * i - i % 6);
    boxes.insert(boxes.end(), {0, left, 1, left + 2});
    scores.push_back(static_cast<double>(1000 - i));
  }
  TextModel model(R"((float[1, 600, 4] boxes, float[1, 1, 600] scores, int64 most, float least) => (int64 kept) {
    overlap = Constant<value_float = 0.25>()
    kept = NonMaxSuppression(boxes, scores, most, overlap, least) })");
  model.values = {{"boxes", floats({1, count, 4}, boxes)}, {"scores", floats({1, 1, count}, scores)}};
  for (const auto& [most, least, wanted] : {std::tuple(290, 0, 290), {1000, 994, 3}, {5, 2000, 0}}) {
    model.values["most"] = number(most);
    model.values["least"] = floats({}, {static_cast<double>(least)});
    Reals expected;
    for (int i = 0; i < wanted; ++i) expected.insert(expected.end(), {0, 0, 2.0 * i});
    EXPECT_EQ(values_of(model.run()[0]), expected);
  }
}

TEST(FoundExtents, SuppressionWithoutALimitKeepsEveryBoxThatStandsAlone) {
  // PyTorch's exporter writes the largest int64 for "no limit".
  for (const int64_t most : {INT64_MAX, int64_t{INT32_MAX}, int64_t{INT32_MAX} - 1}) {
    TextModel model(fmt::format(R"((float[1, 3, 4] boxes, float[1, 1, 3] scores) => (int64 kept) {{
      most = Constant<value_int = {}>()
      kept = NonMaxSuppression(boxes, scores, most) }})",
                                most));
    model.values = {{"boxes", floats({1, 3, 4}, {0, 0, 1, 1, 0, 2, 1, 3, 0, 4, 1, 5})},
                    {"scores", floats({1, 1, 3}, {2, 3, 1})}};
    EXPECT_EQ(results_of(model)[0], (Reals{0, 0, 1, 0, 0, 0, 0, 0, 2})) << most;
  }
}

TEST(FoundExtents, SuppressionFollowsOneChainThroughAllItsBoxes) {
  constexpr int64_t count = 1100;
  Reals boxes;
  Reals scores;
  Reals expected;
  for (int64_t i = 0; i < count; ++i) {
    const auto left = static_cast<double>(i);
    boxes.insert(boxes.end(), {0, left, 1, left + 2});
    scores.push_back(2000 - left);
    if (i % 2 == 0 && i < 2 * 530) expected.insert(expected.end(), {0, 0, left});
  }
  TextModel model(R"((float[1, 1100, 4] boxes, float[1, 1, 1100] scores) => (int64 kept) {
    most = Constant<value_int = 530>()
    overlap = Constant<value_float = 0.25>()
    kept = NonMaxSuppression(boxes, scores, most, overlap) })");
  model.values = {{"boxes", floats({1, count, 4}, boxes)}, {"scores", floats({1, 1, count}, scores)}};
  EXPECT_EQ(results_of(model)[0], expected);
}

TEST(FoundExtents, ARangeAndAShapeFromOneTotalShareTheirSymbol) {
  TextModel model(R"((int64[3] durations) => (int64 y) {
    total = ReduceSum(durations)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    limit = Squeeze(total)
    frames = Range(zero, limit, one)
    tens = ConstantOfShape<value = int64[1] {10}>(total)
    y = Add(frames, tens) })");
  model.values = {{"durations", Array::of(DType::i64, {3}, {1, 0, 2})}};
  EXPECT_EQ(results_of(model)[0], (Reals{10, 11, 12}));
  EXPECT_EQ(model.optimised().found.size(), 2);
  model.values = {{"durations", Array::of(DType::i64, {3}, {1, 1e9, 2})}};
  EXPECT_THROW(model.run(), std::exception);
}

TEST(FoundExtents, ARangeWithAStepOfZeroFails) {
  TextModel model(R"((int64 start, int64 limit, int64 step) => (int64 y) { y = Range(start, limit, step) })");
  model.values = {{"start", number(7)}, {"limit", number(1)}, {"step", number(-4)}};
  EXPECT_EQ(results_of(model)[0], (Reals{7, 3}));
  model.values["step"] = number(0);
  EXPECT_THAT([&] { model.run(); }, ThrowsMessage<std::exception>(HasSubstr("its step is zero")));
}

TEST(FoundExtents, ASliceTakesItsStepsAndItsOpenEndsFromData) {
  TextModel model(R"((float[7] x, int64[1] from, int64[1] to, int64[1] step) => (float y) {
    axes = Constant<value_ints = [0]>()
    y = Slice(x, from, to, axes, step) })");
  const auto slice = [&](int64_t from, int64_t to, int64_t step) {
    model.values = {{"x", floats({7}, {0, 1, 2, 3, 4, 5, 6})}};
    for (const auto& [name, value] : {std::pair("from", from), {"to", to}, {"step", step}}) {
      (model.values[name] = Array(DType::i64, {1})).set(0, {.integer = value});
    }
    return results_of(model)[0];
  };
  EXPECT_EQ(slice(1, INT64_MAX, 2), (Reals{1, 3, 5}));
  EXPECT_EQ(slice(-1, INT64_MIN, -3), (Reals{6, 3, 0}));
}

TEST(FoundExtents, AnExpandStretchesWhicheverSideIs1) {
  TextModel model("(float[2, n] x, int64[2] shape) => (float y) { y = Expand(x, shape) }");
  model.ranges["n"] = {1, 4, 1};
  model.values = {{"x", floats({2, 1}, {5, 6})}, {"shape", Array::of(DType::i64, {2}, {1, 3})}};
  EXPECT_EQ(results_of(model)[0], (Reals{5, 5, 5, 6, 6, 6}));
}

TEST(Loops, ObeyTheBodysConditionWithoutAFirstOne) {
  TextModel model(R"((float x, int64 most) => (float y) {
    y = Loop<body = step (int64 i, bool on, float p) => (bool again, float q) {
      q = Add(p, p)
      limit = Constant<value_float = 5.0>()
      again = Less(q, limit) }>(most, , x) })");
  model.values = {{"x", floats({}, {1})}, {"most", number(9)}};
  EXPECT_EQ(results_of(model)[0], Reals{8});
}

TEST(Branches, PassOnAPlaceholderThatNothingReads) {
  TextModel model(R"((float[2] x, bool set, bool used) => (float y) {
    maybe = If<then_branch = a () => (float[2] p) { p = Neg(x) },
               else_branch = b () => (float q) { q = Constant<value_float = 0.0>() }>(set)
    y = If<then_branch = c () => (float[2] r) { r = Identity(maybe) },
           else_branch = d () => (float[2] s) { s = Identity(x) }>(used) })");
  model.values = {{"x", floats({2}, {1, 2})}, {"set", truth(true)}, {"used", truth(true)}};
  EXPECT_EQ(results_of(model)[0], (Reals{-1, -2}));
  model.values["set"] = truth(false);
  EXPECT_THAT([&] { model.run(); }, ThrowsMessage<std::exception>(HasSubstr("placeholder")));
  model.values["used"] = truth(false);
  EXPECT_EQ(results_of(model)[0], (Reals{1, 2}));
}

/// A loop over the rows of `x`, whose `body` turns the sequence `s` into `t`. It starts as `first` makes it.
TextModel over_rows(const std::string& first, const std::string& body, const std::string& last) {
  TextModel model(fmt::format(R"((float[n, 2] x, int64 most, bool go) => (float y) {{
    zero = Constant<value_int = 0>()
    nought = Constant<value_float = 0.0>()
    back = Constant<value_int = -1>()
    top = Gather(x, zero)
    start = {}
    all = Loop<body = step (int64 i, bool on, float s) => (bool again, float t) {{
      again = Identity(on)
      row = Gather(x, i)
      {} }}>(most, go, start)
    {} }})",
                              first, body, last));
  model.ranges["n"] = {1, 9, 4};
  model.values = {{"x", floats({4, 2}, {1, 2, -3, -4, -5, 6, 7, 8})}, {"most", number(4)}, {"go", truth(true)}};
  return model;
}

constexpr const char* join_all = "y = ConcatFromSequence<axis = 0>(all)";

TEST(Sequences, TakeTensorsWhoseExtentsComeFromData) {
  const std::string body = "up = Greater(row, nought) some = Compress(row, up) t = SequenceInsert(s, some)";
  EXPECT_EQ(results_of(over_rows("SequenceEmpty()", body, join_all))[0], (Reals{1, 2, 6, 7, 8}));
  const std::string third = "two = Constant<value_int = 2>() y = SequenceAt(all, two)";
  EXPECT_EQ(results_of(over_rows("SequenceEmpty()", body, third))[0], Reals{6});
  const TextModel stacked = over_rows("SequenceEmpty()", body, "y = ConcatFromSequence<axis = 0, new_axis = 1>(all)");
  EXPECT_THAT([&] { stacked.run(); }, ThrowsMessage<std::exception>(HasSubstr("differ in shape")));
}

TEST(Sequences, GrowInABranchAndAreReadByTheirLoop) {
  const TextModel model = over_rows("SequenceConstruct(top)", R"(sum = ReduceSum<keepdims = 0>(row)
    up = Greater(sum, nought)
    t = If<then_branch = a () => (float p) { old = SequenceAt(s, back) new = Add(old, row) p = SequenceInsert(s, new) },
           else_branch = b () => (float q) { q = Identity(s) }>(up))",
                                    join_all);
  EXPECT_EQ(results_of(model)[0], (Reals{1, 2, 2, 4, -3, 10, 4, 18}));
  EXPECT_EQ(model.error(), 0);
  // What is there already is not copied in each iteration.
  const graph::Graph graph = model.optimised();
  EXPECT_TRUE(std::ranges::any_of(graph.controls, [&](const graph::Control& control) {
    return control.as<graph::Move>() != nullptr && extends(graph, *control.as<graph::Move>());
  }));
}

TEST(Sequences, AreEditedAtPositionsFromData) {
  const std::string body = R"(two = Constant<value_int = 2>()
    place = Mod(i, two)
    old = SequenceAt(s, place)
    longer = Concat<axis = 0>(row, old)
    less = SequenceErase(s, place)
    t = SequenceInsert(less, longer, place))";
  EXPECT_EQ(results_of(over_rows("SequenceConstruct(top, top)", body, join_all))[0],
            (Reals{-5, 6, 1, 2, 1, 2, 7, 8, -3, -4, 1, 2}));
}

TEST(Sequences, JoinAlongTheSecondOfTwoAxesThatMayDiffer) {
  TextModel model(R"((float[a, b] x, float[c, d] z, bool twice) => (float y) {
    all = If<then_branch = p () => (float s) { s = SequenceConstruct(z, x, z) },
             else_branch = q () => (float t) { t = SequenceConstruct(x) }>(twice)
    y = ConcatFromSequence<axis = 1>(all) })");
  model.ranges = {{"a", {1, 4, 2}}, {"b", {1, 4, 2}}, {"c", {1, 4, 2}}, {"d", {1, 4, 1}}};
  model.values = {{"x", floats({2, 2}, {1, 2, 3, 4})}, {"z", floats({2, 1}, {8, 9})}, {"twice", truth(true)}};
  EXPECT_EQ(results_of(model)[0], (Reals{8, 1, 2, 8, 9, 3, 4, 9}));
}

TEST(Sequences, MapOverChunksOfARangedDimension) {
  TextModel model(R"((float[n] x) => (float y) {
    two = Constant<value_int = 2>()
    chunks = SplitToSequence(x, two)
    sums = SequenceMap<body = each (float chunk) => (float sum) { sum = ReduceSum(chunk) }>(chunks)
    y = ConcatFromSequence<axis = 0>(sums) })");
  model.ranges["n"] = {1, 9, 5};
  model.values = {{"x", floats({5}, {1, 2, 3, 4, 5})}};
  EXPECT_EQ(results_of(model)[0], (Reals{3, 7, 5}));
}

TEST(Dimensions, OneThatNoOptionBindsFollowsFromThoseThatItMustEqual) {
  TextModel model(R"((float[1, past] old, float[1, fresh] new, float[1, total] mask) => (float y) {
    all = Concat<axis = 1>(old, new)
    y = Mul(all, mask) })");
  model.ranges = {{"past", {0, 200, 2}}, {"fresh", {1, 9, 1}}};
  model.values = {{"old", floats({1, 2}, {1, 2})}, {"new", floats({1, 1}, {3})}, {"mask", floats({1, 3}, {1, 0, 2})}};
  EXPECT_EQ(results_of(model)[0], (Reals{1, 0, 6}));
}

TEST(FoundExtents, ManyListsAreJoinedUnderOneShortExtent) {
  constexpr int lists = 12;
  const std::string steps = repeated(lists, R"(limit{0} = Constant<value_float = {0}.0>()
    above{0} = Greater(x, limit{0})
    part{0} = Compress(x, above{0})
    twice{0} = Add(part{0}, part{0}) )");
  TextModel model(fmt::format(R"((float[3] x) => (float y) {{ {}
    parts = Concat<axis = 0>({} part0)
    doubles = Concat<axis = 0>({} twice0)
    y = Add(parts, doubles) }})",
                              steps, repeated(lists, "part{0}, "), repeated(lists, "twice{0}, ")));
  const Reals x = {2.5, 10.5, 0.5};
  model.values["x"] = floats({3}, x);
  Reals expected;
  for (int list = 0; list <= lists; ++list) {
    for (const double value : x) {
      if (value > list % lists) expected.push_back(3 * value);
    }
  }
  EXPECT_EQ(values_of(model.run()[0]), expected);
  const graph::Graph graph = model.optimised();
  EXPECT_TRUE(ir::is_symbol(graph[graph.outputs[0].tensor].shape[0]));
}

TEST(FoundExtents, OneThatOnlyShapesDecideIsTunedWhereTheyAre) {
  TextModel model(R"((float[n] x) => (float y) {
    shape = Shape(x)
    real = Cast<to = 1>(shape)
    root = Sqrt(real)
    side = Cast<to = 7>(root)
    y = ConstantOfShape(side) })");
  model.ranges = {{"n", {1, 1000, 900}}};
  const graph::Graph graph = model.optimised();
  EXPECT_EQ(ir::value_of(graph[graph.outputs[0].tensor].shape[0]), 30);
}

TEST(Dimensions, OneThatHasARangeBroadcastsWhenItIs1) {
  TextModel model("(float[a, 2] x, float[b, 2] z) => (float y) { y = Add(x, z) }");
  model.ranges = {{"a", {1, 4}}, {"b", {1, 4}}};
  model.values = {{"x", floats({1, 2}, {1, 2})}, {"z", floats({2, 2}, {10, 20, 30, 40})}};
  EXPECT_EQ(results_of(model)[0], (Reals{11, 22, 31, 42}));
  std::swap(model.values["x"], model.values["z"]);
  EXPECT_EQ(results_of(model)[0], (Reals{11, 22, 31, 42}));
  model.values["z"] = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_THROW(model.run(), std::exception);
}

TEST(RandomOperators, HaveTheirDistributionsAndAreIndependent) {
  TextModel model(R"((float[4096] x) => (float a, float b, float u) {
    a = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
    b = RandomNormalLike(x)
    u = RandomUniformLike<low = 2.0, high = 4.0>(x) })");
  EXPECT_LT(model.error_on_both(), 1e-5);
  const std::vector<Array> outputs = model.run();
  const auto mean_of = [&](const auto& term) {
    double total = 0;
    for (int64_t i = 0; i < 4096; ++i)
      total += term(outputs[0].real_at(i), outputs[1].real_at(i), outputs[2].real_at(i));
    return total / 4096;
  };
  EXPECT_NEAR(mean_of([](double a, double, double) { return a; }), 1, 0.12);
  EXPECT_NEAR(mean_of([](double a, double, double) { return (a - 1) * (a - 1); }), 4, 0.35);
  EXPECT_NEAR(mean_of([](double a, double b, double) { return (a - 1) * b; }), 0, 0.12);
  EXPECT_NEAR(mean_of([](double, double, double u) { return u; }), 3, 0.04);
  EXPECT_EQ(mean_of([](double, double, double u) { return u >= 2 && u <= 4 ? 1 : 0; }), 1);
}

}  // namespace
}  // namespace weft::test
