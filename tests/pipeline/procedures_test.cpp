// Recurrent layers, sorts, scans, scatters and FFTs, on the CPU and on a simulated GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>
#include <tuple>

#include "pipeline/text_model.h"

namespace weft::test {
namespace {

using graph::Array;
using Reals = std::vector<double>;

Array generated(DType type, std::vector<int64_t> shape, const std::function<double(int64_t)>& element) {
  Reals values(Array(type, shape).size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(i);
  return Array::of(type, std::move(shape), values);
}

void expect_on_both(TextModel model, const std::vector<Array>& expected, double tolerance) {
  for (const Target& target : {model.target, host_cpu()}) {
    model.target = target;
    const std::vector<Array> actual = model.run();
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LE(graph::relative_error(actual[i], expected[i]), tolerance) << target.name << ", output " << i;
    }
  }
}

TEST(RecurrentLayers, OneKernelAgreesWithTheLoop) {
  for (const char* layer :
       {R"(float[2, 160, 6] w, float[2, 160, 40] wr, float[2, 320] wb) => (float y, float h, float c) {
         y, h, c = LSTM<hidden_size = 40, direction = "bidirectional">(x, w, wr, wb, lengths, first, first) })",
        R"(float[2, 120, 6] w, float[2, 120, 40] wr, float[2, 240] wb) => (float y, float h) {
         y, h = GRU<hidden_size = 40, direction = "bidirectional", linear_before_reset = 1>(x, w, wr, wb, lengths, first) })",
        R"(float[2, 120, 6] w, float[2, 120, 40] wr, float[2, 240] wb) => (float y, float h) {
         y, h = GRU<hidden_size = 40, direction = "bidirectional">(x, w, wr, wb, lengths, first) })"}) {
    TextModel model(std::string("(float[n, 3, 6] x, int32[3] lengths, float[2, 3, 40] first, ") + layer);
    model.ranges = {{"n", {1, 4000, 6}}};
    model.values["lengths"] = Array::of(DType::i32, {3}, {6, 0, 4});
    TextModel loop = model;
    loop.recurrent_loops = true;
    EXPECT_NE(model.groups(), loop.groups());
    expect_on_both(model, loop.run(), 1e-5);
  }
}

TEST(RecurrentLayers, AQuantisedOneRoundsItsStateInOneKernelAsTheLoopDoes) {
  TextModel model(R"((float[n, b, 8] x, int32[b] lengths, float[2, b, 48] first, int8[2, 8, 192] w, int8[2, 48, 192] wr,
      float[2, 192] w_scales, int8[2, 192] w_zeros) => (float y, float h, float c) {
      y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size = 48, direction = "bidirectional">(
          x, w, wr, , lengths, first, first, , w_scales, w_zeros, w_scales, w_zeros) })");
  const auto codes = [](int64_t i) { return static_cast<double>(i * i % 127 - 63); };
  model.values = {{"lengths", Array::of(DType::i32, {3}, {4, 0, 3})},
                  {"w", generated(DType::i8, {2, 8, 192}, codes)},
                  {"wr", generated(DType::i8, {2, 48, 192}, codes)},
                  {"w_zeros", generated(DType::i8, {2, 192}, [](int64_t i) { return static_cast<double>(i % 3); })}};
  model.deviations["w_scales"] = 0.005;
  model.ranges = {{"n", {1, 100, 4}}, {"b", {1, 4, 3}}};
  TextModel loop = model;
  loop.recurrent_loops = true;
  loop.target = host_cpu();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "lstm", model.groups());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "stays quantised", model.changes("keep_filter_codes"));
  expect_on_both(model, loop.run(), 1e-5);
  EXPECT_LT(model.error(), 1e-5);
}

TEST(RecurrentLayers, OneKernelTakesTheSizesThatWereFoundForTheLoop) {
  TextModel model("(float[n, 1, 4] x, float[1, 8, 4] w, float[1, 8, 8] wr) => (float y) { y = RNN(x, w, wr) }");
  model.ranges = {{"n", {1, 100, 4}}, {"@y/RNN", {0, 100, 4}}};
  for (const bool loops : {true, false}) {
    model.recurrent_loops = loops;
    EXPECT_EQ(model.groups().find("rnn") != std::string::npos, !loops);
  }
}

TEST(RecurrentLayers, WeightsMayOverflowTheRegistersAndSharedMemory) {
  TextModel model(R"((float[3, 1, 4] x, float[1, 330, 4] w, float[1, 330, 330] wr) => (float y) {
    y = RNN<hidden_size = 330, direction = "reverse">(x, w, wr) })");
  model.deviations["wr"] = 0.05;
  EXPECT_LT(model.error(), 1e-5);
  model.target = typical_gpu("sm_80", Backend::sim);
  EXPECT_LT(model.error(), 1e-5);
}

TEST(Sorts, TopKIsStableHoweverItIsSharedOut) {
  // Filtered in one block; filtered in parts; runs that are merged; and with too many within the bound to filter.
  for (const auto& [length, count, period] :
       {std::tuple(3000, 20, 701), {17000, 9, 5003}, {4500, 4500, 997}, {4096, 100, 256}}) {
    TextModel model(fmt::format(R"((int32[{}] x) => (int32 values, int64 places) {{
      k = Constant<value = int64[1] {{{}}}>()
      values, places = TopK(x, k) }})",
                                length, count));
    const Array x = model.values["x"] =
        generated(DType::i32, {length}, [p = period](int64_t i) { return i * 37 % p - 99; });
    Reals places(length);
    std::iota(places.begin(), places.end(), 0);
    std::ranges::stable_sort(places, std::greater(), [&](double i) { return x.real_at(std::lround(i)); });
    const Array values = generated(DType::i32, {count}, [&](int64_t i) { return x.real_at(std::lround(places[i])); });
    places.resize(count);
    expect_on_both(model, {values, Array::of(DType::i64, {count}, places)}, 0);
  }
}

TEST(Sorts, KeysThatTieAtTheBoundGiveWayToLaterAndLessOnes) {
  TextModel model(R"((int32[1000] x) => (int32 values, int64 places) {
    k = Constant<value = int64[1] {4}>()
    values, places = TopK<largest = 0>(x, k) })");
  for (const int64_t tie : {7, INT32_MAX}) {
    model.values["x"] = generated(DType::i32, {1000}, [&](int64_t i) { return i == 500 || i == 999 ? -i : tie; });
    const auto most = static_cast<double>(tie);
    expect_on_both(
        model, {Array::of(DType::i32, {4}, {-999, -500, most, most}), Array::of(DType::i64, {4}, {999, 500, 0, 1})}, 0);
  }
}

TEST(Sorts, WideKeysSortByBothHalves) {
  TextModel model(R"((int64[100] x) => (int64 values, int64 places) {
    k = Constant<value = int64[1] {100}>()
    values, places = TopK<largest = 0>(x, k) })");
  const auto value = [](int64_t rank) { return static_cast<double>((rank - 50) * 0x30000001); };
  model.values["x"] = generated(DType::i64, {100}, [&](int64_t i) { return value(i * 37 % 100); });
  expect_on_both(model, {generated(DType::i64, {100}, value)}, 0);
}

TEST(Sorts, UniqueSlicesComeInEitherOrder) {
  // Each pair compared; a sort for each column; and those sorts in a loop.
  for (const auto& [length, width, sorted] : {std::tuple(90, 3, false), {300, 3, true}, {300, 10, false}}) {
    TextModel model(fmt::format(R"((int64[{}, {}] x) => (int64 y, int64 firsts, int64 inverse, int64 counts) {{
      y, firsts, inverse, counts = Unique<axis = 0, sorted = {:d}>(x) }})",
                                length, width, sorted));
    const auto element = [w = width](int64_t i) { return i / w * i / w % 41 * (i % w + 2) % 7 - 3 + i / w % 2; };
    model.values["x"] = generated(DType::i64, {length, width}, element);
    std::map<Reals, Reals> places;
    for (int64_t i = 0; i < length; ++i) {
      Reals row(width);
      for (int64_t j = 0; j < width; ++j) row[j] = static_cast<double>(element(i * width + j));
      places[row].push_back(static_cast<double>(i));
    }
    std::vector<std::pair<Reals, Reals>> distinct(places.begin(), places.end());
    if (!sorted) std::ranges::sort(distinct, {}, [](const auto& entry) { return entry.second[0]; });
    const auto count = std::ssize(distinct);
    ASSERT_LT(count, length);
    Reals inverse(length);
    for (int64_t i = 0; i < count; ++i) {
      for (const double place : distinct[i].second) inverse[std::lround(place)] = static_cast<double>(i);
    }
    expect_on_both(
        model,
        {generated(DType::i64, {count, width}, [&, w = width](int64_t i) { return distinct[i / w].first[i % w]; }),
         generated(DType::i64, {count}, [&](int64_t i) { return distinct[i].second[0]; }),
         Array::of(DType::i64, {length}, inverse),
         generated(DType::i64, {count}, [&](int64_t i) { return distinct[i].second.size(); })},
        0);
  }
}

TEST(Scans, RunEitherWayAlongAnyAxis) {
  for (const auto& [length, columns] : {std::pair(70000, 1), {300, 40}}) {
    TextModel model(fmt::format(R"((int64[{}, {}] x) => (int64 y) {{
      axis = Constant<value_int = 0>()
      y = CumSum<reverse = 1, exclusive = 1>(x, axis) }})",
                                length, columns));
    const int64_t n = length;
    const int64_t width = columns;
    model.values["x"] = generated(DType::i64, {n, width}, [&](int64_t i) { return i / width * 1000; });
    const auto after = [&](int64_t i) { return (n * (n - 1) - i / width * (i / width + 1)) * 500; };
    expect_on_both(model, {generated(DType::i64, {n, width}, after)}, 0);
  }
}

TEST(Scatters, TakeWholeSlicesWhereTheIndicesAreBroadcast) {
  for (const bool adds : {false, true}) {
    TextModel model(fmt::format(R"((float[30, 20] x, int64[100, 1] places, float[100, 20] updates) => (float y) {{
      shape = Shape(updates)
      all = Expand(places, shape)
      y = ScatterElements<reduction = "{}">(x, all, updates) }})",
                                adds ? "add" : "none"));
    const auto place = [](int64_t update) { return update * 7 % 23 - 5; };
    model.values = {{"x", generated(DType::f32, {30, 20}, [](int64_t) { return 0.5; })},
                    {"places", generated(DType::i64, {100, 1}, place)},
                    {"updates", generated(DType::f32, {100, 20}, [](int64_t i) { return i; })}};
    Reals expected(600, 0.5);
    for (int64_t i = 0; i < 2000; ++i) {
      double& element = expected[(place(i / 20) + 30) % 30 * 20 + i % 20];
      element = static_cast<double>(i) + (adds ? element : 0);
    }
    EXPECT_NE(model.changes("split_procedures"), "");
    expect_on_both(model, {Array::of(DType::f32, {30, 20}, expected)}, 0);
  }
}

TEST(Fourier, ANegativeEndOfARealSignalsSpectrumHasThePhasePi) {
  TextModel model("(float[1, 20, 1] x) => (float y) { y = DFT<onesided = 1>(x) }");
  model.values["x"] = generated(DType::f32, {1, 20, 1}, [](int64_t i) { return i % 2 == 0 ? -3 : 1; });
  const Array spectrum = model.run()[0];
  for (const auto& [end, real] : {std::pair<int64_t, double>(0, -20), {10, -40}}) {
    EXPECT_EQ(spectrum.real_at(2 * end), real);
    EXPECT_GT(spectrum.real_at(2 * end + 1), 0);
    EXPECT_LT(spectrum.real_at(2 * end + 1), 1e-15);
  }
}

TEST(Fourier, LongTransformsAgreeWithTheSum) {
  // A power of two, mixed factors and a prime.
  for (const int64_t length : {1024, 1110, 521}) {
    TextModel model(fmt::format(R"((float[1, {}, 2] x) => (float y, float back) {{
      y = DFT(x)
      back = DFT<inverse = 1>(y) }})",
                                length));
    model.target = host_cpu();
    const Array x = model.values["x"] = Array::random(DType::f32, {1, length, 2}, 5);
    Reals expected;
    for (int64_t k = 0; k < length; ++k) {
      std::complex<double> sum;
      for (int64_t i = 0; i < length; ++i) {
        const double angle = -2 * std::numbers::pi * static_cast<double>(i * k) / static_cast<double>(length);
        sum += std::complex(x.real_at(2 * i), x.real_at(2 * i + 1)) * std::polar(1.0, angle);
      }
      expected.insert(expected.end(), {sum.real(), sum.imag()});
    }
    const std::vector<Array> actual = model.run();
    EXPECT_LT(graph::relative_error(actual[0], Array::of(DType::f32, {1, length, 2}, expected)), 1e-5) << length;
    EXPECT_LT(graph::relative_error(actual[1], x), 1e-5) << length;
  }
}

}  // namespace
}  // namespace weft::test
